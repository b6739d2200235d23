"""Turning command-line inputs into jobs whose outputs replace no input."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fastdenoise.batch.discovery import (
    DiscoveredInputs,
    InputDataset,
    discover_inputs,
    expand_home,
    is_plain_directory,
    sort_sequence,
)
from fastdenoise.batch.job import Job, JobConfig, JobOutcome, make_failure
from fastdenoise.exceptions import DataError, SettingError
from fastdenoise.io import registry
from fastdenoise.io.atomic import get_work_path
from fastdenoise.io.guard import OutputGuard


@dataclass
class JobPlan:
    """The jobs of a command, the inputs that have already failed, and the paths that are not inputs."""

    jobs: list[Job]
    failures: list[JobOutcome]
    skipped_paths: list[Path]


def plan_jobs(
    names: Sequence[str],
    output: str | None,
    config: JobConfig,
    *,
    recursive: bool = False,
    sequence: bool = False,
    include_patterns: Sequence[str] = (),
) -> JobPlan:
    """Plan the jobs of a command. The plan does not depend on which results exist.

    Parameters
    ----------
    names : sequence of str
        Files, directories and glob patterns.
    output : str or None
        A file or a directory. None plans a dry run, whose outputs are names that must not be written.
    config : JobConfig
        Gives the model that is read, and whether reports are written.
    recursive : bool
        Whether to descend into subdirectories.
    sequence : bool
        Whether all datasets form one job.
    include_patterns : sequence of str
        As for `discover_inputs`.

    Raises
    ------
    SettingError
        If `output` cannot take the results.
    """
    output = output and expand_home(output)
    output_path = None if output is None else Path(output)
    is_directory = output is None or _is_output_directory(output)
    inputs = discover_inputs(names, recursive, output_path, include_patterns)
    datasets = sort_sequence(inputs.datasets) if sequence else inputs.datasets
    if output_path is None or is_directory:
        output_paths = _name_outputs(datasets, output_path or Path(), config.dtype)
    elif sequence or len(datasets) + len(inputs.failures) <= 1:
        output_paths = [output_path][: len(datasets)]
    else:
        raise SettingError(
            f"several inputs cannot all go to {output}: name a directory, or pass --sequence to join them"
        )
    if not sequence:
        jobs = [
            Job((dataset.paths,), (path,), is_directory)
            for dataset, path in zip(datasets, output_paths, strict=True)
        ]
    elif datasets and not inputs.failures:
        jobs = [Job(tuple(dataset.paths for dataset in datasets), tuple(output_paths), is_directory)]
    else:
        jobs = []
    if output is not None:
        jobs = _reject_conflicts(jobs, inputs, config)
    return JobPlan(jobs, inputs.failures, inputs.skipped_paths)


def _is_output_directory(output: str) -> bool:
    path = Path(output)
    if is_plain_directory(path):
        return True
    if registry.find_writer(path) and (
        registry.is_directory_store(path) or not output.endswith(("/", os.sep))
    ):
        return False
    if path.exists() or registry.is_unwritable_image(path):
        suffixes = ", ".join(writer.suffixes[0] for writer in registry.WRITERS)
        raise SettingError(
            f"the output {output} must be a directory, or a file whose name ends in {suffixes}"
        )
    return True


def _name_outputs(datasets: list[InputDataset], directory: Path, dtype: str) -> list[Path]:
    """Keep each input's name if its format can be written. Otherwise change the suffix, or append one."""
    paths = [directory / dataset.subdirectory / dataset.paths[0].name for dataset in datasets]
    renamed_paths = [
        path
        if (writer := registry.find_writer(path)) and (writer.holds_float or dtype != "float32")
        else path.with_suffix(registry.get_converted_suffix(path))
        for path in paths
    ]
    use_counts = Counter(renamed_paths)
    return [
        renamed
        if renamed == path or use_counts[renamed] == 1
        else path.with_name(path.name + registry.get_converted_suffix(path))
        for path, renamed in zip(paths, renamed_paths, strict=True)
    ]


def _reject_conflicts(jobs: list[Job], inputs: DiscoveredInputs, config: JobConfig) -> list[Job]:
    """Return the jobs that write no path that is read or already claimed. Record the others as failures."""
    guard = OutputGuard([*inputs.input_paths, *filter(None, [config.model_path])])
    accepted_jobs = []
    for job in jobs:
        try:
            for dataset_paths, output_path in zip(job.inputs, job.output_paths, strict=False):
                writer = registry.get_writer(output_path)
                for path in (*writer.list_paths(output_path), *writer.list_work_paths(output_path)):
                    guard.claim_path(path, dataset_paths[0])
            if config.write_report:
                for path in (job.report_path, get_work_path(job.report_path)):
                    guard.claim_path(path, job.input_path)
            accepted_jobs.append(job)
        except DataError as error:
            inputs.failures.append(make_failure(job.input_path, error))
    return accepted_jobs
