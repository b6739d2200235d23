from types import SimpleNamespace

import numpy as np
import pytest

from fastdenoise.network.inference import MAX_AUGMENTATION_COUNT, apply_network


@pytest.mark.parametrize("transposes", [False, True])
def test_augmentations_are_inverted_and_transpose_only_if_allowed(transposes):
    planes, is_tall = np.random.default_rng(0).random((2, 9, 30, 3), np.float32), []

    def forward(images, conditions):
        is_tall.append(images.shape[1] > images.shape[2])
        return 2 * images

    network = SimpleNamespace(architecture=SimpleNamespace(size_multiple=4), forward=forward)
    np.testing.assert_allclose(
        apply_network(network, planes, None, MAX_AUGMENTATION_COUNT, transposes), 2 * planes, 1e-6
    )
    assert sum(is_tall) == transposes * MAX_AUGMENTATION_COUNT // 2
