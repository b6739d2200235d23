import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import fastdenoise as fd
from tests.images import add_noise, compute_gain_db, create_scene

FIXTURES = Path(__file__).parent / "fixtures"
STACK = add_noise(np.stack([create_scene(64, 64)] * 6))


@pytest.fixture(scope="module")
def model():
    return fd.fit(STACK, effort="fast")


@pytest.mark.parametrize("method", ["adaptive", fd.HPD(steps=5), "cluster"], ids=str)
def test_saved_or_pickled_model_gives_identical_result(method, tmp_path):
    model = fd.fit(STACK, method, effort="fast", seed=2)
    model.save(tmp_path / "scope.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["scope.npz"]
    for copy in (fd.load_model(tmp_path / "scope.npz"), pickle.loads(pickle.dumps(model))):
        assert copy.record() == model.record()
        np.testing.assert_array_equal(copy.apply(STACK), model.apply(STACK))


@pytest.mark.parametrize("method", ["adaptive", "hpd", "cluster"])
def test_format_1_model_reproduces_stored_result(method):
    with np.load(FIXTURES / "format-1-results.npz") as stored:
        result = fd.load_model(FIXTURES / f"format-1-{method}.npz").apply(stored["image"])
        np.testing.assert_allclose(result, stored[method], atol=0.2)


def test_a_format_1_model_uses_its_noise_with_the_multi_plane_network(tmp_path):
    model = fd.load_model(FIXTURES / "format-1-adaptive.npz")
    with np.load(FIXTURES / "format-1-results.npz") as stored:
        clean = np.stack([stored["adaptive"]] * 8)
    stack = add_noise(clean, model.noises[0].sigma(clean))
    result, single_planes = model.apply(stack, "TYX"), model.apply(stack, "PYX")
    assert compute_gain_db(single_planes - clean, result - clean) > 2
    model.save(tmp_path / "saved.npz")
    np.testing.assert_array_equal(fd.load_model(tmp_path / "saved.npz").apply(stack, "TYX"), result)


def save_modified_model(model, path, modify):
    model.save(path)
    with np.load(path) as stored:
        arrays = dict(stored)
    header = json.loads(arrays["header"].tobytes())
    modify(header, arrays)
    np.savez(path, **{**arrays, "header": np.frombuffer(json.dumps(header).encode(), np.uint8)})
    return path


@pytest.mark.parametrize(
    ("modify", "pattern"),
    [
        (lambda header, arrays: header.update(format_version=3), "upgrade"),
        (lambda header, arrays: header.update(format="other"), "not a fastdenoise model"),
        (lambda header, arrays: header.pop("noise"), "damaged"),
        (lambda header, arrays: header.update(denoisers=[None]), "damaged"),
        (lambda header, arrays: header.update(axes=5), "damaged"),
        (lambda header, arrays: header.update(samples=None), "damaged"),
        (lambda header, arrays: header.update(pixels=-1), "damaged"),
        (lambda header, arrays: header.update(noise=[], denoisers=[], allows_neighbours=[]), "damaged"),
        (lambda header, arrays: header.update(allows_neighbours=["false"]), "damaged"),
        (lambda header, arrays: header.update(neighbour_axis_order="Y"), "damaged"),
        (
            lambda header, arrays: header["denoisers"][0].update(multi_plane=dict(header["denoisers"][0])),
            "damaged",
        ),
        (
            lambda header, arrays: header["denoisers"][0]["multi_plane"].update(augmentation_count=9),
            "damaged",
        ),
        (lambda header, arrays: header["noise"][0].update(read=1e200), "damaged"),
        (
            lambda header, arrays: header["denoisers"][0]["architecture"]["layers"][1].update(slope=np.nan),
            "damaged",
        ),
        (lambda header, arrays: arrays.update(array_0=arrays["array_0"][:-5]), "damaged"),
        (lambda header, arrays: arrays.update(array_0=arrays["array_0"] * np.nan), "damaged"),
        (lambda header, arrays: arrays.update(array_0=np.array([{}])), "damaged"),
        (
            lambda header, arrays: header["denoisers"][0]["architecture"]["layers"][2].update(shortcut=0),
            "damaged",
        ),
        (
            lambda header, arrays: header["denoisers"][0]["architecture"]["layers"][0].update(stride=4),
            "damaged",
        ),
    ],
)
def test_corrupt_model_file_is_rejected(model, tmp_path, modify, pattern):
    with pytest.raises(fd.DataError, match=pattern):
        fd.load_model(save_modified_model(model, tmp_path / "scope.npz", modify))


def test_colour_network_in_a_grey_model_is_rejected(tmp_path):
    image = add_noise(np.full((32, 32, 3), 100))
    model = fd.fit(image, effort="fast", noise=20)
    path = save_modified_model(model, tmp_path / "scope.npz", lambda header, arrays: header.update(samples=1))
    with pytest.raises(fd.DataError, match="damaged"):
        fd.load_model(path).apply(image[..., 0])


def test_truncated_or_non_model_file_is_rejected(model, tmp_path):
    model.save(tmp_path / "truncated.npz")
    (tmp_path / "truncated.npz").write_bytes((tmp_path / "truncated.npz").read_bytes()[:5000])
    np.savez(tmp_path / "foreign.npz", values=STACK)
    (tmp_path / "empty.npz").touch()
    for path in tmp_path.iterdir():
        with pytest.raises(fd.DataError, match=path.name):
            fd.load_model(path)


def test_noise_mismatch_error_reports_both_sigmas(model):
    with pytest.raises(fd.DataError, match=r"(?=.*\b(4\.\d|5))(?=.*\b(19|20))"):
        model.apply(add_noise(create_scene(), 5))
    assert model.apply(add_noise(create_scene(seed=1), 20, seed=1)).shape == (128, 128)


def test_channel_count_mismatch_is_rejected(model):
    with pytest.raises(fd.DataError, match="image has 6 channels, but the model was fitted on 1"):
        model.apply(STACK, axes="CYX")


class SliceableArray:
    """Supports slicing like an h5py dataset, but has no `__array__`."""

    def __init__(self, array):
        self._array, self.shape, self.dtype = array, array.shape, array.dtype

    def __getitem__(self, index):
        return self._array[index].copy()

    def __setitem__(self, index, value):
        self._array[index] = value


def test_apply_streams_between_sliceable_arrays_and_rounds_to_integers(model):
    out = np.zeros(STACK.shape, np.int8)
    model.apply(SliceableArray(STACK), out=SliceableArray(out))
    np.testing.assert_array_equal(out, np.rint(model.apply(STACK)).clip(-128, 127))


@pytest.mark.parametrize("out", [STACK, STACK[::-1], np.empty((2, 2))])
def test_overlapping_or_misshapen_out_is_rejected(model, out):
    with pytest.raises(fd.SettingError, match="out must"):
        model.apply(STACK, out=out)
