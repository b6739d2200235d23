"""A stored series as the array that is denoised, and the inverse mapping for the result."""

import math

import numpy as np

from fastdenoise.io.series import ImageSeries


class SeriesSource:
    """An array source over the measurements of a series.

    Alpha and a data bar are excluded, and no-data and annotation pixels read as NaN. `restore_plane` puts
    all of them back. An index has an integer for each stack axis and a slice for each plane axis.

    Parameters
    ----------
    series : ImageSeries
        The series to read.
    """

    def __init__(self, series: ImageSeries) -> None:
        self.series, self.axes = series, series.axes
        self.pixel_format = pixel_format = series.storage.get_pixel_format()
        self.reserved_values = np.array(
            [*pixel_format.annotation_values, *pixel_format.no_data_values], series.dtype
        )
        self._alpha_indices = list(pixel_format.alpha_indices) if "S" in series.axes else []
        self._colour_indices = [
            index for index in range(series.get_size("S")) if index not in self._alpha_indices
        ]
        self._is_transparent_invalid = bool(self._alpha_indices) and pixel_format.is_transparent_invalid
        self._height = series.get_size("Y") - pixel_format.data_bar_height
        self._has_invalid_pixels = bool(
            self._is_transparent_invalid or self.reserved_values.size or series.valid_mask
        )
        sizes = {"Y": self._height, "S": len(self._colour_indices)}
        self.shape = tuple(sizes.get(axis, size) for axis, size in zip(self.axes, series.shape, strict=True))
        self._has_excluded_pixels = self._has_invalid_pixels or self.shape != series.shape
        self.plane_count = series.plane_count
        # An acquisition that was stopped may declare mostly empty time points, which a fit must not sample.
        if series.stack_axes[:1] not in ("", "C") and series.missing_mask[-1]:
            stride = math.prod(series.stack_shape[1:])
            length = int(np.flatnonzero(~series.missing_mask).max(initial=0)) // stride + 1
            self.shape, self.plane_count = (length, *self.shape[1:]), length * stride
        self.dtype: np.dtype = (
            np.result_type(series.dtype, np.float32) if self._has_invalid_pixels else series.dtype
        )

    def describe_excluded_content(self) -> list[str]:
        """Return a description of each kind of content that is copied instead of denoised."""
        bar_height = self.pixel_format.data_bar_height
        invalid_pixels = "any annotations" if self.pixel_format.annotation_values else "any no-data pixels"
        missing_count = int(self.series.missing_mask.sum())
        candidates = {
            "alpha": self._alpha_indices,
            f"a data bar of {bar_height} rows": bar_height,
            invalid_pixels: self._has_invalid_pixels,
            f"{missing_count} of {self.series.plane_count} planes that were never acquired": missing_count,
        }
        return [description for description, is_present in candidates.items() if is_present]

    def get_plane_index(self, index: tuple[int | slice, ...]) -> int:
        """Return the flat index of the plane that the array index `index` selects."""
        plane_index = 0
        for entry, size in zip(index, self.series.stack_shape, strict=False):
            if isinstance(entry, slice):
                raise TypeError(f"the index {index} must select a single plane")
            plane_index = plane_index * size + range(size)[entry]
        return plane_index

    def __getitem__(self, index: tuple[int | slice, ...]) -> np.ndarray:
        plane_index = self.get_plane_index(index)
        slices = [entry for entry in index if isinstance(entry, slice)]
        window = dict(zip(self.series.plane_axes, slices, strict=True))
        rows = slice(*window["Y"].indices(self._height))
        stored = self._to_samples_last(self.series.read_plane(plane_index, rows))
        values = self._toggle_chroma_sign(
            stored[..., self._colour_indices] if self._alpha_indices else stored
        )
        if self._has_invalid_pixels:
            invalid_mask = self._compute_invalid_mask(stored, plane_index, rows)
            values = np.where(invalid_mask, self.dtype.type("nan"), values.astype(self.dtype))
        return self._to_stored_order(values[:, window["X"], window.get("S", slice(None))])

    def restore_plane(self, plane_index: int, result: np.ndarray) -> np.ndarray:
        """Merge a denoised plane with the excluded content of the input.

        Parameters
        ----------
        plane_index : int
            The flat index of the plane.
        result : ndarray
            One plane of this source's shape, in the output dtype.

        Returns
        -------
        ndarray
            A plane of the series' `plane_shape`, in the dtype of `result`.
        """
        if self.series.missing_mask[plane_index]:
            return np.zeros(self.series.plane_shape, result.dtype)
        values = self._toggle_chroma_sign(self._to_samples_last(result))
        if not self._has_excluded_pixels:
            return self._to_stored_order(values)
        stored, rows = self._to_samples_last(self.series.read_plane(plane_index)), slice(self._height)
        merged = stored.astype(result.dtype)
        if self._has_invalid_pixels:
            invalid_mask = self._compute_invalid_mask(stored[rows], plane_index, rows)
            values = np.where(invalid_mask, merged[rows][..., self._colour_indices], values)
        merged[rows, :, self._colour_indices] = values
        return self._to_stored_order(merged)

    def _compute_invalid_mask(self, stored: np.ndarray, plane_index: int, rows: slice) -> np.ndarray:
        invalid_mask = np.isin(stored[..., self._colour_indices], self.reserved_values)
        if self._is_transparent_invalid:
            invalid_mask |= stored[..., self._alpha_indices[:1]] == 0
        origin, index_in_origin = self.series.locate_plane(plane_index)
        if origin.valid_mask:
            invalid_mask |= origin.valid_mask.read_plane(index_in_origin, rows)[..., None] == 0
        return invalid_mask

    def _toggle_chroma_sign(self, values: np.ndarray) -> np.ndarray:
        """Convert signed chroma in an unsigned dtype to offset binary, which is continuous at 0, or back."""
        if not self.pixel_format.has_signed_chroma or values.dtype.kind != "u":
            return values
        values = values.copy()
        values[..., 1:3] ^= 1 << (8 * values.itemsize - 1)
        return values

    def _to_samples_last(self, plane: np.ndarray) -> np.ndarray:
        axes = self.series.plane_axes
        return plane[..., None] if axes == "YX" else plane.transpose(1, 2, 0) if axes == "SYX" else plane

    def _to_stored_order(self, plane: np.ndarray) -> np.ndarray:
        axes = self.series.plane_axes
        return plane[..., 0] if axes == "YX" else plane.transpose(2, 0, 1) if axes == "SYX" else plane
