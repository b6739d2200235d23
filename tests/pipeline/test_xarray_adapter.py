import numpy as np
import pytest
import xarray

import fastdenoise as fd
from fastdenoise.pipeline.xarray_adapter import infer_axes_from_dims

OPTIONS = {"noise": [5.0, 20.0], "effort": "fast"}


@pytest.fixture
def image():
    pixels = np.random.default_rng(0).normal(500, [[[5]], [[20]]], (2, 32, 40)).astype(np.uint16)
    coords = {"channel": ["DAPI", "GFP"], "x": np.arange(40) * 0.1}
    return xarray.DataArray(pixels, coords, ("channel", "y", "x"), attrs={"unit": "um"})


@pytest.mark.parametrize(
    ("dims", "default_axes", "expected"),
    [
        ("T C Z Y X", None, "TCZYX"),
        ("x y Channels time", None, "XYCT"),
        ("well M y x rgb", None, "PMYXS"),
        ("frame u v", None, "TYX"),
        ("z x", None, "YX"),
        ("dim_0 y x", None, "IYX"),
        ("y x dim_2", None, "YXS"),
        ("dim_0 dim_1 dim_2", None, None),
        ("stain y x", "CYX", "CYX"),
        ("y x c", "CYX", "YXC"),
    ],
)
def test_axes_are_inferred_from_dims(dims, default_axes, expected):
    array = xarray.DataArray(np.zeros([3] * len(dims.split())), dims=dims.split())
    assert infer_axes_from_dims(array, default_axes) == expected


@pytest.mark.parametrize("dims", ["t z x", "t time y x", "c x"])
def test_ambiguous_dims_raise_setting_error(dims):
    with pytest.raises(fd.SettingError, match="pass axes"):
        fd.denoise(xarray.DataArray(np.zeros([3] * len(dims.split())), dims=dims.split()))


@pytest.mark.parametrize(("is_lazy", "name"), [(False, "cells"), (True, None)])
def test_result_keeps_labels_and_separates_channels(image, is_lazy, name):
    image.name, image.encoding["dtype"] = name, "uint16"
    result = fd.denoise(image.chunk(x=16) if is_lazy else image, **OPTIONS)
    assert (result.chunks is not None, result.encoding) == (is_lazy, {})
    expected = image.copy(data=fd.denoise(image.values, axes="CYX", **OPTIONS))
    xarray.testing.assert_identical(result, expected)


def test_explicit_axes_override_dims(image):
    options = {"axes": "PYX", "noise": 5.0, "effort": "fast"}
    np.testing.assert_array_equal(fd.denoise(image, **options), fd.denoise(image.values, **options))


def test_model_applies_to_transposed_and_unlabelled_arrays(image):
    model = fd.fit(image, **OPTIONS)
    transposed = model.apply(image.transpose("x", "y", "channel"))
    np.testing.assert_array_equal(transposed.transpose(*image.dims), model.apply(image.values))


def test_estimate_noise_returns_a_model_for_each_channel(image):
    assert [noise.sigma(500) for noise in fd.estimate_noise(image)] == pytest.approx([5, 20], rel=0.2)


def test_out_must_not_share_memory_with_the_input(image):
    model = fd.fit(image, **OPTIONS)
    for source, out in [(image, image), (image, image.values), (image.values, image)]:
        with pytest.raises(fd.SettingError, match="must not be the input"):
            model.apply(source, out=out)
