"""The options that several commands take, and their conversion to a JobConfig."""

import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, cast

import click

from .program import QUIET_KEY

if TYPE_CHECKING:
    from fastdenoise.batch.job import FitOptions, Job, JobConfig
    from fastdenoise.io.read_options import ReadOptions
    from fastdenoise.methods.config import MethodConfig

_Command = Callable[..., None]
_Decorator = Callable[[_Command], _Command]
_OPTIONS_ALLOWED_WITH_MODEL = ("device", "backend")


class CommandOptions(TypedDict, total=False):
    """The values of the options that make up a JobConfig. None means that one was not given."""

    axes: str | None
    series: tuple[int, ...]
    dataset: str | None
    method: str | None
    effort: str | None
    method_settings: tuple[str, ...]
    noise: float | None
    strength: float | None
    neighbours: int | str | None
    along: str | None
    seed: int | None
    device: str | None
    backend: str | None
    threads: int | None
    model: Path | None
    dtype: str
    overwrite: bool
    report: bool


def _combine_decorators(*decorators: _Decorator) -> _Decorator:
    def decorate_command(command: _Command) -> _Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def _parse_neighbours(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> int | str | None:
    return value if value in (None, "auto") else click.IntRange(min=0)(value, parameter, context)


def _parse_series(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> tuple[int, ...]:
    texts = (text for value in values for text in value.split(","))
    return tuple(sorted({click.IntRange(min=0)(text, parameter, context) for text in texts}))


def _store_quiet(context: click.Context, parameter: click.Parameter, value: bool) -> bool:
    context.meta[QUIET_KEY] = value
    return value


input_options = _combine_decorators(
    click.argument("inputs", nargs=-1, required=True, metavar="IN..."),
    click.option("--recursive", "-r", is_flag=True, help="Take the files of subdirectories too."),
    click.option("--sequence", is_flag=True, help="Treat the files, in natural order, as one recording."),
    click.option("--axes", metavar="AXES", help="Name the axes (TYX) or split pages (T,Z=5,C=2,Y,X)."),
    click.option(
        "--series",
        multiple=True,
        callback=_parse_series,
        metavar="N,...",
        help="Select scenes, positions or series, from 0.",
    ),
    click.option("--dataset", metavar="PATH", help="Select one array of an HDF5 file."),
    click.option(
        "--include",
        multiple=True,
        metavar="PATTERN",
        help="Take matching PNG, JPEG, NPY and HDF5 files from directories too.",
    ),
)

# They default to None, so that the library's defaults are the only ones and --model can tell what was given.
fit_options = _combine_decorators(
    click.option("--method", type=click.Choice(["adaptive", "hpd", "cluster"]), help="Default: adaptive."),
    click.option("--effort", type=click.Choice(["fast", "balanced", "best"]), help="Default: balanced."),
    click.option(
        "--set", "method_settings", multiple=True, metavar="NAME=VALUE", help="A setting of the method."
    ),
    click.option("--noise", type=float, metavar="SIGMA", help="Gaussian noise level. Default: measured."),
    click.option("--strength", type=float, help="Multiplies the noise level: lower keeps more grain."),
    click.option(
        "--neighbours", callback=_parse_neighbours, metavar="N|auto", help="Planes used on each side."
    ),
    click.option("--along", metavar="AXIS", help="The only neighbour axis. Default: T and Z."),
    click.option("--seed", type=int, help="Default: 0."),
    click.option("--device", type=click.Choice(["auto", "cpu", "cuda"])),
    click.option("--backend", type=click.Choice(["auto", "numpy", "torch"])),
    click.option("--threads", type=click.IntRange(min=1), help="Default: all that this job may use."),
)

dtype_option = click.option(
    "--dtype",
    type=click.Choice(["auto", "same", "float32"]),
    default="auto",
    help="auto keeps the input's dtype, unless rounding would undo the gain.",
)

output_options = _combine_decorators(
    click.option("--overwrite", is_flag=True, help="Replace an existing result."),
    click.option("--quiet", "-q", is_flag=True, callback=_store_quiet, help="Print errors only."),
)


def build_job_config(**values: Unpack[CommandOptions]) -> "JobConfig":
    """Validate the options without reading data, so that a usage error precedes the first file.

    Parameters
    ----------
    **values
        The options that the command has. See `CommandOptions`.
    """
    from fastdenoise.batch.discovery import expand_home
    from fastdenoise.batch.job import JobConfig
    from fastdenoise.config import create_config
    from fastdenoise.io.arrangement import parse_axes
    from fastdenoise.io.read_options import ReadOptions

    axes, model_path, thread_count = values.pop("axes"), values.pop("model", None), values.pop("threads")
    model_path = model_path and Path(expand_home(str(model_path)))
    read_options = ReadOptions(axes, values.pop("series"), values.pop("dataset"))
    dtype, overwrite = values.pop("dtype", "auto"), values.pop("overwrite", False)
    has_report, method_settings = values.pop("report", False), values.pop("method_settings")
    options = cast("FitOptions", {name: value for name, value in values.items() if value is not None})
    conflicts = [name for name in options if name not in _OPTIONS_ALLOWED_WITH_MODEL] + ["set"] * bool(
        method_settings
    )
    if model_path and conflicts:
        raise click.UsageError(f"--{conflicts[0]} cannot be combined with --model: pass it to `fit`")
    if axes is not None:
        parse_axes(axes)
    if "along" in options:
        options["along"] = options["along"].upper()
    if method_settings:
        options["method"] = _parse_method_settings(values["method"] or "adaptive", method_settings)
    create_config(threads=thread_count, **options)
    write_report = _import_report_writer() if has_report else None
    return JobConfig(options, model_path, read_options, dtype, thread_count, overwrite, write_report)


def _parse_method_settings(method_name: str, assignments: tuple[str, ...]) -> "MethodConfig":
    from fastdenoise.methods.registry import parse_method_config

    if malformed := [assignment for assignment in assignments if "=" not in assignment]:
        raise click.UsageError(f"--set takes NAME=VALUE, not {malformed[0]!r}")
    pairs = (assignment.split("=", 1) for assignment in assignments)
    return parse_method_config(method_name, {name.strip(): value for name, value in pairs})


def _import_report_writer() -> "Callable[[Job, ReadOptions], str]":
    from fastdenoise.extras import format_install_hint

    if not importlib.util.find_spec("matplotlib"):
        raise click.UsageError(f"--report needs Matplotlib: {format_install_hint('plot')}")
    from fastdenoise.diagnostics.report import write_report

    return write_report
