"""The variance by position: smooth, as after flat-field correction, or constant on a mosaic's tiles."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles, Mask
from fastdenoise.noise.estimation.band_power import BandPowers
from fastdenoise.noise.estimation.patch_grid import Run
from fastdenoise.noise.estimation.patches import Patches
from fastdenoise.noise.estimation.seams import MIN_TILE_PATCHES, find_seams, locate_seams
from fastdenoise.noise.estimation.variance_profile import split_brightness_bins
from fastdenoise.noise.estimation.white_floor import measure_white_floor
from fastdenoise.noise.sigma_map import BlockPosition, SigmaMap

_MAX_FLAT_RATIO = 1.8  # of the power in a patch's strongest band to that in its weakest
_REGION_COUNT = 8  # per axis
_MAX_REGION_LOG_SLOPE = 0.15  # mean log ratio of low-frequency to high-frequency power in a region
_MAX_FUNCTION_ERROR = 0.7  # in the log variance, that the variance function may have at some brightness
_QUIET_LOG_RATIO = -0.7  # a textured patch with under half the typical variance contradicts the model
_MIN_PATCH_COUNT = 24  # independent flat ones
# Of a tile's patches, for its level to be measured. Texture only adds power, so a noisier tile needs more.
_MIN_FLAT_FRACTIONS = (0.1, 0.25)
_PARAMETER_PENALTY = 12.0  # the fall in chi-square that each parameter must achieve
_MIN_LOG_SPREAD = 0.15  # standard deviation of the map's log variance: less does not change a result
_NEGLIGIBLE_FRACTION = 1e-3  # of its high-frequency power: leaves a tile unchanged whose noise is hidden
_POLYNOMIAL_DEGREES = (2, 4)
_KNOT_COUNT = 13  # per axis of a smooth map


class _Observations(NamedTuple):
    """The patches that are informative about the local variance."""

    indices: NDArray[np.intp]  # (K,) into the patches
    centres: Doubles  # (K, 2) in pixels
    log_ratios: Doubles  # (K,): of the measured variance to the variance function's
    is_flat: Mask  # (K,): False where the ratio is only an upper bound
    typical_log_ratio: float
    penalty: float  # per parameter, in units of the squared log ratio


def fit_sigma_map(
    patches: Patches,
    band_powers: BandPowers,
    variances: Doubles,
    gain: float,
    runs: Sequence[Run],
    positions: Sequence[BlockPosition],
) -> tuple[float, SigmaMap] | None:
    """Return the mean squared misfit and the factor on sigma by position, or None if it is not significant.

    Parameters
    ----------
    patches : Patches
    band_powers : BandPowers
        Of `patches`.
    variances : ndarray, shape (P, S)
        What the variance function predicts for each patch, in the patches' units.
    gain : float
        Of that function, in the same units.
    runs, positions : sequence
        The (N, H, W, S) arrays that `patches` came from, and their locations.
    """
    observations = _select_observations(patches, band_powers, variances, gain)
    if observations is None:
        return None
    centres, log_ratios = observations.centres, observations.log_ratios
    plane_shape = positions[0].plane_shape
    polynomials = [_fit_polynomial(observations, plane_shape, degree) for degree in _POLYNOMIAL_DEGREES]
    smooth_cost, smooth_map = min(polynomials, key=lambda fit: fit[0])
    intervals = [find_seams(centres, log_ratios, axis, observations.penalty) for axis in range(2)]
    seams = [locate_seams(runs, positions, axis, intervals[axis]) for axis in range(2)]

    tiles = np.unique(_label_tiles(centres, seams), return_inverse=True)[1]
    means = np.bincount(tiles, log_ratios) / np.bincount(tiles)
    tiled_cost = np.sum((log_ratios - means[tiles]) ** 2) + observations.penalty * (len(means) - 1)
    # An inexact variance function also varies with position, wherever brightness does.
    bins = split_brightness_bins(
        patches.levels[observations.indices].mean(axis=1, dtype=np.float64), patches.overlap
    )
    deviations = [log_ratios[indices] - np.median(log_ratios) for indices in bins]
    brightness_cost = sum(
        np.sum((each - each.mean().clip(-_MAX_FUNCTION_ERROR, _MAX_FUNCTION_ERROR)) ** 2)
        for each in deviations
    )
    if min(smooth_cost, tiled_cost) >= brightness_cost - len(log_ratios) * _MIN_LOG_SPREAD**2:
        return None
    if smooth_cost <= tiled_cost:
        return smooth_cost / len(log_ratios), smooth_map
    log_variances = _measure_tiles(observations, patches, variances, seams)
    # A knot on each side of a seam makes the step.
    knots = [np.ravel([[seam - 1, seam] for seam in axis_seams] or [[0]]) for axis_seams in seams]
    rows, columns = ((np.arange(len(axis_knots)) + 1) // 2 for axis_knots in knots)
    tiled_map = _build_map(plane_shape, knots[0], knots[1], log_variances[np.ix_(rows, columns)])
    return float(tiled_cost) / len(log_ratios), tiled_map


def _select_observations(
    patches: Patches, band_powers: BandPowers, variances: Doubles, gain: float
) -> _Observations | None:
    """Return the informative patches, or None if neighbours among them are no more alike than others."""
    powers = (band_powers.means[:3] / variances).mean(axis=2)
    values = powers[1]
    usable = patches.usable.all(axis=1) & (values > 0)
    is_flat = usable & (powers.max(axis=0) < _MAX_FLAT_RATIO * powers.min(axis=0))
    if patches.centres is None:
        return None
    is_flat[is_flat] = _is_region_flat(patches.centres[is_flat], np.log(powers[0, is_flat] / values[is_flat]))
    min_count, is_reference = _MIN_PATCH_COUNT * patches.overlap, is_flat
    if is_flat.sum() < min_count:
        # Texture is everywhere, so the patches that agree with the variance function are the reference.
        is_reference = usable & (np.abs(np.log(np.where(usable, values, 1))) < -_QUIET_LOG_RATIO / 2)
    if is_reference.sum() < min_count:
        return None
    # Under a photon, a small error in the offset is a large one in the variance: shrink those ratios.
    weights = (variances / (variances + gain**2 / 4)).mean(axis=1)
    log_ratios = np.log1p(weights * (np.where(usable, values, 1) - 1))
    # Texture only adds power, so a textured patch is informative only if it is quiet.
    typical_log_ratio = float(np.median(log_ratios[is_reference]))
    is_quiet = usable & (log_ratios < typical_log_ratio + _QUIET_LOG_RATIO)
    indices = np.flatnonzero(is_reference | is_quiet)
    centres, log_ratios = patches.centres[indices], log_ratios[indices]
    # The scatter between neighbours is the measurement's; 1.05 converts its median to a standard deviation.
    steps = np.diff(log_ratios[np.lexsort((centres[:, 1], centres[:, 0]))])
    scatter = max(1.05 * np.median(np.abs(steps)), math.sqrt(2 / band_powers.high_count))
    if log_ratios.var() < np.mean(steps**2) / 2 + _MIN_LOG_SPREAD**2 / 2:
        return None
    penalty = _PARAMETER_PENALTY * scatter**2 * patches.overlap
    return _Observations(indices, centres, log_ratios, is_flat[indices], typical_log_ratio, penalty)


def _is_region_flat(centres: Doubles, log_slopes: Doubles) -> Mask:
    """Return, for each patch, whether the spectrum is flat on average in its region of the plane.

    One patch cannot tell nearly white texture from noise.
    """
    rows, columns = (centres * _REGION_COUNT / (centres.max(axis=0, initial=0) + 1)).astype(np.intp).T
    regions = rows * _REGION_COUNT + columns
    means = np.bincount(regions, log_slopes)[regions] / np.bincount(regions)[regions]
    return np.asarray(means < _MAX_REGION_LOG_SLOPE)


def _fit_polynomial(
    observations: _Observations, plane_shape: tuple[int, int], degree: int
) -> tuple[float, SigmaMap]:
    """Return the penalised cost and the map of a polynomial in the log variance."""
    terms = np.add.outer(np.arange(degree + 1), np.arange(degree + 1)).ravel() <= degree

    def build_design(rows: Doubles, columns: Doubles) -> Doubles:
        y, x = 2 * rows / plane_shape[0] - 1, 2 * columns / plane_shape[1] - 1
        return np.asarray(legendre.legvander2d(y, x, [degree, degree])[..., terms], dtype=np.float64)

    design = build_design(*observations.centres.T)
    # The ridge term keeps the polynomial bounded where there are no patches.
    normal = design.T @ design + 0.1 * np.diag(np.arange(terms.sum()) > 0)
    coefficients = np.linalg.solve(normal, design.T @ observations.log_ratios)
    fitted = design @ coefficients
    cost = np.sum((observations.log_ratios - fitted) ** 2) + observations.penalty * (terms.sum() - 1)
    rows, columns = (np.linspace(0, length - 1, _KNOT_COUNT) for length in plane_shape)
    log_variances = build_design(*np.meshgrid(rows, columns, indexing="ij")) @ coefficients
    log_variances = log_variances.clip(fitted.min() - _MIN_LOG_SPREAD, fitted.max() + _MIN_LOG_SPREAD)
    return float(cost), _build_map(plane_shape, rows, columns, log_variances)


def _label_tiles(centres: Doubles, seams: list[list[int]]) -> NDArray[np.intp]:
    """Return the row-major index of the tile that contains each of the (K, 2) `centres`."""
    rows, columns = (np.searchsorted(seams[axis], centres[:, axis]) for axis in range(2))
    return rows * (len(seams[1]) + 1) + columns


def _measure_tiles(
    observations: _Observations, patches: Patches, variances: Doubles, seams: list[list[int]]
) -> Doubles:
    """Return each tile's log variance ratio.

    A tile without flat patches takes the part of its white floor that is safe to remove, within the range of
    the measured levels that its spectrum allows. Tiles that are quieter than every measured level share the
    lowest such floor, because a change of texture can split one tile into several.
    """
    assert patches.centres is not None
    tiles, tiles_at_end = (
        _label_tiles(patches.centres + side * (patches.side / 2 - 1), seams) for side in (-1, 1)
    )
    tiles[(tiles != tiles_at_end) | ~patches.usable.all(axis=1)] = -1
    log_variances = np.full((len(seams[0]) + 1, len(seams[1]) + 1), np.nan)
    for tile in range(log_variances.size):
        members = tiles[observations.indices] == tile
        flat = members & observations.is_flat
        if flat.sum() < MIN_TILE_PATCHES / 2:
            continue
        upper_bound = np.quantile(observations.log_ratios[members], 0.2) - _QUIET_LOG_RATIO / 2
        level = min(np.median(observations.log_ratios[flat]), upper_bound)
        is_noisier = level > observations.typical_log_ratio - _QUIET_LOG_RATIO
        if flat.sum() >= _MIN_FLAT_FRACTIONS[int(is_noisier)] * np.count_nonzero(tiles == tile):
            log_variances.flat[tile] = level
    levels = np.append(log_variances[np.isfinite(log_variances)], observations.typical_log_ratio)
    is_hidden = np.zeros(log_variances.shape, bool)
    for tile in np.flatnonzero(np.isnan(log_variances)).tolist():
        indices = np.flatnonzero(tiles == tile)
        if not indices.size:
            log_variances.flat[tile] = levels.min()
            continue
        spectra = patches.spectra[indices].reshape(-1, patches.side**2)
        floor = measure_white_floor(spectra, variances[indices].ravel(), patches.overlap)
        allowed = levels[levels < math.log(floor.corner_power + 1e-30) + _MIN_LOG_SPREAD]
        own_level = math.log((floor.safe_fraction or _NEGLIGIBLE_FRACTION * floor.corner_power) + 1e-30)
        log_variances.flat[tile] = (
            np.clip(own_level, allowed.min(), allowed.max()) if allowed.size else own_level
        )
        is_hidden.flat[tile] = not allowed.size
    log_variances[is_hidden] = log_variances[is_hidden].min(initial=np.inf)
    return log_variances


def _build_map(
    plane_shape: tuple[int, int], rows: Doubles, columns: Doubles, log_variances: Doubles
) -> SigmaMap:
    """Three digits keep a run record short."""
    factors = tuple(tuple(float(f"{factor:.3g}") for factor in row) for row in np.exp(log_variances / 2))
    return SigmaMap(plane_shape, tuple(rows.round(1)), tuple(columns.round(1)), factors)
