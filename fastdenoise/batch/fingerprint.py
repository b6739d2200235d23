"""The hash of a job's inputs and settings, by which a rerun recognises its own results and checkpoints."""

import functools
import hashlib
from pathlib import Path

from fastdenoise.batch.job import FitOptions, Job, JobConfig
from fastdenoise.config import create_config
from fastdenoise.io.atomic import list_files
from fastdenoise.io.guard import hash_file_samples, read_regular_file
from fastdenoise.version import VERSION


def compute_fingerprint(job: Job, config: JobConfig) -> str:
    """Hash everything that can change a job's result. No directory name is included.

    Parameters
    ----------
    job : Job
        Its inputs are sampled, not read whole.
    config : JobConfig
        Settings that only choose where the work runs are ignored.

    Returns
    -------
    str
        32 hexadecimal digits.
    """
    model_path, options = config.model_path, config.read_options
    fields = (
        VERSION,
        [_summarise_input(path) for paths in job.inputs for path in paths],
        list(resolve_result_options(config.fit_options).items()),
        model_path and _hash_file(model_path, get_file_state(model_path)),
        options.axes,
        config.dtype,
        len(job.output_paths),
        *(
            [options.series_indices, options.dataset_path]
            if options.series_indices or options.dataset_path
            else []
        ),
    )
    return hashlib.sha256(ascii(fields).encode()).hexdigest()[:32]


def resolve_result_options(fit_options: FitOptions) -> dict[str, object]:
    """Return those of `fit_options` that affect the result, with defaults. The keys are part of the hash."""
    options = create_config(**fit_options)
    return {
        "method": options.method,
        "effort": options.effort,
        "noise": options.noise,
        "strength": options.strength,
        "neighbours": options.neighbours,
        "along": options.along,
        "seed": options.seed,
    }


def get_file_state(path: Path) -> tuple[int, int]:
    """Return the size of `path` and its modification time in nanoseconds."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@functools.lru_cache(maxsize=1)
def _hash_file(path: Path, file_state: tuple[int, int]) -> str:
    return hashlib.sha256(read_regular_file(path)).hexdigest()


def _summarise_input(path: Path) -> tuple[object, ...]:
    """Include sampled bytes of a file, since files from one archive may share name, size and time."""
    if path.is_dir():
        return path.name, [get_file_state(member) for member in list_files(path)]
    return path.name, *get_file_state(path), hash_file_samples(path)
