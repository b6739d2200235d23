"""The format-independent description of what a file holds."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.storage import PlaneStorage, get_plane_axes


@dataclass(frozen=True, eq=False)
class ImageSeries:
    """One lazy N-dimensional image, such as a scene or a stage position.

    Parameters
    ----------
    name : str
        The name in the file, or "".
    axes : str
        One letter for each dimension. The last are the plane's: YX, YXS or SYX.
    shape : tuple of int
        The size of each dimension.
    storage : PlaneStorage
        The pixels. If several files were joined, those of the first.
    metadata : ImageMetadata
        The calibration and channels.
    copy_reason : str, optional
        What the series is, such as "a thumbnail", if it is copied instead of denoised.
    valid_mask : ImageSeries, optional
        A series that is zero where this one has no data.
    parents : tuple of ImageSeries
        The series that a rearranged series takes its planes from.
    plane_map : ndarray, optional
        For a rearranged series, shape (plane_count, 2): each plane's parent index, and its index there.
    """

    name: str
    axes: str
    shape: tuple[int, ...]
    storage: PlaneStorage
    metadata: ImageMetadata = field(default_factory=ImageMetadata)
    copy_reason: str | None = None
    valid_mask: "ImageSeries | None" = None
    parents: tuple["ImageSeries", ...] = ()
    plane_map: np.ndarray | None = None

    @property
    def dtype(self) -> np.dtype:
        return self.storage.dtype

    @property
    def is_rearranged(self) -> bool:
        """Whether the axes differ from the file's, because of `--axes` or `--sequence`."""
        return self.plane_map is not None

    @property
    def has_new_interval(self) -> bool:
        """Whether splitting the time axis has changed the frame interval that the file stores."""
        return self.metadata.frame_interval != self.locate_plane(0)[0].metadata.frame_interval

    @cached_property
    def plane_axes(self) -> str:
        return get_plane_axes(self.axes)

    @cached_property
    def plane_shape(self) -> tuple[int, ...]:
        return self.shape[-len(self.plane_axes) :]

    @cached_property
    def stack_axes(self) -> str:
        """The axes that index planes."""
        return self.axes[: -len(self.plane_axes)]

    @cached_property
    def stack_shape(self) -> tuple[int, ...]:
        return self.shape[: -len(self.plane_axes)]

    @cached_property
    def plane_count(self) -> int:
        return math.prod(self.stack_shape)

    @cached_property
    def missing_mask(self) -> np.ndarray:
        """Shape (plane_count,): True for each plane that was never acquired, which reads as zeros."""
        if self.plane_map is None:
            mask = np.zeros(self.plane_count, bool)
            mask[list(self.storage.missing_planes)] = True
            return mask
        starts = np.cumsum([0, *(parent.plane_count for parent in self.parents)])
        masks = np.concatenate([parent.missing_mask for parent in self.parents])
        return np.asarray(masks[starts[self.plane_map[:, 0]] + self.plane_map[:, 1]])

    @cached_property
    def _open_storages(self) -> list[PlaneStorage]:
        return []

    def get_size(self, axis: str) -> int:
        """Return the size of `axis`, or 1 if the series lacks it."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def locate_plane(self, plane_index: int) -> tuple["ImageSeries", int]:
        """Return the stored series that holds the plane at `plane_index`, and the plane's index there."""
        if self.plane_map is None:
            return self, plane_index
        parent_index, index_in_parent = self.plane_map[plane_index].tolist()
        parent: ImageSeries = self.parents[parent_index]
        return parent.locate_plane(index_in_parent)

    def read_plane(self, plane_index: int, rows: slice = slice(None)) -> np.ndarray:
        """Read one plane.

        Parameters
        ----------
        plane_index : int
            The row-major index into `stack_shape`.
        rows : slice
            The selection along Y.

        Returns
        -------
        ndarray
            An array with the axes `plane_axes`. Do not modify it.
        """
        origin, plane_index = self.locate_plane(plane_index)
        storage = origin.storage
        if plane_index in storage.missing_planes:
            plane = np.zeros(origin.plane_shape, storage.dtype)
            return plane[rows] if origin.plane_axes[0] == "Y" else plane[:, rows]
        if storage.plane_axes == origin.plane_axes:
            plane = storage.read_plane(plane_index, rows)
        else:  # the samples of an SYX plane were relabelled as planes
            stored_index, sample_index = divmod(plane_index, storage.plane_shape[0])
            plane = storage.read_plane(stored_index, rows)[sample_index]
        if storage is not self.storage:  # each of thousands of joined files would keep a page or a handle
            previous_storages, self._open_storages[:] = self._open_storages[:], [storage]
            for previous in previous_storages:
                if previous is not storage:
                    previous.release_resources()
        return plane


@dataclass(frozen=True, eq=False)
class ImageDataset:
    """The series of one file, or of several files that belong together.

    A format may subclass it to pass native metadata from its reader to its writer.

    Parameters
    ----------
    paths : tuple of Path
        The files. The first names the dataset.
    format_name : str
        The format or its variant, such as "ome" or "lsm".
    series : tuple of ImageSeries
        All series, including those that are only copied.
    instrument_headers : dict
        Decoded vendor headers by name, which a result keeps as text.
    dropped : tuple of str
        Descriptions of content that was not read.
    ambiguity : str, optional
        Why the dataset may be used only if the user names its axes.
    """

    paths: tuple[Path, ...]
    format_name: str
    series: tuple[ImageSeries, ...]
    instrument_headers: dict[str, object] = field(default_factory=dict)
    dropped: tuple[str, ...] = ()
    ambiguity: str | None = field(default=None, kw_only=True)

    @property
    def images(self) -> list[ImageSeries]:
        """The series to denoise."""
        return [series for series in self.series if not series.copy_reason]

    @property
    def native_metadata(self) -> tuple[str, ...]:
        """Descriptions of the metadata that only a result in the same format keeps."""
        return ()

    def remove_series(self, removed: Collection[ImageSeries]) -> Self:
        """Return a dataset without the series in `removed`."""
        return replace(self, series=tuple(series for series in self.series if series not in removed))

    def release_resources(self) -> None:
        """Free the caches and file handles of every series. A later read acquires them again."""
        for series in self.series:
            series.storage.release_resources()
