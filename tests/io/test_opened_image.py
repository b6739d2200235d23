"""The lazy series of `open_image`."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tifffile

import fastdenoise as fd
from tests.cli.helpers import make_noisy_stack
from tests.io.helpers import make_pixels


@pytest.mark.parametrize("name", ["a.tif", "a.npy"])
@pytest.mark.parametrize(
    "index",
    [
        1,
        (..., -1),
        np.s_[::-1, 1:, 2],
        np.s_[0, 1, ::-2, 3:5],
        np.s_[1, 2, 3, 4],
        np.s_[:0],
        np.s_[:, :, 4:2],
    ],
)
def test_indexing_matches_numpy(tmp_path, name, index):
    array = make_pixels(2, 5, 7, 9)
    (np.save if name == "a.npy" else tifffile.imwrite)(tmp_path / name, array)
    with fd.open_image(tmp_path / name) as image:
        np.testing.assert_array_equal(image[0][index], array[index], strict=True)


@pytest.mark.parametrize("index", [5, (0, 0, 0, 0), [0, 1], None, (..., ...)])
def test_invalid_index_raises(tmp_path, index):
    np.save(tmp_path / "a.npy", make_pixels(5, 7, 9))
    with pytest.raises(IndexError):
        fd.open_image(tmp_path / "a.npy")[0][index]


def test_one_plane_is_read_without_the_others(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint16, (400, 256, 256))
    open_image = fd.open_image
    tracemalloc.start()
    open_image(tmp_path / "a.npy")[0][200]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2**21


def test_denoise_takes_the_axes_of_a_series(tmp_path):
    array = make_noisy_stack(3, 2)
    tifffile.imwrite(tmp_path / "a.tif", array, imagej=True, metadata={"axes": "TCYX"})
    with fd.open_image(tmp_path / "a.tif") as image:
        result = fd.denoise(image[0], effort="fast")
    np.testing.assert_array_equal(result, fd.denoise(array, axes="TCYX", effort="fast"))


def test_format_libraries_are_imported_on_demand():
    libraries = "{'czifile', 'nd2', 'liffile', 'mrcfile', 'h5py', 'zarr'}"
    code = f"import sys, fastdenoise.io.registry; sys.exit(sorted({libraries} & sys.modules.keys()) or 0)"
    subprocess.run([sys.executable, "-c", code], check=True)
