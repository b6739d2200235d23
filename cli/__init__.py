"""The command line. Commands import the library only when they run, so that --help is fast."""

from .demo import run_demo_command
from .denoise import run_denoise_command
from .doctor import run_doctor_command
from .fit import run_fit_command
from .inspect import run_inspect_command
from .program import main

for command in (
    run_denoise_command,
    run_fit_command,
    run_inspect_command,
    run_demo_command,
    run_doctor_command,
):
    main.add_command(command)

__all__ = ["main"]
