"""NumPy's NPY files. They have no metadata, so a result's is in its sidecar."""

from pathlib import Path

import numpy as np

from fastdenoise.io.axis_names import infer_array_axes
from fastdenoise.io.description import (
    ImageDescription,
    SidecarImageWriter,
    describe_metadata,
    read_sidecar_description,
)
from fastdenoise.io.lazy_storage import MappedArray, SlicedStorage
from fastdenoise.io.reader import ImageReader, translate_read_errors
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.writer import OutputSummary


class NpyImageReader(ImageReader):
    """Reads NPY, without unpickling. See `ImageReader`."""

    suffixes, needs_include = (".npy",), True

    def open_dataset(self, path: Path) -> ImageDataset:
        with translate_read_errors():
            array = MappedArray(path, np.lib.format.open_memmap(path, "r"))
        description = read_sidecar_description(path) or ImageDescription(
            infer_array_axes(array.shape), array.shape
        )
        storage = array.create_storage(description.axes)
        return ImageDataset(
            (path,), "npy", (ImageSeries("", storage.axes, storage.shape, storage, description.metadata),)
        )


class NpyImageWriter(SidecarImageWriter):
    """Writes NPY. See `ImageWriter`."""

    suffixes = (".npy",)

    def summarise_output(self) -> OutputSummary:
        return self._summarise(
            "npy", self._count_pixel_bytes(), kept_as_text=describe_metadata(self.images[0]).values()
        )

    def _get_stored_axes(self, image_index: int) -> str:
        series = self.images[image_index]
        if self.dataset.format_name == "npy" and isinstance(series.storage, SlicedStorage):
            return series.storage.get_stored_axes(series.axes, series.shape)
        return series.axes

    def _lay_out_file(self) -> list[int]:
        return [
            np.lib.format.open_memmap(self._work_path, "w+", self.dtypes[0], self._get_stored_shape(0)).offset
        ]
