"""Opening a dataset with the user's choice of series."""

from dataclasses import dataclass, replace
from pathlib import Path

from fastdenoise.exceptions import DataError
from fastdenoise.io import registry
from fastdenoise.io.series import ImageDataset

_MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class ReadOptions:
    """The options that say how files are read.

    Parameters
    ----------
    axes : str, optional
        Such as "TYX", or with sizes, "T,Z=5,C=2,Y,X".
    series_indices : tuple of int
        Indices into a dataset's images. Empty selects all.
    dataset_path : str, optional
        The path of an HDF5 dataset. Other formats ignore it, so that a directory may hold both.
    """

    axes: str | None = None
    series_indices: tuple[int, ...] = ()
    dataset_path: str | None = None

    def open_dataset(self, path: Path) -> ImageDataset:
        """Open the selected images of `path`. `axes` is not applied, since it may describe a sequence."""
        dataset = registry.open_dataset(path, has_axes=self.axes is not None)
        return _select_images(dataset, self.series_indices, self.dataset_path)


def _select_images(
    dataset: ImageDataset, series_indices: tuple[int, ...], dataset_path: str | None
) -> ImageDataset:
    is_hdf5 = dataset.format_name == "hdf5"
    names = ", ".join(series.name for series in dataset.series[:_MAX_LISTED_NAMES]) or "none"
    if is_hdf5 and dataset_path is not None:
        name = "/" + dataset_path.strip("/")
        matches = tuple(replace(series, copy_reason=None) for series in dataset.series if series.name == name)
        if not matches:
            raise DataError(f"has no image dataset {name}: its arrays are {names}")
        others = [series.name for series in dataset.images if series.name != name]
        dropped = [f"the images that --dataset omits ({len(others)})"] if others else []
        copied = (series for series in dataset.series if series.copy_reason and series.name != name)
        dataset = replace(dataset, series=(*matches, *copied), dropped=(*dataset.dropped, *dropped))
    images = dataset.images
    if not images:
        raise DataError(
            "holds no image" + f": pass --dataset to select one of its arrays ({names})" * is_hdf5
        )
    if invalid_indices := [index for index in series_indices if index >= len(images)]:
        raise DataError(f"has no series {invalid_indices[0]}: its series are 0 to {len(images) - 1}")
    omitted = {
        series for index, series in enumerate(images) if series_indices and index not in series_indices
    }
    if not omitted:
        return dataset
    selected = dataset.remove_series(omitted)
    return replace(selected, dropped=(*selected.dropped, f"the series that --series omits ({len(omitted)})"))
