import doctest
import logging
import pickle
import subprocess
import sys

import numpy as np
import pytest

import fastdenoise as fd
from fastdenoise import api
from fastdenoise.methods.registry import parse_method_config
from tests.images import add_noise, compute_gain_db, compute_rms, create_colour_scene, create_scene

IMAGE = add_noise(create_scene(64, 80))


def test_docstring_examples_run():
    failure_count, example_count = doctest.testmod(api)
    assert example_count and not failure_count


@pytest.mark.parametrize(
    ("input_dtype", "expected"),
    [
        ("u1", "f4"),
        (">u2", "f4"),
        ("i2", "f4"),
        ("f2", "f4"),
        (">f4", "f4"),
        ("i4", "f8"),
        ("u8", "f8"),
        ("f8", "f8"),
    ],
)
def test_result_has_input_units_and_promoted_float_dtype(input_dtype, expected):
    image = np.rint(IMAGE).clip(0, 255)
    result = fd.denoise(image.astype(input_dtype), effort="fast")
    assert result.dtype == expected
    np.testing.assert_allclose(result, fd.denoise(image, effort="fast"), atol=0.1)


def test_input_and_global_random_state_are_unmodified(capsys):
    image = IMAGE.copy()
    image.flags.writeable = False
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    assert not np.shares_memory(fd.denoise(image[::-1, ::2]), image)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002
    assert capsys.readouterr() == ("", "")


def test_progress_goes_to_standard_error(capsys):
    fd.denoise(np.stack([IMAGE] * 2), effort="fast", progress=True)
    out, err = capsys.readouterr()
    assert not out and "fitting" in err and "2/2" in err


@pytest.mark.parametrize("order", ["CTYXS", "STCYX", "YXSCT", "XTSYC"])
def test_result_is_independent_of_axis_order(order):
    stack = add_noise(np.broadcast_to(create_colour_scene(32, 40), (3, 2, 32, 40, 3)))
    permutation = ["TCYXS".index(letter) for letter in order]
    expected = fd.denoise(stack, axes="TCYXS", effort="fast").transpose(permutation)
    np.testing.assert_array_equal(
        fd.denoise(stack.transpose(permutation), axes=order, effort="fast"), expected
    )


def test_noise_is_estimated_per_channel():
    stack = np.stack([add_noise(create_scene(), 3), add_noise(create_scene(), 30)])
    assert [noise.sigma(100) for noise in fd.estimate_noise(stack, axes="CYX")] == pytest.approx(
        [3, 30], rel=0.06
    )
    np.testing.assert_array_equal(
        fd.denoise(stack, axes="CYX", effort="fast")[0], fd.denoise(stack[0], effort="fast")
    )


def test_strength_and_noise_scale_the_residual():
    residual_rms = [
        compute_rms(fd.denoise(IMAGE, effort="fast", strength=strength) - IMAGE) for strength in (0, 0.5, 1)
    ]
    assert 0 == residual_rms[0] < residual_rms[1] < residual_rms[2]
    np.testing.assert_allclose(
        fd.denoise(IMAGE, noise=10, effort="fast"),
        fd.denoise(IMAGE, noise=20, strength=0.5, effort="fast"),
        atol=0.01,
    )


@pytest.mark.parametrize("clean", [create_scene(96, 96), create_colour_scene()], ids=["grey", "colour"])
@pytest.mark.parametrize(("effort", "steps"), [("fast", None), ("best", 200)])
def test_hpd_denoises(clean, effort, steps):
    image = add_noise(clean, 25)
    assert compute_gain_db(image - clean, fd.denoise(image, fd.HPD(steps=steps), effort=effort) - clean) > 5


@pytest.mark.parametrize(
    "setting", ["window=9", "patch=3", "k=4", "candidates=64", "spread=5", "spectral-radius=0.5"]
)
def test_each_setting_of_hpd_changes_the_result(setting):
    changed = parse_method_config("hpd", dict([setting.split("="), ("steps", "3")]))
    assert (
        fd.denoise(IMAGE, changed, effort="fast") != fd.denoise(IMAGE, fd.HPD(steps=3), effort="fast")
    ).any()


def test_method_without_neighbour_support_logs_warning(caplog):
    with caplog.at_level(logging.WARNING):
        fd.fit(np.stack([IMAGE] * 2), fd.Cluster(2, 3, 3), neighbours=2)
    assert "each plane alone" in caplog.text


@pytest.mark.parametrize(
    ("image", "options", "pattern"),
    [
        (np.empty((0, 5)), {}, "empty"),
        (np.ones(5), {}, "2 dimensions"),
        (np.ones((2, 2, 8, 8)), {}, "name them"),
        (IMAGE > 0, {}, "bool"),
        (IMAGE * 1j, {}, "complex"),
        (np.ma.masked_less(IMAGE, 0), {}, "mask"),
        (IMAGE, {"axes": "TYX"}, "3 dimensions"),
        (IMAGE, {"axes": "TZ"}, "Y and X"),
        (IMAGE, {"method": "bm3d"}, "adaptive, hpd, cluster"),
        (IMAGE, {"effort": "max"}, "fast, balanced, best"),
        (IMAGE, {"noise": -1}, "noise"),
        (IMAGE.astype(float) * 1e200, {}, "rescale"),
        (IMAGE, {"strength": float("nan")}, "strength"),
        (IMAGE, {"neighbours": 1.5}, "neighbours"),
        (IMAGE, {"along": "Z"}, "along"),
        (IMAGE, {"threads": 0}, "threads"),
        (IMAGE, {"method": "hpd", "noise": 3}, "no noise level"),
    ],
)
def test_invalid_input_raises_single_line_error(image, options, pattern):
    with pytest.raises(ValueError, match=pattern) as error_info:
        fd.denoise(image, **options)
    assert "\n" not in str(error_info.value)


@pytest.mark.parametrize(
    "settings", [{"k": "1"}, {"k": "many"}, {"patch": "4"}, {"spread": "inf"}, {"radius": "3"}]
)
def test_invalid_setting_is_named_in_error(settings):
    with pytest.raises(fd.SettingError, match=next(iter(settings))):
        parse_method_config("hpd", settings)


def test_package_import_does_not_import_numpy():
    code = "import sys, fastdenoise; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_noise_accepts_one_entry_per_channel():
    image = np.random.default_rng(0).normal(100, [[[2]], [[20]]], (2, 64, 64))
    noises = fd.estimate_noise(image, "CYX")
    result = fd.denoise(image, axes="CYX", noise=[noises[0], 0], effort="fast")
    assert result[0].std() < 0.3
    np.testing.assert_array_equal(result[1], image[1])
    with pytest.raises(ValueError, match="noise has 2 entries"):
        fd.denoise(image[0], noise=noises)
