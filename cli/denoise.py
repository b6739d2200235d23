"""fastdenoise denoise"""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import click

from .options import (
    CommandOptions,
    build_job_config,
    dtype_option,
    fit_options,
    input_options,
    output_options,
)
from .program import EXIT_FAILURE
from .progress import ProgressReporter
from .terminal import format_count, print_message

if TYPE_CHECKING:
    from fastdenoise.batch.job import JobOutcome


def _parse_shard(
    context: click.Context, parameter: click.Parameter, value: str | None
) -> tuple[int, int] | None:
    if value is None:
        return None
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", value)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter(f"{value!r} is not I/N with I from 0 to N - 1, such as 0/4")
    return int(match[1]), int(match[2])


@click.command("denoise", short_help="Denoise image files.")
@click.option(
    "--output",
    "-o",
    required=True,
    metavar="OUT",
    help="A directory, or a file: .tif, .ome.tif, .ome.zarr, .mrc, .h5, .npy or .png.",
)
@input_options
@fit_options
@click.option("--model", type=click.Path(path_type=Path), metavar="FILE", help="Use a model from `fit`.")
@dtype_option
@click.option("--report", is_flag=True, help="Write a PNG beside each result, to evaluate it.")
@click.option("--shard", callback=_parse_shard, metavar="I/N", help="Process shard I of N, from 0.")
@click.option("--scheduler", metavar="ADDRESS", help="Distribute the files over a running Dask cluster.")
@output_options
def run_denoise_command(
    inputs: tuple[str, ...],
    output: str,
    recursive: bool,
    sequence: bool,
    include: tuple[str, ...],
    shard: tuple[int, int] | None,
    scheduler: str | None,
    quiet: bool,
    **options: Unpack[CommandOptions],
) -> None:
    """Denoise IN (files, directories or patterns), keeping axes, units and metadata.

    A rerun skips finished results and resumes unfinished ones.
    """
    from fastdenoise.batch.local import run_locally
    from fastdenoise.batch.planning import plan_jobs
    from fastdenoise.batch.runner import load_cached_model
    from fastdenoise.batch.shards import select_shard

    context = click.get_current_context()
    config = build_job_config(**options)
    client = None
    if scheduler is not None:
        from fastdenoise.batch.remote import connect_to_scheduler, run_on_cluster

        client = context.with_resource(connect_to_scheduler(scheduler))
    plan = plan_jobs(inputs, output, config, recursive=recursive, sequence=sequence, include_patterns=include)
    skipped = _describe_skipped_paths(plan.skipped_paths, recursive)
    if not plan.jobs and not plan.failures:
        print_message("; ".join([f"Error: found no microscopy file in {', '.join(inputs)}", *skipped]))
        context.exit(EXIT_FAILURE)
    plan = select_shard(plan, *shard) if shard else plan
    if config.model_path:  # a bad model is reported once. Workers may have a GPU that this machine lacks.
        load_cached_model(config.model_path, {} if client else config.device_options)
    with ProgressReporter(quiet) as reporter:
        for failure in plan.failures:
            reporter.report_outcome(failure)
        if client:
            run_on_cluster(client, plan.jobs, config, reporter)
        else:
            run_locally(plan.jobs, config, reporter)
    if not quiet and (len(reporter.outcomes) > 1 or skipped or shard):
        _print_summary(reporter.outcomes, skipped, has_separate_fits=not (sequence or config.model_path))
    if any(outcome.error for outcome in reporter.outcomes):
        context.exit(EXIT_FAILURE)


def _describe_skipped_paths(paths: list[Path], recursive: bool) -> list[str]:
    from fastdenoise.batch.discovery import is_plain_directory

    directory_count = sum(is_plain_directory(path) and not path.name.startswith(".") for path in paths)
    file_count = len(paths) - directory_count
    descriptions = [f"{file_count} skipped (hidden or other formats; see --include)"] if file_count else []
    if directory_count:
        directories = format_count(directory_count, "subdirectory", "subdirectories")
        descriptions.append(f"{directories} skipped ({'links' if recursive else 'see --recursive'})")
    return descriptions


def _print_summary(outcomes: list["JobOutcome"], skipped: list[str], has_separate_fits: bool) -> None:
    failed_names = [str(outcome.input_path) for outcome in outcomes if outcome.error]
    finished_count = sum(outcome.is_skipped for outcome in outcomes)
    denoised_count = len(outcomes) - len(failed_names) - finished_count
    finished = [f"{finished_count} already done"] if finished_count else []
    print_message(
        ", ".join([f"{denoised_count} denoised", *finished, f"{len(failed_names)} failed", *skipped]) + "."
    )
    if failed_names:
        print_message(f"Failed: {', '.join(failed_names)}")
    if has_separate_fits and denoised_count > 1:
        print_message(
            "Each file was fitted separately. For one fit, pass --sequence (one recording) or --model."
        )
