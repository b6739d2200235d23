"""Partitioning a plan between processes that do not communicate."""

import contextlib
import heapq
from collections.abc import Iterable
from pathlib import Path

from fastdenoise.batch.planning import JobPlan
from fastdenoise.io.atomic import list_files

_JOB_OVERHEAD_BYTES = 1 << 16  # opening and publishing a file takes about as long as denoising this much


def select_shard(plan: JobPlan, shard_index: int, shard_count: int) -> JobPlan:
    """Select one shard of a plan. The partition depends only on the names and sizes of the inputs.

    Unreadable inputs are assigned like the others. Each is therefore reported once, and a file that only one
    process fails to open moves no other file.

    Parameters
    ----------
    plan : JobPlan
        The plan of the whole command.
    shard_index : int
        From 0 to `shard_count` - 1.
    shard_count : int
        The number of shards.
    """
    costs = [
        (_estimate_cost(path for paths in job.inputs for path in paths), job.input_path) for job in plan.jobs
    ]
    costs += [(_estimate_cost([failure.input_path]), failure.input_path) for failure in plan.failures]
    loads, selected_paths = [(0, index) for index in range(min(shard_count, len(costs)))], set()
    for cost, path in sorted(costs, key=lambda pair: (-pair[0], str(pair[1]))):
        load, index = loads[0]
        heapq.heapreplace(loads, (load + cost, index))
        if index == shard_index:
            selected_paths.add(path)
    return JobPlan(
        [job for job in plan.jobs if job.input_path in selected_paths],
        [failure for failure in plan.failures if failure.input_path in selected_paths],
        plan.skipped_paths,
    )


def _estimate_cost(paths: Iterable[Path]) -> int:
    byte_count = _JOB_OVERHEAD_BYTES
    for path in paths:
        with contextlib.suppress(OSError):
            byte_count += sum(member.stat().st_size for member in list_files(path))
    return byte_count
