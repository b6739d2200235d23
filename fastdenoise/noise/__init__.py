"""The noise model, its estimation, and the transform that gives the noise unit variance."""

from fastdenoise.noise.distribution import compute_expected_values
from fastdenoise.noise.estimation.candidates import Candidate, measure_noise, propose_candidates
from fastdenoise.noise.estimation.mismatch import find_noise_mismatch
from fastdenoise.noise.model import NoiseModel
from fastdenoise.noise.sigma_map import BlockPosition, SigmaMap
from fastdenoise.noise.stabiliser import Stabiliser

__all__ = [
    "BlockPosition",
    "Candidate",
    "NoiseModel",
    "SigmaMap",
    "Stabiliser",
    "compute_expected_values",
    "find_noise_mismatch",
    "measure_noise",
    "propose_candidates",
]
