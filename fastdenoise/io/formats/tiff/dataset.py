"""The native metadata that passes from the TIFF reader to the TIFF writer."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any, Self
from xml.etree.ElementTree import Element

from fastdenoise.io.formats.tiff.ifd import ByteOrder
from fastdenoise.io.series import ImageDataset, ImageSeries

Header = dict[str, Any]  # a vendor's metadata, as tifffile decodes it
FOREIGN_FORMAT = "foreign"  # the `format_name` of a dataset that was read from another format
CHUNKED_FORMAT = "chunked"  # that of one recording in several of tifffile's shaped series


@dataclass(frozen=True, eq=False)
class TiffDataset(ImageDataset):
    """A dataset whose `format_name` is tifffile's name for the variant: "ome", "imagej", "lsm" and so on.

    Parameters
    ----------
    byteorder : "<" or ">"
        That of the first file.
    ome_root : Element, optional
        The OME-XML.
    imagej_metadata : dict, optional
        ImageJ's description and binary metadata.
    scanimage_block : bytes
        What ScanImage stores between the file's header and its first page.
    """

    byteorder: ByteOrder = "<"
    ome_root: Element | None = None
    imagej_metadata: Header | None = None
    scanimage_block: bytes = b""

    @property
    def native_metadata(self) -> tuple[str, ...]:
        return ("TIFF's other tags and descriptions",)

    def remove_series(self, removed: Collection[ImageSeries]) -> Self:
        dataset = super().remove_series(removed)
        if self.ome_root is None:
            return dataset
        indices = {index for index, series in enumerate(self.series) if series in removed}
        return replace(dataset, ome_root=remove_ome_images(self.ome_root, indices))


def list_ome_images(root: Element) -> list[Element]:
    """Return the Image elements of the OME-XML `root` that have TIFF pages."""
    return [image for image in root.iterfind("{*}Image") if image.find("{*}Pixels/{*}TiffData") is not None]


def remove_ome_images(original: Element, indices: Collection[int]) -> Element:
    """Return a copy of the OME-XML `original` without the images at `indices` of `list_ome_images`."""
    root = copy.deepcopy(original)
    images = {image for index, image in enumerate(list_ome_images(root)) if index in indices}
    image_ids = {image.get("ID") for image in images}
    for parent in list(root.iter()):
        references = {child for child in parent.iterfind("{*}ImageRef") if child.get("ID") in image_ids}
        parent[:] = [child for child in parent if child not in images and child not in references]
    return root


def convert_dataset(dataset: ImageDataset) -> TiffDataset:
    """Return `dataset`, of any format, as a TiffDataset."""
    if isinstance(dataset, TiffDataset):
        return dataset
    dropped = (*dataset.dropped, *dataset.native_metadata)
    return TiffDataset(dataset.paths, FOREIGN_FORMAT, dataset.series, dataset.instrument_headers, dropped)
