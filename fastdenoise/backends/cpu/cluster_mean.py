"""The estimate of local clustering [1]_: a patch-weighted mean over the centre pixel's group.

References
----------
.. [1] P. S. Mukherjee and P. Qiu, "Image Denoising by a Local Clustering Framework", Journal of
   Computational and Graphical Statistics, 2015.
"""

import numpy as np

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.cluster_statistic import create_disc_offsets, split_discs
from fastdenoise.backends.cpu.pixels import fill_padded_luminance
from fastdenoise.backends.cpu.scratch import allocate_aligned_zeros
from fastdenoise.backends.cpu.simd import LANES, Vector, absolute, greater, load, minimum, splat, store
from fastdenoise.backends.images import convert_to_float_values
from fastdenoise.runtime.jit import compile_inline, compile_kernel
from fastdenoise.runtime.threads import Span, parallel_map, split_range

NOISE_STATISTIC = 2 / (np.pi - 2)  # the statistic's limit in flat Gaussian noise
PATCH_RADIUS = 1  # weights compare 3 × 3 patches
_PIXELS_PER_TASK = 1 << 15
_STRIP_HEIGHT = 32  # the rows of one strip, which fit in the L1 cache


@compile_inline
def _compute_negative_exp(x: Vector) -> Vector:
    """Return exp(−x) for x ≥ 0, as a Taylor series squared six times: a call to `exp` would not vectorise."""
    t = minimum(x, 60.0) * (1 / 64)
    value = 1.0 - t * (1.0 - t * (1 / 2 - t * (1 / 6 - t * (1 / 24 - t * (1 / 120)))))
    for _ in range(6):
        value *= value
    return value


@compile_inline
def _compute_row_distance(planes: Floats, centre_index: int, shift: int) -> Vector:
    """Return the sum of squared differences over one row of two patches, and over the samples."""
    total = splat(0.0)
    for sample in range(len(planes)):
        for dx in range(-PATCH_RADIUS, PATCH_RADIUS + 1):
            index = sample * planes.shape[1] * planes.shape[2] + centre_index + dx
            difference = load(planes, index + shift) - load(planes, index)
            total += difference * difference
    return total


@compile_kernel
def _fill_weighted_means(
    planes: Floats, luminance: Floats, cuts: Floats, shifts: np.ndarray, scale: float, rows: Span, out: Floats
) -> None:
    """Compute the means down strips of `LANES` columns, so that three patches share each row's distance.

    Parameters
    ----------
    planes : ndarray, (S, padded H, padded W)
        In noise standard deviations.
    luminance : ndarray, (padded H, padded W)
    cuts : ndarray, (H, W)
        Each disc's threshold, or infinity if it is not split. W is a multiple of `LANES`.
    shifts : ndarray, (disc size,)
        The disc's offsets in a flat padded plane.
    scale : float
        A weight is exp(−scale × the sum of squared patch differences).
    rows : (int, int)
        The range of rows to compute.
    out : ndarray, (S, H, W)
    """
    sample_count, height, width = out.shape
    pitch, padding = planes.shape[2], (planes.shape[1] - height) // 2
    plane_size = planes[0].size
    sums = allocate_aligned_zeros(
        _STRIP_HEIGHT * (sample_count + 1) * LANES
    )  # for each row, the weights and then the samples
    for top in range(rows[0], rows[1], _STRIP_HEIGHT):
        row_count = min(_STRIP_HEIGHT, rows[1] - top)
        for x in range(0, width, LANES):
            sums.fill(0)
            first = (top + padding) * pitch + x + padding
            for shift in shifts:
                above, middle = (
                    _compute_row_distance(planes, first - pitch, shift),
                    _compute_row_distance(planes, first, shift),
                )
                for y in range(row_count):
                    centre_index, sum_index, cut = (
                        first + y * pitch,
                        y * (sample_count + 1) * LANES,
                        load(cuts, (top + y) * width + x),
                    )
                    below = _compute_row_distance(planes, centre_index + pitch, shift)
                    group_difference = greater(load(luminance, centre_index + shift), cut) - greater(
                        load(luminance, centre_index), cut
                    )
                    weight = (1.0 - absolute(group_difference)) * _compute_negative_exp(
                        (above + middle + below) * scale
                    )
                    above, middle = middle, below
                    store(sums, sum_index, load(sums, sum_index) + weight)
                    for sample in range(sample_count):
                        index, sum_index = sample * plane_size + centre_index, sum_index + LANES
                        # Summing differences from the centre preserves precision in bright regions.
                        store(
                            sums,
                            sum_index,
                            load(sums, sum_index)
                            + weight * (load(planes, index + shift) - load(planes, index)),
                        )
            for y in range(row_count):
                sum_index = y * (sample_count + 1) * LANES
                for sample in range(sample_count):
                    correction = load(sums, sum_index + (sample + 1) * LANES) / load(sums, sum_index)
                    centre = load(planes, sample * plane_size + first + y * pitch)
                    store(out, (sample * height + top + y) * width + x, centre + correction)


class ClusteredImage:
    """An image with the statistic and cut of each disc, which are reused for any κ and bandwidth.

    Parameters
    ----------
    image : ndarray, (H, W, S)
        In noise standard deviations.
    radius : int
        The disc's radius, in pixels.
    """

    def __init__(self, image: np.ndarray, radius: int) -> None:
        values = convert_to_float_values(np.asarray(image, np.float32))
        height, width, _ = self._shape = values.shape
        plane = np.empty((height + 2 * radius, width + 2 * radius), np.float32)
        fill_padded_luminance(values, radius, plane)
        statistic, cut = np.empty((2, height, width), np.float32)
        self._bands = split_range(height, -(-_PIXELS_PER_TASK // width))
        parallel_map(
            lambda rows: split_discs.serial(
                plane[rows.start : rows.stop + 2 * radius], radius, statistic[rows], cut[rows]
            ),
            self._bands,
        )

        lane_padding, padding = -width % LANES, radius + PATCH_RADIUS
        self._statistic, self._cut = (np.pad(part, ((0, 0), (0, lane_padding))) for part in (statistic, cut))
        self._luminance = np.pad(
            plane, ((PATCH_RADIUS, PATCH_RADIUS), (PATCH_RADIUS, PATCH_RADIUS + lane_padding))
        )
        paddings = ((0, 0), (padding, padding), (padding, padding + lane_padding))
        self._planes = np.ascontiguousarray(np.pad(values.transpose(2, 0, 1), paddings, "reflect"))
        self._shifts = create_disc_offsets(radius) @ (self._planes.shape[2], 1)

    def compute_mean(self, kappa: float, bandwidth: float) -> np.ndarray:
        """Return the (H, W, S) estimate.

        Parameters
        ----------
        kappa : float
            A disc is split where its statistic exceeds `kappa` × `NOISE_STATISTIC`.
        bandwidth : float
            B, in noise variances. A weight is exp(−d / 2B) for a mean squared patch difference d.
        """
        _, width, sample_count = self._shape
        cuts = np.where(self._statistic > NOISE_STATISTIC * kappa, self._cut, np.float32(np.inf))
        scale = 1 / (2 * bandwidth * sample_count * (2 * PATCH_RADIUS + 1) ** 2)
        out = np.empty((sample_count, *cuts.shape), np.float32)
        arguments = (self._planes, self._luminance, cuts, self._shifts, scale)
        parallel_map(lambda rows: _fill_weighted_means(*arguments, (rows.start, rows.stop), out), self._bands)
        return out[:, :, :width].transpose(1, 2, 0)
