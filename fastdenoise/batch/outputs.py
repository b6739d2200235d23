"""The files that a job writes: one for the whole recording, or one for each dataset of a sequence."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from fastdenoise.batch.recording import Recording
from fastdenoise.io.atomic import translate_write_errors
from fastdenoise.io.registry import get_writer
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageSeries
from fastdenoise.io.writer import OutputSummary, WriterState


def adapt_output_dtype(
    output_paths: Sequence[Path], dtype: np.dtype, series: ImageSeries, choice: str
) -> np.dtype:
    """Return `dtype`, for `series`, as far as the formats of `output_paths` and `--dtype choice` allow."""
    for writer in dict.fromkeys(map(get_writer, output_paths)):
        dtype = writer.adapt_dtype(dtype, series, is_requested=choice != "auto")
    return dtype


class OutputSet:
    """An `ImageWriter` for each output of a job, with the same life cycle. The constructor writes nothing.

    Parameters
    ----------
    recording : Recording
        The input.
    output_paths : sequence of Path
        One for each dataset, or one for all of them.
    pending_paths : sequence of Path
        The outputs to write. An earlier run finished the others.
    dtypes : sequence of numpy.dtype
        The output dtype of each image.
    record : RunRecord, optional
        Stored with each output.
    """

    def __init__(
        self,
        recording: Recording,
        output_paths: Sequence[Path],
        pending_paths: Sequence[Path],
        dtypes: Sequence[np.dtype],
        record: RunRecord | None,
    ) -> None:
        self._recording = recording
        datasets = recording.get_output_datasets(len(output_paths))
        self._writers = [
            get_writer(path)(path, dataset, dtypes, record)
            for dataset, path in zip(datasets, output_paths, strict=True)
        ]
        pending = set(pending_paths)
        self._pending_writers = {
            index: writer for index, writer in enumerate(self._writers) if writer.path in pending
        }
        self._open_writer = self._writers[0]  # only one keeps its file open: a sequence may have thousands

    def summarise_outputs(self) -> list[OutputSummary]:
        """Describe each output."""
        return [writer.summarise_output() for writer in self._writers]

    def start(self) -> None:
        """Create the work files."""
        for writer in self._pending_writers.values():
            with translate_write_errors(writer.path):
                writer.start()
                if writer is not self._open_writer:
                    writer.close_files()

    def resume(self, states: dict[str, WriterState]) -> bool:
        """Continue with the work files that `states`, from `sync`, describes. Return False if any is lost."""
        writers = {str(index): writer for index, writer in self._pending_writers.items()}
        if not all(key in states and writer.can_resume(states[key]) for key, writer in writers.items()):
            return False
        for key, writer in writers.items():
            writer.resume(states[key])
        return True

    def sync(self) -> dict[str, WriterState]:
        """Flush the work files to disk, and return the states that `resume` takes."""
        return {str(index): writer.sync() for index, writer in self._pending_writers.items()}

    def write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        """Write a plane of the joined recording to its output. See `ImageWriter.write_plane`."""
        output_index = 0
        if len(self._writers) > 1:
            if (location := self._recording.locate_plane(image_index, plane_index)) is None:
                return
            output_index, plane_index = location
        if (writer := self._pending_writers.get(output_index)) is None:
            return
        with translate_write_errors(writer.path):
            if writer is not self._open_writer:
                self._open_writer.close_files()
                self._open_writer = writer
            writer.write_plane(image_index, plane_index, pixels)

    def finalise(self) -> None:
        """Complete the hidden files."""
        for writer in self._pending_writers.values():
            with translate_write_errors(writer.path):
                writer.finalise()

    def publish(self, check_output: Callable[[Path], None]) -> None:
        """Rename each hidden file, once `check_output` has accepted its path."""
        for index, writer in list(self._pending_writers.items()):
            with translate_write_errors(writer.path):
                writer.publish(check_output)
            del self._pending_writers[index]

    def suspend(self) -> None:
        """Keep only the files that `resume` needs."""
        for writer in self._pending_writers.values():
            writer.suspend()

    def discard(self) -> None:
        """Remove the work files."""
        for writer in self._pending_writers.values():
            writer.discard()
