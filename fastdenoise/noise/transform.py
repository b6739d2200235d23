"""One sample's stabilising transform, its unbiased inverse, and its noise distribution once stabilised."""

import functools
import math

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastdenoise.arrays import Doubles, Floats
from fastdenoise.noise.distribution import compute_distribution, get_clip_limits
from fastdenoise.noise.model import NoiseModel
from fastdenoise.noise.transform_kernels import (
    QUANTILE_COUNT,
    QUANTILE_LIMIT,
    AnscombeParameters,
    TableGrid,
    apply_forward,
    apply_inverse,
    map_quantiles,
)

_BIAS_RANGE = 16.0  # noise units from the offset or a clip limit, beyond which the bias is constant
_LEVEL_COUNT = 129  # at which the bias is computed, in each such range
_CELL_COUNT = 2048  # of a lookup table
_NO_TABLE = np.empty(0)


class Transform:
    """The generalised Anscombe transform of a model, followed by a table if it has a tone curve.

    The inverse is the exact unbiased one: it maps the expected value after `forward` to the true level.

    Parameters
    ----------
    noise : NoiseModel
        Its `sample_scales` and `sigma_map` are ignored.

    References
    ----------
    Mäkitalo and Foi, "Optimal inversion of the generalized Anscombe transformation for Poisson-Gaussian
    noise", IEEE Transactions on Image Processing 22(1), 2013.
    """

    def __init__(self, noise: NoiseModel) -> None:
        self._noise = noise
        self._anchor = max(noise.anchor, noise.offset) if noise.gain else noise.anchor
        offset = noise.offset - self._anchor if noise.gain else 0.0
        offset_variance = noise.read**2 + 3 / 8 * noise.gain**2
        self._anscombe = AnscombeParameters(
            noise.gain, offset, math.sqrt(offset_variance), math.sqrt(offset_variance - noise.gain * offset)
        )
        self._warp = self._correction = _NO_TABLE
        self._warp_grid = self._correction_grid = TableGrid(0.0, 1.0)
        self._is_linear = not (noise.gain or noise.bend) and noise.low is None and noise.high is None
        if noise.bend:
            self._tabulate_warp()
        if not self._is_linear:
            self._tabulate_correction()

    def forward(self, levels: NDArray[np.generic]) -> Floats:
        """Return `levels`, of any shape and in the data's units, in noise units."""
        stabilised: Floats = np.multiply(
            self._stabilise_levels(levels), 1 / self._noise.strength, dtype=np.float32
        )
        return stabilised

    def inverse(self, stabilised: NDArray[np.floating]) -> Doubles:
        """Return the true levels whose noisy values have the means `stabilised` in noise units."""
        values: Doubles = np.multiply(stabilised, self._noise.strength, dtype=np.float64, order="C")
        limits = get_clip_limits(self._noise)
        apply_inverse(
            values.reshape(-1), self._anscombe, self._correction, self._correction_grid, self._anchor, limits
        )
        return values

    def add_noise(self, clean: Floats, normal: Floats) -> Floats:
        """Return noisy values with mean `clean`, in noise units, at the quantiles of the draws `normal`."""
        if self._is_linear:
            return clean + normal
        values = np.array(normal, dtype=np.float32, order="C")
        means = np.array(clean, dtype=np.float32, order="C").reshape(-1)
        map_quantiles(
            means,
            values.reshape(-1),
            self._noise.strength,
            self._correction_grid,
            self._rows,
            self._quantile_errors,
        )
        return values

    def _stabilise_levels(self, levels: ArrayLike, apply_warp: bool = True) -> Doubles:
        values: Doubles = np.subtract(levels, self._anchor, dtype=np.float64, order="C")
        apply_forward(
            values.reshape(-1), self._anscombe, self._warp if apply_warp else _NO_TABLE, self._warp_grid
        )
        return values

    def _invert_algebraically(self, roots: Doubles) -> Doubles:
        """Return the levels whose unwarped transform is `roots`."""
        levels, anchor = roots.copy(), self._anchor - self._noise.gain / 4
        apply_inverse(levels, self._anscombe, _NO_TABLE, self._correction_grid, anchor, (-np.inf, np.inf))
        return levels

    def _tabulate_warp(self) -> None:
        """Integrate the reciprocal of `bend` over the unwarped scale."""
        bend = self._noise.bend
        first, last = self._stabilise_levels([bend[0][0], bend[-1][0]], apply_warp=False)
        roots, step = np.linspace(first - _BIAS_RANGE, last + _BIAS_RANGE, _CELL_COUNT, retstep=True)
        slopes = 1 / self._noise.bend_at(self._invert_algebraically(roots - step / 2))
        warp = np.cumsum(slopes) * step - roots
        self._warp, self._warp_grid = warp - np.interp(0, roots, warp), TableGrid(roots[0], 1 / step)
        self._warp_roots: Doubles = roots

    def _compute_unwarp(self, stabilised: Doubles) -> Doubles:
        """Return what must be added to `stabilised` to undo the warp."""
        if not self._warp.size:
            return np.zeros_like(stabilised)
        warped = self._warp_roots + self._warp
        inside = np.clip(stabilised, warped[0], warped[-1])
        factors = np.where(stabilised < inside, self._noise.bend[0][1], self._noise.bend[-1][1])
        return np.asarray((stabilised - inside) * (factors - 1) - np.interp(inside, warped, self._warp))

    def _sample_biased_ranges(self) -> Doubles:
        """Return increasing points on the unwarped scale that cover each range in which the bias changes."""
        noise = self._noise
        low, high = get_clip_limits(noise)
        darkest = low if noise.low is None else low - 3 * noise.sigma(low) / noise.strength
        if noise.gain:
            darkest = max(darkest, noise.offset - 4 * noise.read)
        distances = np.linspace(0, _BIAS_RANGE, _LEVEL_COUNT)
        ranges = [self._warp_roots[:: _CELL_COUNT // _LEVEL_COUNT]] if noise.bend else []
        if darkest > -np.inf:
            ranges.append(self._stabilise_levels([darkest], apply_warp=False) + distances)
        if noise.gain and darkest < noise.offset < high:  # shot noise starts here, so the bias has a corner
            ranges.append(self._stabilise_levels([noise.offset], apply_warp=False))
        if high < np.inf:
            ranges.append(self._stabilise_levels([high], apply_warp=False) + 3 - distances)
        return np.unique(np.concatenate(ranges))

    def _tabulate_correction(self) -> None:
        """Tabulate what makes the inverse unbiased, against the expected value after `forward`."""
        levels = self._invert_algebraically(self._sample_biased_ranges())
        values, probabilities = compute_distribution(self._noise, levels)
        stabilised = self._stabilise_levels(values)
        means = np.maximum.accumulate(np.einsum("ij,ij->i", stabilised, probabilities))
        self._means, self._distribution = means, (stabilised, probabilities)

        # The bias is constant between the offset's range and the upper limit's, so the table skips that.
        widest = int(np.diff(means).argmax())
        skip_length = 0.0 if self._noise.bend else max(means[widest + 1] - means[widest] - 1, 0.0)
        step = (means[-1] - means[0] - skip_length) / (
            _CELL_COUNT - 3
        )  # one more cell at each end extrapolates
        grid = self._correction_grid = TableGrid(means[0] - step, 1 / step, means[widest] + 0.5, skip_length)
        cells = grid.start + step * np.arange(_CELL_COUNT)
        cells += skip_length * (cells > grid.skip_start)

        if self._noise.bias:
            bias_levels, amounts = np.transpose(self._noise.bias)
            levels += np.interp(levels, bias_levels, amounts)
        expected = self._stabilise_levels(levels - self._noise.gain / 4, apply_warp=False)
        bias = expected - means - self._compute_unwarp(means)
        self._correction = self._compute_unwarp(cells) + np.interp(cells, means, bias)
        self._rows = np.rint(np.interp(cells, means, np.arange(len(means)))).astype(np.uint32)

    @functools.cached_property
    def _quantile_errors(self) -> Floats:
        """The mean error over each quantile interval of a normal draw, for each tabulated level."""
        edges = np.linspace(-QUANTILE_LIMIT, QUANTILE_LIMIT, QUANTILE_COUNT + 1)[1:-1]
        quantiles = np.array([0, *(math.erfc(-edge / math.sqrt(2)) / 2 for edge in edges), 1])
        stabilised, probabilities = self._distribution
        order = np.argsort(stabilised, axis=1)
        probabilities = np.take_along_axis(probabilities, order, axis=1)
        errors = np.take_along_axis(stabilised, order, axis=1) - self._means[:, None]
        cumulative, partial_means = (
            np.pad(terms.cumsum(axis=1), ((0, 0), (1, 0)))
            for terms in (probabilities, probabilities * errors)
        )
        integrals = [np.interp(quantiles, *row) for row in zip(cumulative, partial_means, strict=True)]
        return np.asarray(np.diff(integrals) / np.diff(quantiles), dtype=np.float32)
