"""Benchmark fastdenoise against its peers, and print Markdown tables. With no PARTS, all but `tables` run."""

import importlib
import platform
from pathlib import Path

import click
import numpy  # noqa: F401, loads the BLAS that is reported
from threadpoolctl import threadpool_info

from benchmarks.data import DATA_DIRECTORY
from fastdenoise.runtime.threads import count_available_threads

PARTS_WITH_DATA = ("quality", "speed", "volumes", "stacks", "papers", "sets", "tables")
PARTS = ("kernels", "network", "spots", "measurements", "jobs", "gpu", "sweep", *PARTS_WITH_DATA)


def describe_machine() -> str:
    """Return the CPU model, thread count, BLAS kernel and Python version, in one line."""
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1] for line in info.read_text().splitlines() if "model name" in line]
        if info.exists()
        else []
    )
    blas = ", ".join(
        pool.get("architecture", "?") for pool in threadpool_info() if pool["user_api"] == "blas"
    )
    cpu = names[0].strip() if names else platform.processor()
    return (
        f"{cpu}; {count_available_threads()} threads; BLAS kernel {blas}; Python {platform.python_version()}"
    )


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--quick", is_flag=True, help="Fewer and smaller inputs, for daily work.")
def main(parts: tuple[str, ...], quick: bool) -> None:
    print(describe_machine())
    for part in parts or PARTS[:-1]:
        print(f"\n## {part}")
        if part in PARTS_WITH_DATA and not DATA_DIRECTORY.is_dir():
            print("Skipped: point FASTDENOISE_DATA at the benchmark images.")
        else:
            importlib.import_module(f"benchmarks.{part}").run_benchmark(quick)


if __name__ == "__main__":
    main()
