"""Jobs, their configuration and their outcomes. All are picklable, to be sent to Dask workers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypedDict

from fastdenoise.exceptions import DataError, FastdenoiseError
from fastdenoise.io import registry
from fastdenoise.io.guard import check_replaceable
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.methods.config import MethodConfig

REPORT_SUFFIX = ".report.png"
DatasetPaths = tuple[Path, ...]  # the files of one dataset; the first names it


class DeviceOptions(TypedDict, total=False):
    """The keywords of `fit` that choose where the work runs."""

    device: str
    backend: str


class FitOptions(DeviceOptions, total=False):
    """The keywords of `fit` that a job passes on. `axes` and `threads` are in JobConfig."""

    method: str | MethodConfig
    effort: str
    noise: float
    strength: float
    neighbours: int | str
    along: str
    seed: int


@dataclass(frozen=True)
class JobConfig:
    """The settings that all jobs of a command share.

    Parameters
    ----------
    fit_options : dict
        The keywords for `fit`. With a model, only `device` and `backend` are used.
    model_path : Path, optional
        A saved model, to use instead of fitting.
    read_options : ReadOptions
        The axes, and the series that are selected.
    dtype : "auto", "same" or "float32"
        The output dtype.
    thread_count : int, optional
        By default, all that the process may use.
    overwrite : bool
        Whether existing results are replaced.
    write_report : callable, optional
        Writes the report of a finished job, given the job and `read_options`, and returns its verdict.
    """

    fit_options: FitOptions = field(default_factory=FitOptions)
    model_path: Path | None = None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    dtype: str = "auto"
    thread_count: int | None = None
    overwrite: bool = False
    write_report: "Callable[[Job, ReadOptions], str] | None" = None

    @property
    def device_options(self) -> DeviceOptions:
        options = self.fit_options
        return {"device": options.get("device", "auto"), "backend": options.get("backend", "auto")}


@dataclass(frozen=True)
class Job:
    """One dataset or one sequence of datasets, and its outputs.

    Parameters
    ----------
    inputs : tuple of tuple of Path
        The files of each dataset.
    output_paths : tuple of Path
        One for each dataset, or one for all of them.
    has_output_directory : bool
        Whether the user named a directory instead of the output files.
    """

    inputs: tuple[DatasetPaths, ...]
    output_paths: tuple[Path, ...]
    has_output_directory: bool = False

    @property
    def input_path(self) -> Path:
        """The first input file, which names the job in messages."""
        return self.inputs[0][0]

    @property
    def report_path(self) -> Path:
        return self.output_paths[0].with_name(f"{self.output_paths[0].name}{REPORT_SUFFIX}")

    def check_output(self, path: Path, overwrite: bool) -> None:
        """Raise DataError unless the output `path` may be written.

        With `overwrite`, a file that the user named is replaced, unless it is a container. Anything else must
        have a run record, and no members that were added since.
        """
        writer = registry.get_writer(path)
        requires_record = self.has_output_directory or writer.is_directory_store or writer.is_container
        check_replaceable(path, overwrite, registry.has_run_record if requires_record else None)
        if path.exists() and writer.has_added_members(path):
            raise DataError(
                f"{path} holds data that was added after fastdenoise wrote it: move or delete it, or choose "
                "another output"
            )


@dataclass(frozen=True)
class JobOutcome:
    """How a job ended."""

    input_path: Path
    output_paths: tuple[Path, ...] = ()
    error: str | None = None  # one line, without the input's name
    notes: tuple[str, ...] = ()  # about the result, for the user
    elapsed_seconds: float = 0.0
    is_skipped: bool = False  # because an earlier run finished it


def make_failure(input_path: Path, error: Exception) -> JobOutcome:
    """Return the outcome of the job for `input_path` that raised `error`."""
    return JobOutcome(input_path, error=describe_error(input_path, error))


def describe_error(input_path: Path, error: Exception) -> str:
    """Return a one-line message for `error`, which omits `input_path` where that is the file at fault."""
    if isinstance(error, OSError) and error.strerror:
        is_other_file = error.filename and str(error.filename) != str(input_path)
        return f"{error.strerror}: {error.filename}" if is_other_file else error.strerror
    if isinstance(error, MemoryError):
        return "there is not enough memory for its planes"
    return str(error) if isinstance(error, FastdenoiseError) else f"{type(error).__name__}: {error}"
