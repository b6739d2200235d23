"""Chooses the device on which a public kernel runs."""

from fastdenoise.backends.cuda.availability import require_cuda
from fastdenoise.exceptions import SettingError


def select_device(image: object, device: str) -> str:
    """Return "cpu" or "cuda", after checking that the device is usable.

    Parameters
    ----------
    image : array
        A host array, or an object with `__cuda_array_interface__`.
    device : "auto", "cpu" or "cuda"
        "auto" selects the device that holds `image`, which avoids two transfers.
    """
    if device not in ("auto", "cpu", "cuda"):
        raise SettingError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}")
    is_on_gpu = hasattr(image, "__cuda_array_interface__")
    if is_on_gpu and device == "cpu":
        raise SettingError("the image is on the GPU but device is 'cpu': copy it to the host, or use 'auto'")
    if is_on_gpu or device == "cuda":
        require_cuda()
        return "cuda"
    return "cpu"
