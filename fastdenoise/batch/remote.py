"""Running jobs on the workers of a Dask cluster, which read and write the shared file system themselves."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from typing import TYPE_CHECKING

from fastdenoise.batch.job import Job, JobConfig, JobOutcome, make_failure
from fastdenoise.batch.local import JobObserver
from fastdenoise.batch.runner import run_job
from fastdenoise.exceptions import FastdenoiseError, SettingError, UnavailableError
from fastdenoise.extras import format_install_hint

if TYPE_CHECKING:
    from distributed import Client, Future

_CONNECT_TIMEOUT = 8  # seconds


@contextlib.contextmanager
def connect_to_scheduler(address: str) -> Iterator["Client"]:
    """Yield a client of the running Dask scheduler at `address`. It listens on no port."""
    try:
        from distributed import Client
    except ImportError as error:
        raise UnavailableError(f"--scheduler needs Dask: {format_install_hint('dask')}") from error
    if not address.strip():  # without an address, Dask would start a cluster of its own
        raise SettingError("the scheduler's address is empty: give one such as tcp://HOST:8786")
    try:
        asyncio.run(asyncio.wait_for(_probe_scheduler(address), _CONNECT_TIMEOUT))
        client = Client(address, timeout=_CONNECT_TIMEOUT, set_as_default=False)
    except (ValueError, TypeError) as error:
        raise SettingError(f"{address!r} is not a scheduler's address, such as tcp://HOST:8786") from error
    except OSError as error:
        raise FastdenoiseError(f"no Dask scheduler answered at {address} in {_CONNECT_TIMEOUT} s") from error
    with client:
        yield client


async def _probe_scheduler(address: str) -> None:
    """Complete a handshake. `Client` has no timeout for a port that accepts and never replies."""
    from distributed import Security
    from distributed.comm.core import connect

    connection = await connect(address, _CONNECT_TIMEOUT, **Security().get_connection_args("client"))
    await connection.close()


def run_on_cluster(client: "Client", jobs: Sequence[Job], config: JobConfig, observer: JobObserver) -> None:
    """Run each job as one task. If a worker dies, another resumes its task from the checkpoint.

    Parameters
    ----------
    client : distributed.Client
        From `connect_to_scheduler`.
    jobs : sequence of Job
        The jobs.
    config : JobConfig
        Their settings. The thread count defaults to 1, since a worker runs a task on each of its threads.
    observer : JobObserver
        Receives the outcomes, as the jobs end.
    """
    from distributed import as_completed

    # A worker has its own working directory, so all paths are made absolute.
    worker_config = dataclasses.replace(
        config,
        model_path=config.model_path and config.model_path.absolute(),
        thread_count=config.thread_count or 1,
    )
    futures = client.map(
        run_job, [_make_paths_absolute(job) for job in jobs], config=worker_config, pure=False
    )
    jobs_by_future = dict(zip(futures, jobs, strict=True))
    report_progress = observer.start_progress("cluster", "files")
    report_progress(0, len(jobs))
    for completed_count, future in enumerate(as_completed(futures, loop=client.loop), 1):
        observer.report_outcome(_get_outcome(future, jobs_by_future[future]))
        future.release()  # otherwise Dask would run it again if its worker died
        report_progress(completed_count, len(jobs))


def _make_paths_absolute(job: Job) -> Job:
    inputs = tuple(tuple(path.absolute() for path in paths) for paths in job.inputs)
    return dataclasses.replace(
        job, inputs=inputs, output_paths=tuple(path.absolute() for path in job.output_paths)
    )


def _get_outcome(future: "Future[JobOutcome]", job: Job) -> JobOutcome:
    from distributed import KilledWorker

    try:
        outcome = future.result()
    except KilledWorker:
        return JobOutcome(job.input_path, error="every worker that ran it died: they may need more memory")
    except CancelledError:
        return JobOutcome(
            job.input_path, error="the scheduler disconnected or cancelled it: run the command again"
        )
    except Exception as error:
        return make_failure(job.input_path, error)
    output_paths = job.output_paths if outcome.output_paths else ()
    return dataclasses.replace(outcome, input_path=job.input_path, output_paths=output_paths)
