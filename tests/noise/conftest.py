import numpy as np
import pytest
from scipy import ndimage


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def scene():
    """A noiseless 256 by 256 image from 20 to 220: shaded discs, some of them striped."""
    rng = np.random.default_rng(1)
    y, x = np.mgrid[:256, :256]
    image = 20 + 0.5 * x
    for index in range(30):
        row, column, radius, level = rng.uniform([0, 0, 10, 40], [256, 256, 40, 200])
        stripes = 15 * np.sin(rng.uniform(0.3, 1.5) * x + rng.uniform(0.3, 1.5) * y) * (index % 4 == 0)
        image = np.where(np.hypot(y - row, x - column) < radius, level + (y - row) / 8 + stripes, image)
    image = ndimage.gaussian_filter(image, 0.7)
    image.flags.writeable = False
    return image


@pytest.fixture(scope="session")
def colour_scene(scene):
    return np.dstack([scene, 0.8 * scene + 20, 0.5 * scene + 0.4 * scene.T])


@pytest.fixture
def blurred_noise(rng):
    """Unit noise with a correlation of 0.58 between neighbours."""

    def draw(*shape):
        noise = ndimage.gaussian_filter(rng.standard_normal(shape), (0.7, 0.7, 0)[: len(shape)])
        return noise / noise.std()

    return draw
