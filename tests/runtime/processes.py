"""Runs test programs in new Python processes."""

import os
import subprocess
import sys


def start_program(directory, program, **environment):
    (directory / "program.py").write_text(program)
    return subprocess.Popen(
        [sys.executable, "program.py"],
        cwd=directory,
        env={name: value for name, value in (os.environ | environment).items() if value is not None},
        stdout=subprocess.PIPE,
        text=True,
    )


def read_output(process):
    with process:
        try:
            stdout = process.communicate(timeout=300)[0]
        finally:
            process.kill()
    assert process.returncode == 0
    return stdout.split()
