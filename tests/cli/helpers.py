"""Helpers for running the commands in tests."""

import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from fastdenoise_cli import main

COMMAND = [sys.executable, "-m", "fastdenoise_cli"]
FAST = ("--effort", "fast")
SCENE = 500 + 200 * np.sin(np.arange(64) / 6) * np.cos(np.arange(48) / 5)[:, None]


def make_noisy_stack(*stack, sigma=30, seed=0):
    return np.random.default_rng(seed).normal(SCENE, sigma, (*stack, *SCENE.shape)).round().astype(np.uint16)


def invoke_command(*arguments, status=0):
    result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def run_command(*arguments, status=0):
    result = invoke_command(*arguments, status=status)
    assert result.stdout == ""
    return result.stderr


def list_files(directory="."):
    return sorted(str(path.relative_to(directory)) for path in Path(directory).rglob("*") if path.is_file())


def read_files(directory):
    return {name: Path(directory, name).read_bytes() for name in list_files(directory)}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value
