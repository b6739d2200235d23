"""fastdenoise fit"""

from pathlib import Path
from typing import Unpack

import click

from .options import (
    CommandOptions,
    build_job_config,
    fit_options,
    input_options,
    output_options,
)
from .program import EXIT_FAILURE
from .terminal import expand_exponents, print_message


@click.command("fit", short_help="Fit a model once, to reuse with --model.")
@click.option(
    "--output", "-o", required=True, type=click.Path(path_type=Path), metavar="MODEL", help="A .npz file."
)
@input_options
@fit_options
@output_options
def run_fit_command(
    inputs: tuple[str, ...],
    output: Path,
    recursive: bool,
    sequence: bool,
    include: tuple[str, ...],
    quiet: bool,
    **options: Unpack[CommandOptions],
) -> None:
    """Fit one model to IN (files, directories or patterns), for `denoise --model`."""
    from fastdenoise.batch.discovery import expand_home
    from fastdenoise.batch.fitting import fit_and_save
    from fastdenoise.batch.planning import plan_jobs

    config = build_job_config(**options)
    plan = plan_jobs(inputs, None, config, recursive=recursive, sequence=sequence, include_patterns=include)
    for failure in plan.failures:
        print_message(f"Error: {failure.input_path}: {failure.error}")
    if not plan.jobs and not plan.failures:
        print_message(f"Error: found no microscopy file in {', '.join(inputs)}")
    if plan.failures or not plan.jobs:
        click.get_current_context().exit(EXIT_FAILURE)
    model = fit_and_save(plan.jobs, Path(expand_home(str(output))), config)
    if not quiet:
        for channel_number, noise in enumerate(model.noises, 1):
            label = f"Noise of channel {channel_number}" if len(model.noises) > 1 else "Noise"
            print_message(f"{label}: {expand_exponents(str(noise))}")
        print_message(f"Saved {output}")
