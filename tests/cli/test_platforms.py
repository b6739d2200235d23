"""The behaviour of Windows, macOS and SLURM, simulated."""

import os
import stat
import sys
from pathlib import Path
from types import SimpleNamespace

import click
import pytest
import tifffile
from fastdenoise_cli import main

from fastdenoise import DataError
from fastdenoise.batch import discovery
from fastdenoise.io import atomic, guard
from fastdenoise.runtime.threads import count_available_threads
from tests.cli.helpers import FAST, list_files, make_noisy_stack, run_command


def simulate_platform(monkeypatch, name):
    for module in (atomic, guard, discovery):
        monkeypatch.setattr(module, "sys", SimpleNamespace(platform=name))


def test_windows_arguments_are_not_expanded_by_click(monkeypatch, capsys):
    for name in ("a[1].tif", "a1.tif"):
        tifffile.imwrite(name, make_noisy_stack())
    monkeypatch.setattr(click.core, "os", SimpleNamespace(**vars(os) | {"name": "nt"}))
    monkeypatch.setattr(sys, "argv", ["fastdenoise", "inspect", "a[1].tif"])
    main(standalone_mode=False)
    assert capsys.readouterr().out.startswith("a[1].tif")


def test_windows_home_directory_is_expanded(monkeypatch, tmp_path):
    simulate_platform(monkeypatch, "win32")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(atomic, "extend_windows_path", str)
    tifffile.imwrite("a.tif", make_noisy_stack())
    run_command("denoise", "~/a.tif", *FAST, "-o", "~/b.tif")
    assert list_files() == ["a.tif", "b.tif"]


def test_files_are_told_apart_without_inodes(monkeypatch):
    Path("in/day").mkdir(parents=True)
    Path("out").mkdir()
    tifffile.imwrite("in/day/a.tif", make_noisy_stack())
    read_status, read_descriptor_status = Path.stat, os.fstat

    def remove_inode(status):
        return os.stat_result((status.st_mode, 0, *status[2:]), {"st_mtime_ns": status.st_mtime_ns})

    monkeypatch.setattr(Path, "stat", lambda path, **options: remove_inode(read_status(path, **options)))
    monkeypatch.setattr(os, "fstat", lambda descriptor: remove_inode(read_descriptor_status(descriptor)))
    for _ in range(2):
        run_command("denoise", "in", "-r", *FAST, "-o", "out/", "--overwrite")
    assert list_files("out") == ["day/a.tif"]
    log = run_command("denoise", "in/day/a.tif", "-o", "in/day/../day/a.tif", "--overwrite", status=1)
    assert "would replace the input" in log


@pytest.mark.parametrize("platform", ["win32", "darwin"])
def test_outputs_that_differ_in_case_conflict(monkeypatch, platform):
    simulate_platform(monkeypatch, platform)
    output_guard = guard.OutputGuard([])
    output_guard.claim_path(Path("Cell.tif"), Path("a/Cell.tif"))
    with pytest.raises(DataError, match="result of both"):
        output_guard.claim_path(Path("cell.tif"), Path("b/cell.tif"))


@pytest.mark.parametrize(
    ("root", "extended_root"), [("C:\\", "\\\\?\\C:\\"), ("\\\\nas\\lab\\", "\\\\?\\UNC\\nas\\lab\\")]
)
def test_long_windows_paths_are_extended(root, extended_root):
    assert atomic.extend_windows_path(root + "a") == root + "a"
    extended = atomic.extend_windows_path(root + "a" * 220)
    assert extended == extended_root + "a" * 220 == atomic.extend_windows_path(extended)


@pytest.mark.skipif(sys.platform != "linux", reason="lists open files through /proc")
@pytest.mark.parametrize("name", ["b.tif", "b.ome.zarr", "b.h5", "b.mrc", "b.npy", "b.png"])
def test_no_open_mapped_or_read_only_file_is_replaced(monkeypatch, tmp_path, name):
    tifffile.imwrite("a.tif", make_noisy_stack())
    replace_path, renamed_paths = Path.replace, []

    def replace_like_windows(source, target):
        links = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
        in_use = Path("/proc/self/maps").read_text() + "\n".join(links)
        assert not [path for path in (source, target) if str(Path(path).absolute()) in in_use]
        assert not Path(target).exists() or Path(target).stat().st_mode & stat.S_IWUSR
        renamed_paths.append(Path(target).name)
        return replace_path(source, target)

    simulate_platform(monkeypatch, "win32")
    monkeypatch.setattr(atomic, "extend_windows_path", str)
    monkeypatch.setattr(Path, "replace", replace_like_windows)
    run_command("denoise", "a.tif", *FAST, "-o", name)
    Path(name).chmod(0o555)
    run_command("denoise", "a.tif", *FAST, "-o", name, "--overwrite")
    assert renamed_paths.count(name) == 2


def test_macos_flushes_the_drive_cache(monkeypatch):
    simulate_platform(monkeypatch, "darwin")
    commands = []
    fcntl = SimpleNamespace(F_FULLFSYNC=51, fcntl=lambda descriptor, command: commands.append(command))
    monkeypatch.setitem(sys.modules, "fcntl", fcntl)
    atomic.write_atomically(Path("a"), b"data")
    assert commands == [51]


def test_slurm_allocation_without_cpus_per_task(monkeypatch):
    monkeypatch.delenv("SLURM_CPUS_PER_TASK", raising=False)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    assert count_available_threads() == 1
