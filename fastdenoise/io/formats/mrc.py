"""MRC, through mrcfile."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.extras import import_extra
from fastdenoise.io.description import SidecarImageWriter, describe_metadata, read_sidecar_description
from fastdenoise.io.lazy_storage import MappedArray
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.reader import ImageReader, make_corruption_error, translate_read_errors
from fastdenoise.io.series import ImageDataset, ImageSeries
from fastdenoise.io.writer import OutputSummary

if TYPE_CHECKING:
    from mrcfile.mrcmemmap import MrcMemmap

_SUFFIXES = (".mrc", ".mrcs", ".map", ".st", ".rec")
_INDEPENDENT_AXES = {".mrcs": "P", ".st": "A"}  # particles, and the angles of a tilt series
_ANGSTROMS_PER_MICRON = 1e4
_MODE_DTYPES = ("int8", "int16", "uint16", "float16", "float32")
_MAX_BLOCK_VALUES = 2**21
# The fields that say what the data means. mrcfile sets those that say how it is stored.
_COPIED_FIELDS = (
    *("nxstart", "nystart", "nzstart", "mx", "my", "cella", "cellb", "mapc", "mapr", "maps"),
    *("extra1", "exttyp", "extra2", "origin", "nlabl", "label"),
)


@dataclass(frozen=True, eq=False)
class MrcDataset(ImageDataset):
    """A dataset with its MRC header and extended header, and the shape that they describe."""

    header: np.recarray | None = None
    extended_header: np.ndarray | None = None
    stored_shape: tuple[int, ...] = ()

    @property
    def native_metadata(self) -> tuple[str, ...]:
        return ("MRC's origin, labels and extended header",)


class MrcImageReader(ImageReader):
    """Reads MRC. See `ImageReader`."""

    suffixes = _SUFFIXES

    def open_dataset(self, path: Path) -> MrcDataset:
        mrcfile = import_extra("mrcfile", "mrc")
        # Many programs omit the MAP identifier or the machine stamp, which mrcfile then only warns about.
        with (
            translate_read_errors(),
            warnings.catch_warnings(action="ignore"),
            mrcfile.mmap(path, permissive=True) as mrc,
        ):
            if not isinstance(mrc.data, np.memmap):
                raise make_corruption_error(
                    f"its header, with mode {mrc.header.mode}, does not describe its data"
                )
            description = read_sidecar_description(path)
            array = MappedArray(path, mrc.data, description.shape if description else None)
            stack_axis = _INDEPENDENT_AXES.get(path.suffix.lower(), "I" if mrc.is_image_stack() else "Z")
            axes = {2: "YX", 3: stack_axis + "YX", 4: "PZYX"}[mrc.data.ndim]
            storage = array.create_storage(description.axes if description else axes)
            metadata = description.metadata if description else _read_metadata(mrc, axes)
            series = ImageSeries("", storage.axes, storage.shape, storage, metadata)
            return MrcDataset(
                (path,),
                "mrc",
                (series,),
                header=mrc.header.copy(),
                extended_header=np.array(mrc.extended_header),
                stored_shape=mrc.data.shape,
            )


def _read_metadata(mrc: "MrcMemmap", axes: str) -> ImageMetadata:
    with np.errstate(all="ignore"):
        sizes = [float(str(np.float32(size))) for size in mrc.voxel_size.item()]
    order = [int(mrc.header[name]) for name in ("mapc", "mapr", "maps")]
    if sorted(order) == [1, 2, 3]:  # the axes of the cell along columns, rows and sections
        sizes = [sizes[axis - 1] for axis in order]
    width, height, z_step = (size / _ANGSTROMS_PER_MICRON if 0 < size < math.inf else None for size in sizes)
    return ImageMetadata(width, height, z_step if "Z" in axes else None)


class MrcImageWriter(SidecarImageWriter):
    """Writes MRC2014, with the header of an MRC input. See `ImageWriter`."""

    suffixes, native_dataset = _SUFFIXES, MrcDataset

    @classmethod
    def check_dataset(cls, dataset: ImageDataset) -> None:
        import_extra("mrcfile", "mrc")
        super().check_dataset(dataset)
        series = dataset.images[0]
        if "S" in series.axes:
            raise DataError("is a colour image, which MRC cannot hold: choose another output format")

    @classmethod
    def adapt_dtype(cls, dtype: np.dtype, series: ImageSeries, is_requested: bool) -> np.dtype:
        if dtype.name in (*_MODE_DTYPES, "uint8"):
            return dtype
        raise DataError(f"MRC cannot hold {dtype}: pass --dtype float32, or choose another output format")

    def summarise_output(self) -> OutputSummary:
        series = self.images[0]
        native_keys = (
            ("pixel", "z", "axes")
            if series.axes == "ZYX" or isinstance(self.dataset, MrcDataset)
            else ("pixel",)
        )
        texts = [text for key, text in describe_metadata(series).items() if key not in native_keys]
        dropped = ["the dtype uint8, which MRC stores as uint16"] if self.dtypes[0] == np.uint8 else []
        return self._summarise("mrc", self._count_pixel_bytes(), kept_as_text=texts, dropped=dropped)

    def _get_stored_dtype(self, image_index: int) -> np.dtype:
        return np.dtype(np.uint16) if self.dtypes[0] == np.uint8 else self.dtypes[0]

    def _lay_out_file(self) -> list[int]:
        mrcfile, dataset, series = import_extra("mrcfile", "mrc"), self.dataset, self.images[0]
        source = (
            dataset
            if isinstance(dataset, MrcDataset) and series.plane_count == math.prod(dataset.stored_shape[:-2])
            else None
        )
        shape = (series.plane_count, *series.plane_shape) if series.stack_axes else series.shape
        mode = mrcfile.utils.mode_from_dtype(self._get_stored_dtype(0))
        with mrcfile.new_mmap(
            self._work_path,
            source.stored_shape if source else shape,
            mode,
            overwrite=True,
            extended_header=source.extended_header if source else None,
        ) as mrc:
            if source and source.header is not None:
                for name in (*_COPIED_FIELDS, "ispg", "mz"):
                    mrc.header[name] = source.header[name]
            else:
                if series.stack_axes and (series.stack_axes != "Z" or self.path.suffix.lower() == ".mrcs"):
                    mrc.set_image_stack()
                steps = series.metadata.pixel_width, series.metadata.pixel_height, series.metadata.z_step
                mrc.voxel_size = tuple((step or 0) * _ANGSTROMS_PER_MICRON for step in steps)
            return [mrc.data.offset]

    def _finalise(self) -> None:
        self.close_files()
        self._check_ownership(self._work_path, self._token, self._fingerprint)
        statistics = self._compute_statistics()
        with import_extra("mrcfile", "mrc").mmap(self._work_path, "r+") as mrc:
            mrc.header.dmin, mrc.header.dmax, mrc.header.dmean, mrc.header.rms = statistics
        super()._finalise()

    def _compute_statistics(self) -> tuple[float, float, float, float]:
        """Return the minimum, maximum, mean and standard deviation. mrcfile would load the whole array."""
        value_count, blocks = math.prod(self.images[0].shape), []
        with self._work_path.open("rb") as file:
            file.seek(self._data_offsets[0])
            for start in range(0, value_count, _MAX_BLOCK_VALUES):
                values = np.fromfile(
                    file, self._get_stored_dtype(0), min(_MAX_BLOCK_VALUES, value_count - start)
                )
                values = values.astype(np.float64)
                blocks.append((values.size, values.min(), values.max(), values.mean(), values.var()))
        counts, minima, maxima, means, variances = np.transpose(blocks)
        mean = np.average(means, weights=counts)
        return (
            minima.min(),
            maxima.max(),
            mean,
            math.sqrt(np.average(variances + (means - mean) ** 2, weights=counts)),
        )
