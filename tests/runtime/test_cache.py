"""The compile cache with concurrent processes, corrupt files and no home directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fastdenoise as fd
from tests.runtime.processes import read_output, start_program

KERNEL_SOURCE = """
import numpy as np
from fastdenoise.runtime.jit import compile_kernel
@compile_kernel
def add_pair(values):
    return values[0] + values[1]
print(*(add_pair(np.full(2, 3, dtype)) for dtype in ORDER), len(add_pair.stats.cache_hits))
"""


def test_eight_processes_share_an_empty_cache(tmp_path):
    """Half of them compile the two signatures in the other order."""
    program = "import os\nORDER = os.environ['ORDER']\n" + KERNEL_SOURCE
    cache = {"FASTDENOISE_CACHE": str(tmp_path / "cache")}
    (tmp_path / "program.py").write_text(program)
    jobs = [
        subprocess.Popen(
            [sys.executable, "program.py"],
            cwd=tmp_path,
            env=os.environ | cache | {"ORDER": order},
            stdout=subprocess.PIPE,
            text=True,
        )
        for order in ["id", "di"] * 4
    ]
    assert [read_output(job)[:2] for job in jobs] == [["6", "6.0"], ["6.0", "6"]] * 4
    first, _ = (tmp_path / "cache").rglob("add_pair-*")
    first.write_bytes(b"\x80\x05damaged")
    assert read_output(start_program(tmp_path, program, ORDER="id", **cache)) == ["6", "6.0", "1"]


def test_no_cache_is_written_without_home_directory(tmp_path):
    shutil.copytree(
        Path(fd.__file__).parent, tmp_path / "fastdenoise", ignore=shutil.ignore_patterns("__py*")
    )
    before = {*tmp_path.rglob("*"), tmp_path / "program.py"}
    program = "import pwd\npwd.getpwuid = {}.__getitem__\nORDER = 'd'\n" + KERNEL_SOURCE
    unset = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "FASTDENOISE_CACHE", "NUMBA_CACHE_DIR"])
    assert read_output(start_program(tmp_path, program, PYTHONDONTWRITEBYTECODE="1", **unset)) == ["6.0", "0"]
    assert set(tmp_path.rglob("*")) == before
