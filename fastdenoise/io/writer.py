"""The interface through which a file format is written, and the atomic publishing that all formats share."""

import contextlib
import errno
import os
import shutil
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.io import atomic
from fastdenoise.io.run_record import RunRecord
from fastdenoise.io.series import ImageDataset, ImageSeries

WriterState = dict[str, object]  # JSON values, stored in a checkpoint


class PublishError(DataError):
    """A finished result could not be renamed. It is still on disk, under its hidden name."""


@dataclass(frozen=True)
class OutputSummary:
    """What a writer will produce.

    Parameters
    ----------
    format_name : str
        The format or its variant.
    byte_count : int
        An upper bound on the size before compression.
    is_compressed : bool
        Whether the pixels are compressed.
    copied, kept_as_text, dropped : tuple of str
        Descriptions of the series that are copied unchanged, of the metadata that is kept only as text, and
        of whatever is not kept.
    """

    format_name: str
    byte_count: int
    is_compressed: bool = False
    copied: tuple[str, ...] = ()
    kept_as_text: tuple[str, ...] = ()
    dropped: tuple[str, ...] = ()


class ImageWriter(ABC):
    """Writes one result under a hidden name, from planes in any order, and then renames it.

    Call `start` or `resume`, then `write_plane`, `finalise` and `publish`. After a failure, call `suspend`
    or `discard`. The constructor writes nothing.

    A format implements the abstract methods. It stores a *marker* with its output: a random token while that
    is incomplete, which tells it from another run's, and the run's fingerprint once it is complete.

    Parameters
    ----------
    path : Path
        The output.
    dataset : ImageDataset
        The input, of any format. It gives the shapes and the metadata.
    dtypes : sequence of numpy.dtype
        The output dtype of each of `dataset.images`.
    record : RunRecord, optional
        Stored with the output.

    Attributes
    ----------
    suffixes : tuple of str
        The lower-case endings of the names that it writes. The first is the preferred one.
    is_directory_store : bool
        Whether the output is a directory instead of a file.
    is_container : bool
        Whether an existing file may hold unrelated data, so that only a result is ever replaced.
    sidecar_suffix : str
        If the record is in a second file, what its name adds to the output's.
    holds_one_image : bool
        Whether a file has room for one series only.
    holds_float : bool
        Whether it can store float32.
    native_dataset : type, optional
        The class of the datasets whose `native_metadata` it keeps.
    """

    suffixes: ClassVar[tuple[str, ...]]
    is_directory_store: ClassVar[bool] = False
    is_container: ClassVar[bool] = False
    sidecar_suffix: ClassVar[str] = ""
    holds_one_image: ClassVar[bool] = False
    holds_float: ClassVar[bool] = True
    native_dataset: ClassVar[type[ImageDataset] | None] = None

    def __init__(
        self, path: Path, dataset: ImageDataset, dtypes: Sequence[np.dtype], record: RunRecord | None
    ) -> None:
        self.path, self.dataset, self.dtypes, self.record = path, dataset, dtypes, record
        self.images = dataset.images
        self._finished_path = atomic.get_work_path(path)
        self._work_path = self._finished_path  # a format that converts in `_finalise` uses its own
        self._fingerprint = record.fingerprint if record else ""
        self._token = uuid.uuid4().hex
        self._owned_files: dict[Path, os.stat_result] = {}
        self._is_synced = False

    @classmethod
    def check_dataset(cls, dataset: ImageDataset) -> None:
        """Raise DataError if the format cannot hold `dataset`. It is called before the fit, which is slow."""
        if cls.holds_one_image and len(dataset.images) > 1:
            raise DataError(
                f"has {len(dataset.images)} series, and a {cls.suffixes[0]} file holds one: select it with "
                "--series, or choose another output format"
            )

    @classmethod
    def adapt_dtype(cls, dtype: np.dtype, series: ImageSeries, is_requested: bool) -> np.dtype:
        """Return the dtype in which a result is written, or raise DataError if the format has none for it.

        Parameters
        ----------
        dtype : numpy.dtype
            The preferred dtype.
        series : ImageSeries
            The input.
        is_requested : bool
            Whether the user chose `dtype`. If not, the input's may replace it.
        """
        return dtype

    @classmethod
    @abstractmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        """Return the run record of `path`, or None if it has none or is unreadable."""

    @classmethod
    @abstractmethod
    def read_marker(cls, path: Path) -> str | None:
        """Return the marker of an output or work file, or None if it is absent, truncated or unreadable."""

    @classmethod
    def has_added_members(cls, path: Path) -> bool:
        """Return True if another program has added data, such as labels, to the result `path`."""
        return False

    @abstractmethod
    def summarise_output(self) -> OutputSummary:
        """Describe the output, without writing it."""

    @abstractmethod
    def _create_work_file(self) -> None:
        """Create `_work_path`, with `_token` as its marker. Call `_take_ownership` as soon as it exists."""

    @abstractmethod
    def _write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        """Write one plane into `_work_path`. See `write_plane`."""

    @abstractmethod
    def _finalise(self) -> None:
        """Complete `_finished_path`, with the record, and with `_fingerprint` as its marker."""

    def close_files(self) -> None:  # noqa: B027 (optional hook)
        """Flush and close open handles. The next write opens them again: a job may have thousands."""

    def _summarise(
        self, format_name: str, byte_count: int, kept_as_text: Iterable[str] = (), dropped: Iterable[str] = ()
    ) -> OutputSummary:
        """Return a summary, with what any format that writes only the images keeps as text and drops."""
        dataset = self.dataset
        is_native = self.native_dataset is not None and isinstance(dataset, self.native_dataset)
        copied = (series.copy_reason for series in dataset.series if series.copy_reason)
        all_dropped = (*dataset.dropped, *(() if is_native else dataset.native_metadata), *copied, *dropped)
        texts = (*kept_as_text, *(f"{name} tags" for name in dataset.instrument_headers))
        return OutputSummary(
            format_name, byte_count, kept_as_text=texts, dropped=tuple(dict.fromkeys(all_dropped))
        )

    def _get_stored_record(self) -> dict[str, object] | None:
        """Return the stored form of the record, with the input's vendor headers."""
        if self.record is None:
            return None
        return replace(self.record, instrument_headers=self.dataset.instrument_headers).to_dict()

    def _get_state(self) -> WriterState:
        """Return what the format needs to resume, as JSON values."""
        return {}

    def _set_state(self, state: WriterState) -> None:  # noqa: B027 (optional hook)
        """Restore what `_get_state` returned."""

    @classmethod
    def list_paths(cls, path: Path) -> list[Path]:
        """Return `path`, followed by its sidecar if the format has one."""
        return [path, path.with_name(path.name + cls.sidecar_suffix)] if cls.sidecar_suffix else [path]

    @classmethod
    def list_work_paths(cls, path: Path) -> list[Path]:
        """Return the hidden paths that writing the output `path` may create."""
        return [*cls.list_paths(atomic.get_work_path(path)), atomic.get_work_path(path, "raw")]

    @classmethod
    def remove_work_files(cls, path: Path) -> None:
        """Remove the hidden files of the output `path`, whichever run created them."""
        for work_path in cls.list_work_paths(path):
            atomic.remove_path(work_path)

    def start(self) -> None:
        """Create the work file, replacing that of any earlier run."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.remove_work_files(self.path)
        byte_count = self.summarise_output().byte_count
        if shutil.disk_usage(self.path.parent).free < byte_count:
            raise OSError(errno.ENOSPC, f"No space left on device for {byte_count:,} bytes", str(self.path))
        try:
            self._create_work_file()
        except KeyboardInterrupt:  # a signal may arrive between creating the file and taking ownership of it
            if self._work_path not in self._owned_files and self._work_path.exists():
                self._take_ownership(self._work_path)
            raise

    def write_plane(self, image_index: int, plane_index: int, pixels: np.ndarray) -> None:
        """Write one plane.

        Parameters
        ----------
        image_index : int
            The index into `dataset.images`.
        plane_index : int
            The row-major index into that series' `stack_shape`.
        pixels : ndarray
            An array of the series' `plane_shape` and of the output dtype.
        """
        self._is_synced = False
        self._write_plane(image_index, plane_index, pixels)

    def sync(self) -> WriterState:
        """Flush the written planes to disk, and return the state that `resume` takes."""
        if not self._is_synced:
            self._check_ownership(self._work_path)
            self.close_files()
            self._check_ownership(self._work_path, self._token, self._fingerprint)
            atomic.flush_to_disk(self._work_path)
            self._is_synced = True
        return {"token": self._token, **self._get_state()}

    def can_resume(self, state: WriterState) -> bool:
        """Return True if the work file that `state` describes is intact."""
        return self.read_marker(self._work_path) in (state["token"], self._fingerprint)

    def resume(self, state: WriterState) -> None:
        """Continue with the work file that `state`, from `sync`, describes."""
        self._token, self._is_synced = str(state["token"]), True
        self._set_state(state)
        self._take_ownership(self._work_path)

    def finalise(self) -> None:
        """Complete the hidden file, so that `publish` only has to wait for the disk."""
        self._finalise()
        self.close_files()

    def publish(self, check_output: Callable[[Path], None]) -> None:
        """Rename the finalised file to `path`.

        Parameters
        ----------
        check_output : callable
            Called with `path` just before the rename. It raises DataError to prevent it.

        Raises
        ------
        PublishError
            If the check or the rename fails. The finalised file is kept.
        """
        finished_paths = self.list_paths(self._finished_path)
        self._check_ownership(self._finished_path)
        for finished_path in finished_paths:
            atomic.flush_to_disk(finished_path)
        self._check_ownership(self._finished_path, self._fingerprint)
        try:
            check_output(self.path)
            with atomic.translate_write_errors(self.path):
                # The sidecar is renamed last, so that it never describes an output that is not there yet.
                for source, target in zip(finished_paths, self.list_paths(self.path), strict=True):
                    atomic.replace_path(source, target)
        except DataError as error:
            raise PublishError(f"{error}; the finished result is kept as {self._finished_path}") from error
        self.discard()

    def suspend(self) -> None:
        """Close the files, and remove all but the one that `resume` needs."""
        self._owned_files.pop(self._work_path, None)
        self.discard()

    def discard(self) -> None:
        """Close the files, and remove those that still belong to this run."""
        with contextlib.suppress(OSError):
            self.close_files()
        for path in self._owned_files:
            with contextlib.suppress(OSError, DataError):
                # A file has no marker while it is being created.
                self._check_ownership(path, self._token, self._fingerprint, None)
                for owned_path in self.list_paths(path):
                    atomic.remove_path(owned_path)
        self._owned_files = {}

    def _take_ownership(self, path: Path) -> None:
        self._owned_files[path] = path.stat()

    def _check_ownership(self, path: Path, *markers: str | None) -> None:
        """Raise DataError if a concurrent run for the same output has replaced the work file `path`.

        Once a file is closed, its replacement may reuse the inode, and only `markers` tell the two apart.
        """
        with contextlib.suppress(FileNotFoundError, KeyError):
            is_same_inode = os.path.samestat(self._owned_files[path], path.stat())
            if is_same_inode and (not markers or self.read_marker(path) in markers):
                return
        raise DataError(f"another run is writing {self.path}")
