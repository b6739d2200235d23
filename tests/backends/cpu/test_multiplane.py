"""The kernels about a multi-plane network, against per-pixel references."""

import itertools

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fastdenoise.backends.cpu.backend import NumpyBackend
from fastdenoise.backends.cpu.multiplane import compute_features
from fastdenoise.network.multiplane import (
    CONDITION_COUNT,
    CONTEXT_COUNT,
    FEATURE_COUNT,
    FEATURE_LIMIT,
    OPPOSITE_CONTEXT,
    blend_outputs,
)
from fastdenoise.network.pretrained import load_pretrained_network


def compute_reference_features(planes, pool, indices, weights, shifts, origin, rows, columns, basis):
    def compute_difference(n, k, y, x, sample):
        values, value_weights = [], []
        for index, weight, (dy, dx) in zip(indices[n, k], weights[n, k], shifts[n, k], strict=True):
            row, column = origin[0] + y + dy, origin[1] + x + dx
            is_inside = 0 <= row < pool.shape[1] and 0 <= column < pool.shape[2]
            if weight and is_inside and np.isfinite(pool[index, row, column, sample]):
                values.append(pool[index, row, column, sample])
                value_weights.append(weight)
        return np.average(values, weights=value_weights) - planes[n, y, x, sample] if values else None

    oriented = planes[:, rows][:, :, columns]
    features = np.zeros((*oriented.shape, FEATURE_COUNT))
    features[:, :, :-1, :, 0], features[:, :-1, :, :, 1] = (
        np.diff(oriented, axis=2),
        np.diff(oriented, axis=1),
    )
    for (n, i, j, sample), k in itertools.product(np.ndindex(oriented.shape), range(CONTEXT_COUNT)):
        if weights[n, k].any():
            pixel = rows[i], columns[j], sample
            candidates = (compute_difference(n, mean, *pixel) for mean in (k, OPPOSITE_CONTEXT[k]))
            features[n, i, j, sample, 2 + k] = next((each for each in candidates if each is not None), 0)
    mixed = np.einsum("nyxsk,cs->ncyxk", features, basis).clip(-FEATURE_LIMIT, FEATURE_LIMIT)
    cells = mixed.reshape(len(planes), len(basis), len(rows) // 2, 2, len(columns) // 2, 2, FEATURE_COUNT)
    return cells.swapaxes(3, 4).reshape(*cells.shape[:3], len(columns) // 2, -1)


@given(st.integers(1, 4), st.integers(1, 5), st.sampled_from([1, 3]), st.integers(0, 1000))
def test_features_match_the_reference(height, width, sample_count, seed):
    rng = np.random.default_rng(seed)
    pool = rng.normal(0, 8, (6, height + 3, width + 2, sample_count)).astype(np.float32)
    pool[rng.random(pool.shape) < 0.2] = np.nan
    planes = rng.normal(0, 8, (2, height, width, sample_count)).astype(np.float32)
    table_shape = (2, CONTEXT_COUNT, 3)
    weights = (rng.random(table_shape) * (np.arange(3) < rng.integers(4, size=(2, CONTEXT_COUNT, 1)))).astype(
        "f4"
    )
    tables = rng.integers(6, size=table_shape), weights, rng.integers(-3, 4, (*table_shape, 2))
    origin = int(rng.integers(4)), int(rng.integers(3))
    rows, columns = rng.integers(height, size=4), rng.integers(width, size=6)
    basis = (rng.normal(size=(2, 3)) if sample_count == 3 else np.ones((1, 1))).astype(np.float32)
    features = np.empty((2, len(basis), 2, 3, 4 * FEATURE_COUNT), np.float32)
    arguments = planes, pool, *tables, origin, rows, columns, basis
    compute_features(*arguments, features)
    np.testing.assert_allclose(features, compute_reference_features(*arguments), atol=1e-4)


def test_fused_blend_matches_the_training_formula():
    rng, (architecture, weights) = np.random.default_rng(0), load_pretrained_network("stack_fast")
    network = NumpyBackend().create_network(architecture, weights)
    features = rng.standard_normal((3, 6, 10, 4 * FEATURE_COUNT), np.float32)
    conditions = rng.random((3, CONDITION_COUNT), np.float32)
    cells = blend_outputs(network.forward(features, conditions), features)
    expected = cells.reshape(3, 6, 10, 2, 2).swapaxes(2, 3).reshape(3, 12, 20)
    np.testing.assert_allclose(network.forward_blended(features, conditions), expected, atol=1e-4)
