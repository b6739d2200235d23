import numpy as np
import pytest
import tifffile

from fastdenoise import NoiseModel
from fastdenoise.batch.output_dtype import select_output_dtype
from fastdenoise.io.registry import open_dataset
from fastdenoise.io.source import SeriesSource

RNG = np.random.default_rng(0)
PHOTONS = NoiseModel(gain=1.0)


@pytest.mark.parametrize(
    ("data", "noise", "expected"),
    [
        (RNG.poisson(1, (32, 32)), PHOTONS, "float32"),
        (RNG.poisson(0.05, (32, 32)), PHOTONS, "float32"),
        (RNG.poisson(100, (32, 32)), PHOTONS, "uint8"),
        (RNG.poisson(9, (32, 32)), PHOTONS, "uint8"),
        (RNG.poisson(9, (30, 32, 32)), PHOTONS, "float32"),  # neighbours leave less error
        (RNG.normal(100, 1, (32, 32, 3)), NoiseModel(read=1.0), "uint8"),
        (np.indices((32, 32)).sum(axis=0), NoiseModel(read=0.29), "uint8"),
        (RNG.normal(np.arange(32) * 7 + 9, 1, (32, 32)), NoiseModel(read=1.0), "uint8"),
        (RNG.poisson(np.where(np.arange(32) < 30, 0.3, 30), (32, 32)), PHOTONS, "float32"),
        (RNG.poisson(np.where(np.arange(64) < 16, 0.3, 150), (32, 64)), PHOTONS, "float32"),
        (RNG.poisson(np.where(np.arange(900) < 40, 0.3, 150), (900, 900)), PHOTONS, "float32"),
        (RNG.poisson(np.where(np.arange(64) < 16, 0.3, 150)[:, None], (32, 64, 3)), PHOTONS, "float32"),
        (
            RNG.poisson(np.pad([[250 * 0.8]], 15, constant_values=0.02).repeat(2, 0).repeat(4, 1)),
            PHOTONS,
            "float32",
        ),
        (RNG.poisson(np.r_[[150] * 29, 0.3][:, None, None], (30, 32, 32)), PHOTONS, "float32"),
        (np.pad(RNG.poisson(150, (50, 50)), 23), PHOTONS, "uint8"),  # padding is not a dim region
        (np.full((32, 32), 7), NoiseModel(read=0.0), "uint8"),
    ],
)
def test_auto_selects_float32_only_where_rounding_matters(data, noise, expected, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", data.astype(np.uint8))
    source = SeriesSource(open_dataset(tmp_path / "a.tif").images[0])
    chosen = [select_output_dtype(choice, source, [noise], True) for choice in ("auto", "same", "float32")]
    assert chosen == [expected, "uint8", "float32"]
