import dask
import dask.array as da
import numpy as np
import pytest

import fastdenoise as fd

FIXED_NOISE_OPTIONS = {"noise": 20.0, "effort": "fast"}


def create_noisy_array(*shape):
    """Return noisy planes whose signal varies in time, so that each result depends on its neighbours."""
    rng = np.random.default_rng(0)
    ramp = np.sin(np.arange(np.prod(shape)) * (0.7 + 1e-6)).reshape(shape)
    return rng.normal(500 + 60 * ramp, 20).astype(np.uint16)


@pytest.mark.parametrize(
    ("shape", "axes", "chunks", "options", "block_count"),
    [
        ((770, 64, 72), "TYX", (100, 32, 72), {}, 4),
        ((2100, 8, 12), "TYX", 300, {}, 3),
        ((40, 256, 260), "ZYX", (1, 256, 260), {"neighbours": 2}, 3),
        ((9, 2, 3, 16, 20), "TCZYX", (2, 2, 2, 16, 10), {}, 6),
        ((9, 2, 3, 16, 20), "TCZYX", (2, 2, 2, 16, 10), {"along": "Z"}, 18),
        ((70, 3, 200, 180), "TZYX", (16, 1, 200, 180), {"neighbours": 3}, 9),
        ((3, 20, 5, 24), "SYTX", (2, 10, 4, 24), {}, 1),
        ((20, 24, 2), "YXC", 7, {}, 2),
        ((20, 400, 400), "PYX", (3, 400, 200), {}, 3),
        ((3, 20, 24), "TYX", (1, 20, 24), {"method": "cluster"}, 1),
        ((20, 24), None, 7, {}, 1),
    ],
)
def test_dask_result_equals_numpy_result(shape, axes, chunks, options, block_count):
    data = create_noisy_array(*shape)
    lazy = fd.denoise(da.from_array(data, chunks), axes=axes, **FIXED_NOISE_OPTIONS, **options)
    assert (lazy.npartitions, lazy.dtype) == (block_count, np.float32)
    np.testing.assert_array_equal(
        lazy.compute(), fd.denoise(data, axes=axes, **FIXED_NOISE_OPTIONS, **options), strict=True
    )


def test_noise_is_estimated_per_channel():
    data = create_noisy_array(6, 2, 40, 48) * np.array([1.0, 5.0])[:, None, None]
    lazy = fd.denoise(da.from_array(data, 16), axes="TCYX", effort="fast")
    np.testing.assert_array_equal(lazy.compute(), fd.denoise(data, axes="TCYX", effort="fast"), strict=True)


def test_task_reads_bounded_chunk_range_of_large_stack():
    loaded_chunk_indices = []

    def load_chunk(block_id=None):
        loaded_chunk_indices.append(block_id[0])
        return create_noisy_array(64, 64, 72)

    stack = da.map_blocks(
        load_chunk, chunks=((64,) * 4000, (64,), (72,)), meta=np.empty((0, 0, 0), np.uint16)
    )
    lazy = fd.fit(create_noisy_array(8, 64, 72), **FIXED_NOISE_OPTIONS).apply(stack)
    assert not loaded_chunk_indices
    with dask.config.set(scheduler="synchronous"):
        assert lazy[128_000].compute().shape == (64, 72)
    assert sorted(loaded_chunk_indices) == list(range(2000 - 4, 2000 + 8))
