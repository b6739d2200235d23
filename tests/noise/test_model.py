import json

import numpy as np
import pytest

from fastdenoise.exceptions import SettingError
from fastdenoise.noise import NoiseModel
from fastdenoise.noise.synthesis import compute_power_spectrum

FULL = NoiseModel(
    gain=0.1 + 0.2,
    offset=np.float32(100.1),
    read=3,
    correlation=np.outer([0.2, 1, 0.2], [0.3, 1, 0.3]),
    low=0,
    high=4095,
    bend=[(100, 0.5), (200, 1.5)],
    bias=[(100, 0), (101, -0.01)],
    sample_scales=[1, 2],
    colour=[[1, 0.5], [0.5, 1]],
    chroma_correlation=0.8,
    span=(90, 300),
    anchor=150,
    strength=0.9,
)


def test_sigma_follows_the_variance_function_and_is_read_noise_below_the_offset():
    assert NoiseModel(gain=2, offset=100, read=3).sigma([0, 100, 108]).tolist() == [3, 3, 5]
    assert NoiseModel(read=2, bend=[(0, 1), (10, 3)]).sigma([-5, 5, 50]).tolist() == [2, 4, 6]


def test_scaling_multiplies_sigma_everywhere():
    levels = np.linspace(0, 500, 11)
    assert FULL.scaled(2).sigma(levels) == pytest.approx(2 * FULL.sigma(levels))
    assert FULL.scaled(0).is_silent


@pytest.mark.parametrize("model", [FULL, NoiseModel(), NoiseModel(read=1, correlation=(0, 0.2))])
def test_json_round_trip_is_exact(model):
    loaded = NoiseModel.from_dict(json.loads(json.dumps(model.to_dict())))
    assert loaded == model
    assert hash(loaded) == hash(model)


@pytest.mark.parametrize("pair", [(0, 0.2), (0.6, 0.6), (0.95, -0.3)])
def test_a_pair_gives_a_valid_autocorrelation_with_those_lags(pair):
    lags = NoiseModel(read=1, correlation=pair).autocorrelation
    centre = len(lags) // 2
    assert (lags[centre, centre], lags[centre + 1, centre], lags[centre, centre + 1]) == (1, *pair)
    assert compute_power_spectrum(lags, 64, 64).min() > -0.01


def test_whiteness_covers_space_and_colour():
    assert NoiseModel(read=25, colour=np.eye(3)).is_white
    assert not NoiseModel(read=25, correlation=0.3).is_white
    assert not NoiseModel(read=25, chroma_correlation=0.3).is_white
    assert not NoiseModel(read=25, colour=np.ones((3, 3))).is_white


@pytest.mark.parametrize(
    "fields",
    [
        {"gain": -1},
        {"read": np.nan},
        {"read": "3"},
        {"read": None},
        {"strength": True},
        {"offset": [1, 2]},
        {"correlation": 1},
        {"correlation": np.ones((2, 2))},
        {"correlation": [[1], [1, 2]]},
        {"low": 5, "high": 5},
        {"bend": [(2, 1), (1, 1)]},
        {"bend": [(1, 0)]},
        {"colour": [[1, 2], [2, 1]]},
        {"sample_scales": [1, 0]},
        {"span": (2, 1)},
        {"sigma": 3},
    ],
)
def test_a_bad_field_is_named_on_one_line(fields):
    with pytest.raises(SettingError, match=next(iter(fields))) as caught:
        NoiseModel.from_dict(fields)
    assert "\n" not in str(caught.value)


def test_another_number_of_samples_is_refused():
    with pytest.raises(SettingError, match="2 samples"):
        FULL.sample_correlation(3)


def test_description():
    assert str(NoiseModel(read=25)) == "Gaussian, sigma 25; white"
    assert str(NoiseModel()) == "no noise"
    assert "clipped at 0 and 4095; correlation 0.20 in y and 0.30 in x" in str(FULL)


def test_a_cameras_figures_are_shown_without_exponents():
    assert str(NoiseModel(read=1234.5)) == "Gaussian, sigma 1230; white"
