import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastdenoise.backends.cpu.matmul import matmul


@given(st.integers(1, 30), st.integers(1, 20), st.integers(1, 7), st.booleans())
def test_matmul_matches_numpy(rows, depth, vectors, transposed):
    rng = np.random.default_rng(0)
    a = rng.random((depth, rows), np.float32).T if transposed else rng.random((rows, depth), np.float32)
    b = rng.random((depth, 16 * vectors), np.float32)
    np.testing.assert_allclose(matmul(a, b), a @ b, rtol=1e-5)
