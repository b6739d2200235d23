"""The keywords of `denoise` and `fit`, validated before any data is read."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastdenoise.checks import validate_number
from fastdenoise.exceptions import SettingError
from fastdenoise.methods.config import HPD, Adaptive, MethodConfig
from fastdenoise.methods.registry import resolve_method_config
from fastdenoise.noise.model import NoiseModel

MAX_NEIGHBOURS = 64

type NoiseOption = float | NoiseModel | Sequence[float | NoiseModel] | None


@dataclass(frozen=True)
class DenoiseConfig:
    """The options of `fastdenoise.denoise`, from `create_config`.

    `method` is a settings object, and `noise` is one model for all channels or a list with one for each.
    """

    method: MethodConfig
    axes: str | None
    effort: str
    noise: NoiseModel | list[NoiseModel] | None
    strength: float
    neighbours: int | str
    along: str | None
    seed: int
    device: str
    backend: str
    threads: int | None
    progress: bool

    @property
    def uses_neighbours(self) -> bool:
        """Whether the method and `neighbours` allow a plane's neighbours to be used."""
        return isinstance(self.method, Adaptive) and self.neighbours != 0

    def get_given_noise(self, channel_index: int, channel_count: int) -> NoiseModel | None:
        """Return the user's noise model for a channel, or None if it is to be measured.

        Parameters
        ----------
        channel_index : int
            On the C axis, from 0.
        channel_count : int
            The length of the C axis, or 1.
        """
        if not isinstance(self.noise, list):
            return self.noise
        if len(self.noise) != channel_count:
            raise SettingError(
                f"noise has {len(self.noise)} entries: give one, or {channel_count}, one a channel"
            )
        return self.noise[channel_index]


def _convert_noise(noise: object) -> NoiseModel:
    if isinstance(noise, NoiseModel):
        return noise
    return NoiseModel(read=validate_number("noise, unless it is a NoiseModel,", noise, float, 0, 1e150))


def _validate_choice(name: str, value: object, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SettingError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return value


def create_config(
    method: object = "adaptive",
    *,
    axes: object = None,
    effort: object = "balanced",
    noise: object = None,
    strength: object = 1.0,
    neighbours: object = "auto",
    along: object = None,
    seed: object = 0,
    device: object = "auto",
    backend: object = "auto",
    threads: object = None,
    progress: object = False,
) -> DenoiseConfig:
    """Return the validated options, or raise `SettingError`.

    Parameters
    ----------
    method, axes, effort, noise, strength, neighbours, along, seed, device, backend, threads, progress
        As in `fastdenoise.denoise`.
    """
    if axes is not None and not isinstance(axes, str):
        raise SettingError(f"axes must be letters, such as 'TYX', not {axes!r}")
    if along is not None and not (isinstance(along, str) and len(along) == 1):
        raise SettingError(f"along must be one axis letter, such as 'T', not {along!r}")
    noise_models: NoiseModel | list[NoiseModel] | None = None
    if isinstance(noise, list | tuple) and noise:
        noise_models = [_convert_noise(each) for each in noise]
    elif noise is not None:
        noise_models = _convert_noise(noise)
    is_auto = isinstance(neighbours, str) and neighbours == "auto"
    config = DenoiseConfig(
        method=resolve_method_config(method),
        axes=axes,
        effort=_validate_choice("effort", effort, "fast", "balanced", "best"),
        noise=noise_models,
        strength=validate_number("strength", strength, float, 0, 100),
        neighbours="auto"
        if is_auto
        else validate_number("neighbours, unless it is 'auto',", neighbours, int, 0, MAX_NEIGHBOURS),
        along=along,
        seed=validate_number("seed", seed, int, 0, 2**63 - 1),
        device=_validate_choice("device", device, "auto", "cpu", "cuda"),
        backend=_validate_choice("backend", backend, "auto", "numpy", "torch"),
        threads=None if threads is None else validate_number("threads", threads, int, 1),
        progress=bool(progress),
    )
    if isinstance(config.method, HPD) and (config.noise is not None or config.strength != 1):
        raise SettingError("hpd uses no noise level: leave out noise and strength, or use adaptive")
    return config
