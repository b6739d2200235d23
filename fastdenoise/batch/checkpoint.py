"""Checkpoints, from which an interrupted job resumes."""

import contextlib
import json
import os
import shutil
import time
import uuid
from typing import TypedDict

import numpy as np

from fastdenoise.api import load_model
from fastdenoise.batch.job import Job, JobConfig
from fastdenoise.batch.outputs import OutputSet
from fastdenoise.io.atomic import get_work_path, translate_write_errors, write_atomically
from fastdenoise.io.guard import read_regular_file
from fastdenoise.io.registry import get_writer
from fastdenoise.io.writer import WriterState
from fastdenoise.model import Model

_MIN_INTERVAL, _MAX_INTERVAL = 2.0, 60.0  # seconds between checkpoints
_INTERVAL_PER_SAVE_TIME = 50  # so that saving takes at most 2% of the time, on a slow disk too
_STATE_FILE_NAME = "state.json"
_CORRUPT_STATE_ERRORS = (OSError, ValueError, LookupError, TypeError)


class _StoredState(TypedDict):
    """The keys of the state file."""

    fingerprint: str
    run: str  # the subdirectory with the models
    models: int  # their count
    dtypes: list[str]
    done: int  # the count of planes on disk
    writers: dict[str, WriterState]


class Checkpoint:
    """A hidden directory that records how many planes are on disk in the work files.

    It also holds the fitted models, since a fit on another CPU would differ in its last digits. They are in
    a subdirectory that the state names, so that concurrent runs never load each other's.

    Parameters
    ----------
    job : Job
        The directory is beside its first output.
    config : JobConfig
        Gives the device for the models that are loaded.
    fingerprint : str
        The job's fingerprint. A checkpoint with another is ignored.
    """

    def __init__(self, job: Job, config: JobConfig, fingerprint: str) -> None:
        self._job, self._config, self._fingerprint = job, config, fingerprint
        self.directory = get_work_path(job.output_paths[0], "resume")
        self._model_directory = self.directory / uuid.uuid4().hex[:8]  # short, for Windows' path limit
        self.models: list[Model] = []  # those fitted for this job
        self.dtypes: list[np.dtype] = []
        self.written_count = 0  # planes
        self.writer_states: dict[str, WriterState] = {}
        self.is_saved = False
        self._next_save_time = float("inf")

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_save_time

    def load(self) -> None:
        """Load the saved checkpoint, if it is intact and has this job's fingerprint."""
        with contextlib.suppress(*_CORRUPT_STATE_ERRORS):
            state = self._read_state()
            if state["fingerprint"] == self._fingerprint:
                model_directory = self.directory / state["run"]
                model_paths = (model_directory / f"{index}.npz" for index in range(state["models"]))
                self.models, self.dtypes, self.written_count, self.writer_states = (
                    [load_model(path, **self._config.device_options) for path in model_paths],
                    [np.dtype(name) for name in state["dtypes"]],
                    state["done"],
                    state["writers"],
                )
                self._model_directory, self.is_saved = model_directory, True

    def start_timer(self) -> None:
        """Schedule the first save."""
        self._next_save_time = time.monotonic() + _MIN_INTERVAL

    def save(self, outputs: OutputSet) -> None:
        """Record that `written_count` planes are in `outputs`, and schedule the next save."""
        start_time = time.monotonic()
        with translate_write_errors(self._job.output_paths[0]):
            writer_states = outputs.sync()  # first, since it raises if a later run has taken over
            if not (self.is_saved and self._model_directory.is_dir()):
                self.clear()
                self._model_directory.mkdir(parents=True)
                for index, model in enumerate(self.models):
                    model.save(self._model_directory / f"{index}.npz")
            state: _StoredState = {
                "fingerprint": self._fingerprint,
                "run": self._model_directory.name,
                "models": len(self.models),
                "dtypes": [dtype.str for dtype in self.dtypes],
                "done": self.written_count,
                "writers": writer_states,
            }
            write_atomically(self.directory / _STATE_FILE_NAME, json.dumps(state).encode())
        self.is_saved, end_time = True, time.monotonic()
        interval = (end_time - start_time) * _INTERVAL_PER_SAVE_TIME
        self._next_save_time = end_time + min(max(interval, _MIN_INTERVAL), _MAX_INTERVAL)

    def discard(self) -> None:
        """Remove the directory, unless another run has taken it over."""
        if self._model_directory.is_dir():
            self.clear()

    def clear(self) -> None:
        """Remove the directory, whichever run it belongs to."""
        self.is_saved = False
        if os.path.lexists(self.directory):
            shutil.rmtree(self.directory, ignore_errors=True)

    def remove_stale_files(self) -> None:
        """Clean up after a run that was killed after publishing, but not after one with other settings."""
        with contextlib.suppress(*_CORRUPT_STATE_ERRORS):
            if self._read_state()["fingerprint"] != self._fingerprint:
                return
        with contextlib.suppress(OSError):  # the output directory may have been made read-only since
            for path in self._job.output_paths:
                get_writer(path).remove_work_files(path)
        self.clear()

    def _read_state(self) -> _StoredState:
        state: _StoredState = json.loads(read_regular_file(self.directory / _STATE_FILE_NAME))
        return state
