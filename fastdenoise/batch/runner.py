"""Running one job: open, fit, and stream the planes into the outputs, from any checkpoint."""

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import cast

import numpy as np

from fastdenoise.api import fit, load_model
from fastdenoise.batch import notes
from fastdenoise.batch.checkpoint import Checkpoint
from fastdenoise.batch.fingerprint import compute_fingerprint, get_file_state
from fastdenoise.batch.job import DeviceOptions, Job, JobConfig, JobOutcome, make_failure
from fastdenoise.batch.output_dtype import cast_results, select_output_dtype
from fastdenoise.batch.outputs import OutputSet, adapt_output_dtype
from fastdenoise.batch.recording import Recording
from fastdenoise.batch.report_file import check_report_replaceable
from fastdenoise.batch.write_behind import PlaneBatch, write_in_batches
from fastdenoise.exceptions import DataError
from fastdenoise.io.atomic import check_writable
from fastdenoise.io.registry import get_writer
from fastdenoise.io.run_record import ModelRecord, RunRecord
from fastdenoise.io.source import SeriesSource
from fastdenoise.io.writer import PublishError
from fastdenoise.model import Model
from fastdenoise.runtime.threads import limit_threads

ProgressCallback = Callable[[int, int], None]  # takes the completed count and the total
# A rerun may succeed after these. Write failures are DataErrors, after which the disk space is freed.
_TRANSIENT_ERRORS = (KeyboardInterrupt, SystemExit, OSError, MemoryError)


def run_job(job: Job, config: JobConfig, report_progress: ProgressCallback = lambda *_: None) -> JobOutcome:
    """Run a job to its end. The parameters are those of `start_job`."""
    return start_job(job, config, report_progress)()


def start_job(job: Job, config: JobConfig, report_progress: ProgressCallback) -> Callable[[], JobOutcome]:
    """Run a job up to its last step. An error becomes the outcome, so that other jobs can continue.

    Parameters
    ----------
    job : Job
        The inputs and outputs.
    config : JobConfig
        The settings.
    report_progress : callable
        Called with the number of completed planes, and the total.

    Returns
    -------
    callable
        Publishes the outputs, which mostly waits for the disk, and returns the outcome. Any thread may
        call it.
    """
    start_time = time.monotonic()
    try:
        with limit_threads(config.thread_count):
            fingerprint = compute_fingerprint(job, config)
            pending_paths = _find_pending_outputs(job, config, fingerprint)
            execution = _JobExecution(job, config, fingerprint, pending_paths) if pending_paths else None
            if execution:
                execution.denoise_recording(report_progress)
            else:
                Checkpoint(job, config, fingerprint).remove_stale_files()
    except Exception as error:
        return functools.partial(make_failure, job.input_path, error)

    def finish_job() -> JobOutcome:
        try:
            if execution:
                execution.publish_outputs()
            all_notes = (
                *(execution.notes if execution else ()),
                *_update_report(job, config, bool(execution)),
            )
        except Exception as error:
            return make_failure(job.input_path, error)
        elapsed_seconds = time.monotonic() - start_time
        return JobOutcome(
            job.input_path, job.output_paths, None, all_notes, elapsed_seconds, is_skipped=not execution
        )

    return finish_job


def load_cached_model(path: Path, device_options: DeviceOptions) -> Model:
    """Load the model at `path` with `device_options`, once for each process unless the file changes."""
    return _load_model_version(path, get_file_state(path), **device_options)


@functools.lru_cache(maxsize=1)
def _load_model_version(
    path: Path, file_state: tuple[int, int], device: str = "auto", backend: str = "auto"
) -> Model:
    return load_model(path, device=device, backend=backend)


def _find_pending_outputs(job: Job, config: JobConfig, fingerprint: str) -> list[Path]:
    """Return the outputs that are still to be written. Raise DataError if one may not be replaced."""
    pending_paths = [
        path
        for path in job.output_paths
        if config.overwrite or get_writer(path).read_marker(path) != fingerprint
    ]
    for path in pending_paths:
        if not config.overwrite and (record := get_writer(path).read_record(path)):
            is_same_run = record.fingerprint == fingerprint
            cause = "was truncated or edited" if is_same_run else "is of another input or other settings"
            raise DataError(f"{path} exists and {cause}: pass --overwrite to replace it")
        job.check_output(path, config.overwrite)
    if config.write_report:
        check_report_replaceable(job.report_path)
    return pending_paths


def _update_report(job: Job, config: JobConfig, is_result_new: bool) -> list[str]:
    """Write the report if it is requested and not up to date, and return a note with its verdict."""
    path = job.report_path
    if not config.write_report:
        return []
    # An older report belongs to a result that a run without --report has replaced.
    if not is_result_new and path.exists() and path.stat().st_mtime >= job.output_paths[0].stat().st_mtime:
        return []
    with limit_threads(config.thread_count):
        return [f"report: {path} ({config.write_report(job, config.read_options)})"]


def _fit_source(source: SeriesSource, config: JobConfig) -> Model:
    model = fit(source, axes=source.axes, **config.fit_options)
    source.series.storage.release_resources()  # a file may have hundreds of series
    return model


class _JobExecution:
    """The state of a running job. The constructor opens the inputs, and writes nothing."""

    def __init__(self, job: Job, config: JobConfig, fingerprint: str, pending_paths: list[Path]) -> None:
        self._job, self._config, self._fingerprint, self._pending_paths = (
            job,
            config,
            fingerprint,
            pending_paths,
        )
        self._recording = Recording(job.inputs, config.read_options)
        for path, dataset in zip(
            job.output_paths, self._recording.get_output_datasets(len(job.output_paths)), strict=True
        ):
            get_writer(path).check_dataset(dataset)
        for (
            series
        ) in self._recording.joined.images:  # a dtype that the format lacks is refused before the fit
            dtype = np.dtype(np.float32) if config.dtype == "float32" else series.dtype
            adapt_output_dtype(job.output_paths, dtype, series, config.dtype)
        for directory in {path.parent for path in pending_paths}:
            check_writable(directory)
        self._sources = [SeriesSource(series) for series in self._recording.joined.images]
        self._plane_count = sum(source.plane_count for source in self._sources)
        self._checkpoint = Checkpoint(job, config, fingerprint)
        self.notes: list[str] = []

    def denoise_recording(self, report_progress: ProgressCallback) -> None:
        report_progress(0, self._plane_count)
        job, config, checkpoint = self._job, self._config, self._checkpoint
        checkpoint.load()
        models = self._prepare_models()
        checkpoint.dtypes = checkpoint.dtypes or [
            adapt_output_dtype(
                job.output_paths,
                select_output_dtype(config.dtype, source, model.noises, model.uses_neighbours),
                source.series,
                config.dtype,
            )
            for source, model in zip(self._sources, models, strict=True)
        ]
        record = RunRecord(self._fingerprint, tuple(cast(ModelRecord, model.record()) for model in models))
        outputs = OutputSet(self._recording, job.output_paths, self._pending_paths, checkpoint.dtypes, record)
        self._outputs = outputs
        with self._clean_up_on_error():
            if checkpoint.is_saved and outputs.resume(checkpoint.writer_states):
                self.notes.append(f"resumed from plane {checkpoint.written_count} of {self._plane_count}")
            else:
                checkpoint.clear()
                checkpoint.written_count = 0
                outputs.start()
            checkpoint.start_timer()
            self._stream_planes(models, report_progress)
            if compute_fingerprint(job, config) != self._fingerprint:
                raise DataError("changed while it was being read: wait until it is complete")
            if checkpoint.is_saved:  # finalising may take long, if it compresses
                checkpoint.save(outputs)
            outputs.finalise()
        self.notes += notes.describe_sequence(job, self._sources[0])
        self.notes += notes.describe_noiseless_channels(models, config.read_options.series_indices)
        self.notes += notes.describe_dtype_change(config, self._sources, checkpoint.dtypes)
        self.notes += notes.describe_unprocessed_content(self._sources, outputs.summarise_outputs())

    def publish_outputs(self) -> None:
        with self._clean_up_on_error():
            self._outputs.publish(functools.partial(self._job.check_output, overwrite=self._config.overwrite))
        self._checkpoint.discard()

    def _prepare_models(self) -> list[Model]:
        """Return a model for each source: the given one, those of the checkpoint, or new fits."""
        checkpoint, config = self._checkpoint, self._config
        if not config.model_path:
            checkpoint.models = checkpoint.models or [_fit_source(source, config) for source in self._sources]
            return checkpoint.models
        model = load_cached_model(config.model_path, config.device_options)
        for source in self._sources:  # this rejects data that the model does not suit, before any write
            model.stream(source, axes=source.axes, check=True).close()
        return [model] * len(self._sources)

    def _stream_planes(self, models: list[Model], report_progress: ProgressCallback) -> None:
        completed_count, first_index = self._checkpoint.written_count, 0
        report_progress(completed_count, self._plane_count)
        for image_index, (source, model) in enumerate(zip(self._sources, models, strict=True)):
            start = max(completed_count - first_index, 0)
            # A model that has run caches megabytes of transformed weights, and a file may have thousands.
            is_one_of_many = len(models) > 1 and not self._config.model_path
            working_model = copy.copy(model) if is_one_of_many else model
            planes = working_model.stream(source, axes=source.axes, start=start, check=False)
            batch_sizes = write_in_batches(functools.partial(self._write_batch, image_index), planes)
            with contextlib.closing(planes), contextlib.closing(batch_sizes):
                for batch_size in batch_sizes:
                    completed_count += batch_size
                    report_progress(completed_count, self._plane_count)
            source.series.storage.release_resources()
            first_index += source.plane_count

    def _write_batch(self, image_index: int, batch: PlaneBatch) -> None:
        source, checkpoint = self._sources[image_index], self._checkpoint
        results = cast_results(source, [result for _, result in batch], checkpoint.dtypes[image_index])
        for (index, _), result in zip(batch, results, strict=True):
            plane_index = source.get_plane_index(index)
            self._outputs.write_plane(image_index, plane_index, source.restore_plane(plane_index, result))
        checkpoint.written_count += len(batch)
        if checkpoint.is_due and checkpoint.written_count < self._plane_count:
            checkpoint.save(self._outputs)

    @contextlib.contextmanager
    def _clean_up_on_error(self) -> Iterator[None]:
        """Keep a finished result, or a checkpoint from which a rerun may succeed. Remove anything else."""
        checkpoint = self._checkpoint
        try:
            yield
        except PublishError as error:
            with contextlib.suppress(DataError):  # the result is worth keeping without a checkpoint too
                checkpoint.save(self._outputs)
            location = f", with its checkpoint {checkpoint.directory}" if checkpoint.is_saved else ""
            raise PublishError(f"{error}{location}: rename it, or run the same command again") from error
        except BaseException as error:
            if checkpoint.is_saved and isinstance(error, _TRANSIENT_ERRORS):
                with contextlib.suppress(DataError):
                    checkpoint.save(self._outputs)
                self._outputs.suspend()
                if isinstance(error, KeyboardInterrupt):
                    error.add_note("run the same command again to resume")
            else:
                checkpoint.discard()
                self._outputs.discard()
            raise
