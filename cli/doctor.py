"""fastdenoise doctor"""

import time

import click

from .terminal import print_message, print_result


@click.command("doctor", short_help="Show versions, threads, cache directory and GPU.")
@click.option(
    "--warm", is_flag=True, help="Compile ahead of time, so that later runs on this CPU model start fast."
)
def run_doctor_command(warm: bool) -> None:
    """Show what fastdenoise finds on this machine."""
    from fastdenoise.diagnostics.doctor import build_warm_up_tasks, describe_environment, is_cache_writable
    from fastdenoise.exceptions import FastdenoiseError

    if warm:
        if not is_cache_writable():
            raise FastdenoiseError("the cache is not writable: set FASTDENOISE_CACHE to a writable directory")
        for name, run_task in build_warm_up_tasks().items():
            start_time = time.monotonic()
            run_task()
            print_message(f"Compiled {name} ({time.monotonic() - start_time:.1f} s)")
    for topic, description in describe_environment().items():
        print_result(f"{topic:12} {description}")
