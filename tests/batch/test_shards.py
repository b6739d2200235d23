from pathlib import Path

import pytest

from fastdenoise.batch.job import Job, JobOutcome
from fastdenoise.batch.planning import JobPlan
from fastdenoise.batch.shards import select_shard


@pytest.fixture
def jobs(tmp_path):
    paths = [tmp_path / f"{index}.tif" for index in range(30)]
    for index, path in enumerate(paths):
        with path.open("wb") as file:
            file.truncate((index % 10) ** 2 * 100_000)
    return [Job(((path,),), (Path("out", path.name),)) for path in paths]


def get_input_paths(plan):
    return {item.input_path for item in (*plan.jobs, *plan.failures)}


@pytest.mark.parametrize("count", [1, 2, 7, 40])
def test_shards_are_a_balanced_partition(jobs, count):
    shards = [select_shard(JobPlan(jobs, [], []), index, count).jobs for index in range(count)]
    assert sorted(job.input_path for shard in shards for job in shard) == sorted(
        job.input_path for job in jobs
    )
    sizes = [sum(job.input_path.stat().st_size for job in shard) for shard in shards]
    assert max(sizes) <= max(1.05 * sum(sizes) / count, 8_100_000)


def test_assignment_is_independent_of_order_and_failures(jobs):
    other = JobPlan(jobs[:8:-1], [JobOutcome(job.input_path, error="unreadable") for job in jobs[:9]], [])
    for index in range(4):
        assert get_input_paths(select_shard(other, index, 4)) == get_input_paths(
            select_shard(JobPlan(jobs, [], []), index, 4)
        )
