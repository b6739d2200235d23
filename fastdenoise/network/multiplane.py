"""The inputs and outputs of the multi-plane networks, shared by pretraining, fine-tuning and inference.

Each pixel has `FEATURE_COUNT` features: its forward differences along X and Y, then `CONTEXT_COUNT` context
means minus the pixel. All are differences, so an intensity offset passes through exactly. The features of
a 2×2 cell are the 64 channels of one half-resolution position. The output has the same layout: for each
pixel a correction, then a weight for each other feature, which makes plain averaging exact where nothing
moves (a kernel-predicting network; Mildenhall et al., "Burst Denoising with Kernel Prediction Networks",
CVPR 2018).
"""

from fastdenoise.network.interfaces import DeviceArray, get_namespace

# Each near context mean covers the planes at these offsets (inclusive) on the primary axis.
_FORWARD_RANGES = ((1, 1), (2, 2), (3, 3), (4, 7), (8, 15))
NEAR_RANGES = (*((-last, -first) for first, last in _FORWARD_RANGES), *_FORWARD_RANGES)
NEAR_HALO = 15  # planes
LONG_PLANE_COUNT = 112  # in each of the two long means, which lie beyond NEAR_HALO
MAX_PLANE_HALO = NEAR_HALO + LONG_PLANE_COUNT + 16  # the long means are interpolated over 16 planes
# The near means, the long means before and after, and the planes before and after on the secondary axis.
CONTEXT_COUNT = len(NEAR_RANGES) + 4
LONG_CONTEXT, SECONDARY_CONTEXT = slice(10, 12), slice(12, 14)
OPPOSITE_CONTEXT = (5, 6, 7, 8, 9, 0, 1, 2, 3, 4, 11, 10, 13, 12)  # the same mean on the other side
FEATURE_COUNT = CONTEXT_COUNT + 2
FEATURE_LIMIT = 16.0  # noise standard deviations; a larger difference says only that there is an edge
CONDITION_COUNT = 11 + CONTEXT_COUNT
WEIGHT_SCALE = 0.125  # lets the predicted weights train at the learning rate of the correction


def compute_blend_factors(features: DeviceArray) -> DeviceArray:
    """Return the factors whose dot product with a pixel's outputs is its change.

    Parameters
    ----------
    features : DeviceArray, (..., FEATURE_COUNT)
        In noise standard deviations.
    """
    factors = WEIGHT_SCALE * features
    factors[..., 0] = 1
    return factors


def blend_outputs(outputs: DeviceArray, features: DeviceArray) -> DeviceArray:
    """Return the (..., 4) change of each pixel of each 2×2 cell, in row-major order.

    Parameters
    ----------
    outputs, features : DeviceArray, (..., 4 × FEATURE_COUNT)
        The network's output and input.
    """
    shape = (*features.shape[:-1], 4, FEATURE_COUNT)
    return (outputs.reshape(shape) * compute_blend_factors(features.reshape(shape))).sum(axis=-1)


def encode_conditions(
    noise_lags: DeviceArray,
    axis_flags: DeviceArray,
    event_weights: DeviceArray,
    row_sigmas: DeviceArray,
    plane_counts: DeviceArray,
) -> DeviceArray:
    """Return the (N, CONDITION_COUNT) conditioning vectors of N planes.

    Parameters
    ----------
    noise_lags : DeviceArray, (N, 7)
        The noise's correlation at the five spatial lags of `compute_noise_conditions`, then between planes
        1 and 3 apart.
    axis_flags : DeviceArray, (N, 2)
        1 if the primary axis is Z, and 1 if it is T. An unnamed axis has neither.
    event_weights : DeviceArray, (N, 1)
        The weight that the pretraining loss gives to errors in the amplitude and timing of events.
    row_sigmas : DeviceArray, (N, 1)
        The standard deviation of each row's random offset, in noise standard deviations.
    plane_counts : DeviceArray, (N, CONTEXT_COUNT)
        The number of planes in each context mean; 0 if it is absent.
    """
    namespace = get_namespace(noise_lags)
    log_weights, log_counts = (namespace.log1p(values) / 3 for values in (event_weights, plane_counts))
    return namespace.concat([noise_lags, axis_flags, log_weights, 2 * row_sigmas, log_counts], axis=1)
