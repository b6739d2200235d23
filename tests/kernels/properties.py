"""Checks of the public kernels on any device, and Hypothesis strategies for their inputs."""

import numpy as np
from hypothesis import strategies as st

from fastdenoise import kernels
from fastdenoise.backends.cpu import pixel_bank as bank_module
from tests.backends.nl_ridge import apply_nl_ridge
from tests.kernels import reference

DTYPES = ["?", "u1", "i2", ">u2", "i4", "i8", "f2", "f4", "f8", "g"]
LAYOUTS = [
    lambda a: a,
    np.asfortranarray,
    lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    lambda a: np.repeat(a, 2, axis=1)[:, ::2],
]


@st.composite
def generate_images(draw, height, width, dtypes=DTYPES):
    """Read-only images of few levels (many ties) or many, in any layout."""
    channels = draw(st.sampled_from([(), (), (1,), (2,), (3,), (4,)]))
    shape = (draw(st.integers(1, height)), draw(st.integers(1, width)), *channels)
    dtype, levels = np.dtype(draw(st.sampled_from(dtypes))), draw(st.sampled_from([250, 3, 250, 2, 1]))
    values = np.random.default_rng(draw(st.integers(0, 2**32))).integers(0, levels, shape)
    if dtype.kind in "if":
        values = (values - 100) / (8 if dtype.kind == "f" else 1)
    image = draw(st.sampled_from(LAYOUTS))((values % 2 if dtype.kind == "b" else values).astype(dtype))
    image.flags.writeable = False
    return image


def generate_bank_settings(candidates):
    return st.fixed_dictionaries(
        {
            "k": st.integers(1, 12),
            "candidates": st.integers(12, candidates),
            "patch": st.sampled_from([7, 1, 3, 5, 19]),
            "spread": st.sampled_from([3, 0.4, 15, 90]),
            "seed": st.sampled_from([0, 1, 2**40, 2**64 - 1]),
            "own_pixel": st.sampled_from(bank_module.OWN_PIXEL_RULES),
        }
    )


def check_downsample(image, window, device):
    low, high = kernels.gradient_downsample(image, window, device=device)
    downsampled, blocks = np.stack([*low, *high]), reference.split_blocks(image)
    assert downsampled.shape == blocks.shape
    assert {part.dtype for part in (*low, *high)} == {image.dtype}
    # These images' sums are exact, so ties must fall in raster order too.
    np.testing.assert_array_equal(downsampled, np.concatenate(reference.downsample_image(image, window)))
    np.testing.assert_array_equal(np.sort(downsampled, axis=0), np.sort(blocks, axis=0))


def check_pairing_order(height, width, window, device):
    """Every pixel is different, so its value identifies its position."""
    image = np.random.default_rng(height * width).permutation(height * width).reshape(height, width)
    gradient_of = np.empty(image.size)
    gradient_of[image] = reference.compute_gradient_magnitude(image, window)
    low, high = kernels.gradient_downsample(image, window, device=device)
    assert (gradient_of[np.stack(low)].max(axis=0) <= gradient_of[np.stack(high)].min(axis=0)).all()


def sample_offsets(shape, candidates, spread, seed, own_pixel, **_):
    """Each pixel's candidates, from `sample_offset` run as plain Python."""
    rule = bank_module.OWN_PIXEL_RULES.index(own_pixel)
    rows, columns = (
        np.arange(shape[0]) // bank_module.TILE_HEIGHT,
        np.arange(shape[1]) // bank_module.TILE_WIDTH,
    )
    tiles = np.empty((rows[-1] + 1, columns[-1] + 1, candidates, 2), int)
    for index in np.ndindex(tiles.shape[:3]):
        tiles[index] = bank_module.sample_offset.py_func(seed, *index, spread, rule)
    return tiles[rows][:, columns]


def check_bank(image, settings, device):
    k, patch = settings["k"], settings["patch"]
    bank, indices = kernels.pixel_bank(image, **settings, return_indices=True, device=device)
    pixels = reference.add_channel_axis(image)
    assert (bank.shape, bank.dtype) == ((*pixels.shape, k), image.dtype)
    assert indices.shape == (*image.shape[:2], k, 2)
    assert ((indices >= 0) & (indices < image.shape[:2])).all()
    np.testing.assert_array_equal(bank, pixels[indices[..., 0], indices[..., 1]].swapaxes(2, 3))

    expected = reference.compute_bank_indices(image, k, patch, sample_offsets(image.shape, **settings))
    found, nearest = (
        reference.compute_patch_distances(image, patch, i[..., 0], i[..., 1]) for i in (indices, expected)
    )
    np.testing.assert_allclose(found, nearest, rtol=settings["candidates"] * 2**-22, atol=1e-5 * patch**2)
    if pixels.shape[2] == 1:  # distances are exact, so ties must go to the earlier candidate
        np.testing.assert_array_equal(indices, expected)


def to_explained_fraction(statistic):
    return 1 - 1 / (1 + statistic.astype(np.float64))


def check_statistic(image, radius, device):
    statistic, cut = kernels.cluster_statistic(image, radius, device=device)
    assert statistic.shape == cut.shape == image.shape[:2]
    assert (
        statistic.dtype == cut.dtype == (np.float32 if np.can_cast(image.dtype, np.float32) else np.float64)
    )
    np.testing.assert_allclose(
        to_explained_fraction(statistic), reference.compute_best_fraction(image, radius), atol=1e-4
    )
    # Cuts can tie, so check that this one is in the disc and attains the maximum.
    values = reference.gather_discs(image, radius)
    assert (np.abs(values - cut[..., None]).min(axis=-1) < 2e-5).all()
    np.testing.assert_allclose(
        reference.compute_explained_fraction(values, cut + 2e-5), to_explained_fraction(statistic), atol=1e-4
    )


def check_statistic_ignores_units(image, scale, shift, device):
    before, _ = kernels.cluster_statistic(image.astype(np.float64), 2, device=device)
    after, _ = kernels.cluster_statistic(scale * (image.astype(np.float64) + shift), 2, device=device)
    np.testing.assert_allclose(to_explained_fraction(after), to_explained_fraction(before), atol=1e-5)


def check_outlier_stays_local(invalid_value, device):
    clean = np.random.default_rng(0).normal(size=(10, 14)).astype(np.float32)
    image = clean.copy()
    image[4, 3] = invalid_value

    downsampled, expected = (
        np.concatenate(kernels.gradient_downsample(i, 3, device=device)) for i in (image, clean)
    )
    np.testing.assert_array_equal(
        np.sort(downsampled, axis=0), np.sort(reference.split_blocks(image), axis=0)
    )
    np.testing.assert_array_equal(downsampled[..., 3:], expected[..., 3:])

    bank = kernels.pixel_bank(image, k=2, candidates=24, patch=3, spread=2, device=device)
    assert (np.abs(bank[:, 8:]) < 10).all()

    statistic, cut = kernels.cluster_statistic(image, 1, device=device)
    affected = reference.gather_discs(image != clean, 1).any(axis=-1)
    np.testing.assert_array_equal(statistic[~affected], kernels.cluster_statistic(clean, 1)[0][~affected])
    np.testing.assert_array_equal(np.isnan(statistic), affected & ~np.isfinite(invalid_value))
    np.testing.assert_array_equal(np.isnan(cut), np.isnan(statistic))


# The autocorrelation of equal parts of white noise and of noise filtered by [1, 2] in y and [1, 1, 3] in x.
AUTOCORRELATION = np.outer([0, 2, 5, 2, 0], [3, 4, 11, 4, 3]) / 110 + np.pad([[0.5]], 2)
OPPONENT = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])


def check_grouped(shape, correlated, settings, device):
    """`shape` counts strides beyond one patch, and samples."""
    rng = np.random.default_rng(sum(shape))
    size = [settings["patch_size"] + steps * settings["stride"] for steps in shape[:2]]
    guide = rng.normal(size=(*size, shape[2])).astype(np.float32)
    noisy = guide + rng.normal(size=guide.shape).astype(np.float32)
    autocorrelation = AUTOCORRELATION if correlated else None
    result = apply_nl_ridge(noisy, guide, autocorrelation, **settings, device=device)
    opponent = OPPONENT if shape[2] == 3 else np.eye(1)
    expected = reference.apply_nl_ridge(noisy @ opponent.T, guide @ opponent.T, autocorrelation, **settings)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected @ opponent, atol=2e-4)
