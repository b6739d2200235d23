"""Writing plain HDF5, with contiguous datasets."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fastdenoise.extras import import_extra
from fastdenoise.io.axis_names import name_ome_axes
from fastdenoise.io.description import IMAGE_KEY, MARKER_KEY, ImageDescription, describe_metadata
from fastdenoise.io.formats.hdf5.access import decode_attribute, open_hdf5
from fastdenoise.io.formats.hdf5.reader import HDF5_SUFFIXES, Hdf5Dataset
from fastdenoise.io.lazy_storage import SlicedStorage
from fastdenoise.io.raw_writer import RawImageWriter
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageDataset
from fastdenoise.io.writer import OutputSummary

if TYPE_CHECKING:
    import h5py

_AXIS_TYPE_FLAGS = {"c": 1, "x": 2, "y": 2, "z": 2, "t": 8}  # of ilastik's axistags
# References are addresses in the input file. These attributes hold them inside other types.
_REFERENCE_ATTRIBUTES = ("DIMENSION_LIST", "REFERENCE_LIST")
_OBJECT_COUNT_KEY = "fastdenoise_object_count"


def _read_attribute(path: Path, name: str) -> str | None:
    if path.is_file():
        with contextlib.suppress(OSError, KeyError), open_hdf5(path) as root:
            return decode_attribute(root.attrs[name])
    return None


class Hdf5ImageWriter(RawImageWriter):
    """Writes HDF5. An HDF5 input keeps its paths, axis order, attributes and other objects."""

    suffixes, native_dataset = HDF5_SUFFIXES, Hdf5Dataset
    is_container = True

    @classmethod
    def check_dataset(cls, dataset: ImageDataset) -> None:
        import_extra("h5py", "hdf5")

    @classmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        return RunRecord.from_json(_read_attribute(path, RECORD_NAME))

    @classmethod
    def read_marker(cls, path: Path) -> str | None:
        return _read_attribute(path, MARKER_KEY)

    @classmethod
    def has_added_members(cls, path: Path) -> bool:
        with open_hdf5(path) as root:
            return _OBJECT_COUNT_KEY in root.attrs and _count_objects(root) > int(
                root.attrs[_OBJECT_COUNT_KEY]
            )

    def summarise_output(self) -> OutputSummary:
        native_keys = ("axes", "pixel", "z", "names")
        texts = [
            text
            for series in self.images
            for key, text in describe_metadata(series).items()
            if key not in native_keys
        ]
        summary = self._summarise("hdf5", self._count_pixel_bytes(), kept_as_text=texts)
        if not isinstance(self.dataset, Hdf5Dataset):
            return summary
        copied = tuple(series.copy_reason for series in self.dataset.series if series.copy_reason)
        dropped = [item for item in summary.dropped if item not in copied]
        if _has_reference_attributes(self.dataset.paths[0]):
            dropped.append("object references and the attachment of dimension scales")
        return replace(summary, copied=copied, dropped=tuple(dropped))

    def _get_stored_axes(self, image_index: int) -> str:
        series = self.images[image_index]
        if isinstance(self.dataset, Hdf5Dataset) and isinstance(series.storage, SlicedStorage):
            return series.storage.get_stored_axes(series.axes, series.shape)
        return series.axes

    def _lay_out_file(self) -> list[int]:
        with open_hdf5(self._work_path, "w") as root:
            arrays = [self._create_array(root, index) for index in range(len(self.images))]
            if isinstance(self.dataset, Hdf5Dataset):
                with open_hdf5(self.dataset.paths[0]) as source:
                    names = self.dataset.image_names
                    aliases = _find_aliases(source, names | {series.name for series in self.images})
                    _copy_group(source, root, names.union(aliases))
                for alias, name in aliases.items():
                    if name in root:
                        root[alias] = root[name]
            for index, array in enumerate(arrays):
                self._describe_array(array, index)
            root.attrs.pop(RECORD_NAME, None)
            root.attrs[MARKER_KEY] = self._token
            return [array.id.get_offset() for array in arrays]

    def _create_array(self, root: "h5py.File", image_index: int) -> "h5py.Dataset":
        import h5py

        name = self.images[image_index].name
        if not isinstance(self.dataset, Hdf5Dataset):  # zero-padded, since HDF5 lists names in sorted order
            name = (
                f"series_{image_index:0{len(str(len(self.images) - 1))}}" if len(self.images) > 1 else "data"
            )
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        shape, dtype = self._get_stored_shape(image_index), self.dtypes[image_index]
        return root.create_dataset(name, shape, dtype, dcpl=properties, fill_time="never")

    def _describe_array(self, array: "h5py.Dataset", image_index: int) -> None:
        series, axes = self.images[image_index], self._get_stored_axes(image_index)
        metadata, attributes = series.metadata, array.attrs
        attributes[IMAGE_KEY] = encode_json(ImageDescription(axes, array.shape, metadata).to_dict())
        if isinstance(self.dataset, Hdf5Dataset) and not series.is_rearranged:
            return
        if series.name and not isinstance(self.dataset, Hdf5Dataset):
            attributes["name"] = _remove_nul(series.name)
        attributes["DIMENSION_LABELS"] = list(axes.lower())
        keys = name_ome_axes(axes).lower().replace("s", "s" if "C" in axes else "c")
        attributes.pop("axistags", None)
        if set(keys) <= _AXIS_TYPE_FLAGS.keys():
            tags = [
                {"key": key, "typeFlags": _AXIS_TYPE_FLAGS[key], "resolution": 0, "description": ""}
                for key in keys
            ]
            attributes["axistags"] = json.dumps({"axes": tags})
        if metadata.pixel_width and metadata.pixel_height:
            attributes["element_size_um"] = [
                metadata.z_step or 1.0,
                metadata.pixel_height,
                metadata.pixel_width,
            ]
        if metadata.channel_names:
            attributes["channel_names"] = [*map(_remove_nul, metadata.channel_names)]

    def _finalise(self) -> None:
        self.close_files()
        self._check_ownership(self._work_path, self._token, self._fingerprint)
        with open_hdf5(self._work_path, "r+") as root:
            root.attrs[RECORD_NAME] = encode_json(self._get_stored_record())
            root.attrs[_OBJECT_COUNT_KEY] = _count_objects(root)
            root.attrs[MARKER_KEY] = self._fingerprint


def _count_objects(root: "h5py.File") -> int:
    names: list[str] = []
    root.visit(names.append)
    return len(names)


def _find_aliases(root: "h5py.File", image_names: frozenset[str]) -> dict[str, str]:
    """Map each further hard link to an image, as in NeXus files, to that image's entry in `image_names`."""
    import h5py

    names_by_array, aliases = {root[name]: name for name in image_names}, {}

    def record_alias(path: str, link: object) -> None:
        is_candidate = isinstance(link, h5py.HardLink) and f"/{path}" not in image_names
        if is_candidate and (name := names_by_array.get(root[path])):
            aliases[f"/{path}"] = name

    root.visititems_links(record_alias)
    return aliases


def _remove_nul(text: str) -> str:
    """Return `text` without what HDF5's strings cannot hold."""
    return text.replace("\0", "").encode(errors="replace").decode()


def _is_reference_attribute(owner: "h5py.HLObject", key: str) -> bool:
    import h5py

    return key in _REFERENCE_ATTRIBUTES or bool(h5py.check_ref_dtype(owner.attrs.get_id(key).dtype))


def _has_reference_attributes(path: Path) -> bool:
    def find_reference(_: str, owner: "h5py.HLObject") -> bool | None:
        return any(_is_reference_attribute(owner, key) for key in owner.attrs) or None  # None continues

    with open_hdf5(path) as root:
        return bool(find_reference("/", root) or root.visititems(find_reference))


def _copy_group(source: "h5py.Group", target: "h5py.Group", image_names: frozenset[str]) -> None:
    """Copy the attributes and members of `source`. Of an image, only the attributes are copied."""
    import h5py

    for key, value in source.attrs.items():
        if not _is_reference_attribute(source, key):
            target.attrs.create(key, value, dtype=source.attrs.get_id(key).dtype)
    for key in source if isinstance(source, h5py.Group) else ():
        name = f"{source.name.rstrip('/')}/{key}"
        if not isinstance(link := source.get(key, getlink=True), h5py.HardLink):
            target[key] = link
        elif key in target:
            _copy_group(source[key], target[key], image_names)
        elif not any(f"{image_name}/".startswith(f"{name}/") for image_name in image_names):
            source.copy(key, target)
        elif name not in image_names:
            _copy_group(source[key], target.create_group(key), image_names)
