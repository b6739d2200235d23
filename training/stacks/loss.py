"""The pretraining loss of the multi-plane networks."""

from torch import Tensor
from torch.nn import functional

from fastdenoise.network.multiplane import blend_outputs
from training.stacks.batches import StackBatch
from training.stacks.clips import SIDE, TARGET_COUNT

_EVENT_WINDOW = 8  # cells of 2×2 pixels; windows overlap by half
_MIN_EVENT_ENERGY = 2.0  # squared norm of a change in a window, under which it has little weight
_LOSS_FLOOR = 0.025  # noise variances; bounds the gradient of a plane with almost no error


def _sum_windows(values: Tensor) -> Tensor:
    return functional.avg_pool2d(values.sum(-1), _EVENT_WINDOW, _EVENT_WINDOW // 2, divisor_override=1)


def compute_loss(outputs: Tensor, batch: StackBatch) -> Tensor:
    """Return the mean over planes of the logarithm of a weighted squared error.

    The plain squared error is least when weak, brief events are shrunk and spread in time, so the error in
    the change between consecutive planes, projected on each window's true change, counts again.

    Parameters
    ----------
    outputs : Tensor
        The network's output, with the shape of `batch.features`.
    batch : StackBatch
    """
    errors = blend_outputs(outputs.float(), batch.features.float()) - batch.corrections
    errors = errors.unflatten(0, (-1, TARGET_COUNT))
    change_errors = errors[:, 1:] - errors[:, :-1]
    energies = _sum_windows(batch.event_changes.square())
    projections = _sum_windows(change_errors * batch.event_changes)
    event_errors = projections.square() / (energies + _MIN_EVENT_ENERGY)
    total = errors.square().mean((2, 3, 4)) + batch.event_weights * event_errors.sum((2, 3)).mean(
        1, keepdim=True
    ) / (4 * SIDE**2)
    return (total + _LOSS_FLOOR * batch.noise_variances).log().mean()
