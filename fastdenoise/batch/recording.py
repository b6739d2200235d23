"""Opening the datasets of one job as one recording."""

from collections.abc import Sequence

from fastdenoise.batch.job import DatasetPaths, describe_error
from fastdenoise.exceptions import DataError
from fastdenoise.io.arrangement import apply_axes, join_datasets
from fastdenoise.io.read_options import ReadOptions
from fastdenoise.io.sequence_names import check_time_sequence
from fastdenoise.io.series import ImageDataset


class Recording:
    """The opened input of a job. An error names the file at fault, unless that is the first.

    Parameters
    ----------
    inputs : sequence of tuple of Path
        The files of each dataset, in order.
    options : ReadOptions
        How they are read. Without `axes`, the datasets must differ in nothing but time.

    Attributes
    ----------
    datasets : list of ImageDataset
        Each dataset, as it is stored.
    joined : ImageDataset
        Their concatenation, with `axes` applied.
    """

    def __init__(self, inputs: Sequence[DatasetPaths], options: ReadOptions) -> None:
        axes = options.axes
        first_path, *later_paths = [paths[0] for paths in inputs]
        if axes is None:
            check_time_sequence([first_path, *later_paths])
        self.datasets = [options.open_dataset(first_path)]
        for path in later_paths:
            try:
                self.datasets.append(options.open_dataset(path))
                self.datasets[-1].release_resources()  # a sequence may have thousands of files
            except (DataError, OSError) as error:
                raise DataError(f"later in its sequence, {path}: {describe_error(path, error)}") from error
        if axes is None:
            _check_channel_names(self.datasets)
        self.joined = apply_axes(join_datasets(self.datasets), axes)
        self._images = self.joined.images
        self._dataset_indices = {
            series.storage: index for index, dataset in enumerate(self.datasets) for series in dataset.images
        }

    def get_output_datasets(self, output_count: int) -> list[ImageDataset]:
        """Return the dataset that each of `output_count` outputs holds."""
        return [self.joined] if output_count == 1 else self.datasets

    def locate_plane(self, image_index: int, plane_index: int) -> tuple[int, int] | None:
        """Find where a plane of the joined recording is stored.

        Parameters
        ----------
        image_index : int
            The index into `joined.images`.
        plane_index : int
            The flat index of the plane in that series.

        Returns
        -------
        tuple of int, or None
            The index into `datasets`, and the plane's index in that dataset's series. None for a plane that
            only completes the last time point.
        """
        origin, index_in_origin = self._images[image_index].locate_plane(plane_index)
        dataset_index = self._dataset_indices.get(origin.storage)
        return None if dataset_index is None else (dataset_index, index_in_origin)


def _check_channel_names(datasets: list[ImageDataset]) -> None:
    names = dict.fromkeys(filter(None, (dataset.images[0].metadata.channel_names for dataset in datasets)))
    if len(names) > 1:
        first, second, *_ = map("+".join, names)
        raise DataError(
            f"the files hold different channels ({first}, {second}), not time points: name the axes, as in "
            f"--axes C={len(names)},T,Y,X, or confirm with --axes TYX"
        )
