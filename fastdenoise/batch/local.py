"""Running jobs one after another in this process."""

from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from fastdenoise.batch.job import Job, JobConfig, JobOutcome
from fastdenoise.batch.runner import ProgressCallback, start_job

_MAX_PENDING_JOBS = 4


class JobObserver(Protocol):
    """Receives the progress and outcomes of jobs, from any thread."""

    def start_progress(self, label: str, unit: str) -> ProgressCallback:
        """Begin a task named `label`, and return the callback that takes its progress in `unit`."""

    def report_outcome(self, outcome: JobOutcome) -> None:
        """Take the `outcome` of a job that has ended."""


def run_locally(jobs: Sequence[Job], config: JobConfig, observer: JobObserver) -> None:
    """Run jobs in order. While one result is flushed to disk, the next is denoised.

    Parameters
    ----------
    jobs : sequence of Job
        The jobs.
    config : JobConfig
        Their settings.
    observer : JobObserver
        Receives the outcomes, in order.
    """
    pending: deque[Future[None]] = deque()

    def finish_and_report(finish_job: Callable[[], JobOutcome]) -> None:
        observer.report_outcome(finish_job())

    with ThreadPoolExecutor(1, thread_name_prefix="fastdenoise-publish") as executor:
        for job_number, job in enumerate(jobs, 1):
            name = job.input_path.name
            label = name if len(jobs) == 1 else f"{job_number}/{len(jobs)} {name}"
            # A report is CPU work, so it does not overlap the next job: only one core may be allowed.
            max_pending_count = 0 if config.write_report or job_number == len(jobs) else _MAX_PENDING_JOBS
            try:
                finish_job = start_job(job, config, observer.start_progress(label, "planes"))
                pending.append(executor.submit(finish_and_report, finish_job))
                while len(pending) > max_pending_count:
                    pending.popleft().result()
            except KeyboardInterrupt as interrupt:
                interrupt.add_note(str(job.input_path))  # the last note, after any advice
                raise
