import signal
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import signal, sys, time
from fastdenoise_cli import main

signal.signal(signal.SIGINT, signal.{})

class Finalised:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))

@main.command()
def work():
    {}

main(["work"])
"""


def run_program(signal_number, body, inherited_handler="default_int_handler"):
    Path("program.py").write_text(PROGRAM.format(inherited_handler, body))
    command = [sys.executable, "-m", "program", str(int(signal_number))]
    process = subprocess.run(command, capture_output=True, text=True, check=False)
    return process.returncode, process.stderr


@pytest.mark.parametrize(
    ("signal_number", "word"), [(signal.SIGINT, "interrupted"), (signal.SIGTERM, "terminated")]
)
@pytest.mark.parametrize("statement", ["exec('signal.raise_signal(int(sys.argv[1]))')", "Finalised()"])
def test_signal_interrupts_exec_and_finalisers(signal_number, word, statement):
    assert run_program(signal_number, f"{statement}; [time.sleep(0.01) for _ in range(3000)]") == (
        128 + signal_number,
        f"Error: {word}\n",
    )


def test_background_job_ignores_sigint():
    assert run_program(signal.SIGINT, "signal.raise_signal(signal.SIGINT)", "SIG_IGN") == (0, "")
