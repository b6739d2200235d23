import dask.array as da
import numpy as np
import pytest
import scipy.sparse

import fastdenoise as fd

OPTIONS = {"noise": 10.0, "effort": "fast"}
STACK = np.random.default_rng(0).normal(100, 10, (3, 32, 40))
MASKED_STACK = np.ma.masked_greater(STACK, 120)


class SlicedArray:
    shape, dtype = STACK.shape, STACK.dtype

    def __init__(self, get_slice):
        self._get_slice = get_slice

    def __getitem__(self, index):
        return self._get_slice(index)


def make_undeclared_masked_array():
    return da.from_array(STACK, 16).map_blocks(np.ma.masked_greater, 120, meta=np.empty((0, 0, 0)))


def make_unknown_shape_array():
    return da.from_array(STACK)[da.from_array(np.array([True, False, True]))]


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (da.from_array(MASKED_STACK, 16), "mask"),
        (make_undeclared_masked_array(), "mask"),
        (list(MASKED_STACK), "mask"),
        (SlicedArray(MASKED_STACK.__getitem__), "mask"),
        (make_unknown_shape_array(), "compute_chunk_sizes"),
        (SlicedArray(lambda index: STACK[index[0]][None]), r"expected float64 of shape \(32, 40\)"),
        (SlicedArray(list(STACK).__getitem__), "cannot slice"),
        (scipy.sparse.csr_array(STACK[0]), "slicing a csr_array"),
        ([STACK[0], STACK[1, :5]], "cannot convert a list"),
    ],
)
def test_unreliable_array_raises_data_error(image, message):
    with pytest.raises(fd.DataError, match=message):
        fd.denoise(image, **OPTIONS)


def test_masked_chunk_raises_in_the_dask_task():
    lazy_result = fd.fit(STACK, **OPTIONS).apply(make_undeclared_masked_array())
    with pytest.raises(fd.DataError, match="mask"):
        lazy_result.compute()


def test_slices_with_no_masked_element_are_accepted():
    result = fd.denoise(SlicedArray(np.ma.array(STACK).__getitem__), **OPTIONS)
    np.testing.assert_array_equal(result, fd.denoise(STACK, **OPTIONS))
