"""The distribution of a noisy pixel at a true level, as a quadrature rule."""

import functools

import numpy as np
from numpy.typing import NDArray

from fastdenoise.arrays import Doubles
from fastdenoise.noise.model import NoiseModel

_PHOTON_COUNTS = np.arange(40.0)
_LOG_FACTORIALS = np.cumsum(np.log(np.maximum(_PHOTON_COUNTS, 1)))
_READ_NODES, _READ_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_NORMAL_NODES = np.linspace(-5, 5, _PHOTON_COUNTS.size * _READ_NODES.size)

# Above either of these, single photons are not resolved and a skewed normal distribution is as accurate.
_MAX_DISCRETE_PHOTONS = 14.0
_MAX_DISCRETE_READ = 1.0  # photons

_CLIPPING_DEPTHS = np.linspace(0, 6, 25)  # in sigma from a limit: the levels whose mean clipping moves


def compute_distribution(noise: NoiseModel, levels: Doubles) -> tuple[Doubles, Doubles]:
    """Return the clipped values that each level can be recorded as, and their probabilities.

    Few photons use the Poisson-Gaussian mixture, and many its first-order Cornish-Fisher expansion.

    Parameters
    ----------
    noise : NoiseModel
    levels : ndarray, shape (L,)
        True levels in the data's units.

    Returns
    -------
    values, probabilities : ndarray, shape (L, K)
        Each row of `probabilities` sums to 1.
    """
    shot_variances = noise.gain * np.maximum(levels - noise.offset, 0)[:, None]
    variances = shot_variances + noise.read**2
    shot_fractions = np.divide(
        shot_variances, variances, out=np.zeros_like(variances), where=shot_variances > 0
    )
    errors = np.sqrt(variances) * _NORMAL_NODES + noise.gain * shot_fractions * (_NORMAL_NODES**2 - 1) / 6
    weights = np.tile(np.exp(-(_NORMAL_NODES**2) / 2), (len(levels), 1))

    if noise.read < _MAX_DISCRETE_READ * noise.gain:
        is_discrete = shot_variances[:, 0] < _MAX_DISCRETE_PHOTONS * noise.gain**2
        photons = shot_variances[is_discrete] / noise.gain**2
        poisson = np.exp(_PHOTON_COUNTS * np.log(np.maximum(photons, 1e-300)) - photons - _LOG_FACTORIALS)
        mixture = noise.gain * (_PHOTON_COUNTS - photons)[..., None] + noise.read * _READ_NODES
        errors[is_discrete] = mixture.reshape(-1, _NORMAL_NODES.size)
        weights[is_discrete] = (poisson[..., None] * _READ_WEIGHTS).reshape(-1, _NORMAL_NODES.size)

    values = levels[:, None] + np.reshape(noise.bend_at(levels), (-1, 1)) * errors
    return np.clip(values, *get_clip_limits(noise)), weights / weights.sum(axis=1, keepdims=True)


def get_clip_limits(noise: NoiseModel) -> tuple[float, float]:
    """Return the model's `low` and `high`, infinite where it has none."""
    return -np.inf if noise.low is None else noise.low, np.inf if noise.high is None else noise.high


def compute_expected_values(noise: NoiseModel, levels: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the mean recorded value at each true level, which differs from it next to a clip limit.

    Parameters
    ----------
    noise : NoiseModel
    levels : ndarray
        True levels between `noise.low` and `noise.high`, in the data's units. The result has their shape.
    """
    if noise.low is None and noise.high is None:
        return levels
    knots, shifts = _tabulate_clipping_shifts(noise)
    return np.asarray(levels + np.interp(levels, knots, shifts).astype(levels.dtype))


@functools.lru_cache(maxsize=16)
def _tabulate_clipping_shifts(noise: NoiseModel) -> tuple[Doubles, Doubles]:
    """Return levels next to each clip limit, and how far clipping moves their means."""
    knots = np.unique(
        [
            limit + side * _CLIPPING_DEPTHS * (noise.sigma(limit) / noise.strength + noise.gain)
            for limit, side in ((noise.low, 1), (noise.high, -1))
            if limit is not None
        ]
    )
    values, probabilities = compute_distribution(noise, knots)
    return knots, np.vecdot(values - knots[:, None], probabilities)
