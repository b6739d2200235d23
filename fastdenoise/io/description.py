"""The JSON that describes a result in a format without fields of its own. Its keys are part of the format."""

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from fastdenoise.exceptions import DataError
from fastdenoise.io import atomic
from fastdenoise.io.guard import hash_file_samples, read_regular_file
from fastdenoise.io.metadata import ImageMetadata
from fastdenoise.io.raw_writer import RawImageWriter
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json
from fastdenoise.io.series import ImageSeries

SIDECAR_SUFFIX = ".fastdenoise.json"
MARKER_KEY = "fastdenoise_marker"
IMAGE_KEY = "fastdenoise_image"
_SIZE_KEY, _DIGEST_KEY = "file_size", "file_sample_sha256"
_PARSE_ERRORS = (OSError, DataError, ValueError, LookupError, TypeError)


@dataclass(frozen=True)
class ImageDescription:
    """The axes, shape and metadata of one image."""

    axes: str
    shape: tuple[int, ...]
    metadata: ImageMetadata = field(default_factory=ImageMetadata)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Return the description whose `to_dict`, as JSON, is `text`."""
        stored = json.loads(text)
        metadata = ImageMetadata(
            pixel_width=stored["pixel_width_um"],
            pixel_height=stored["pixel_height_um"],
            z_step=stored["z_step_um"],
            frame_interval=stored["interval_s"],
            channel_names=tuple(stored["channel_names"]),
            channel_colours=tuple(map(tuple, stored["channel_colours"])),
            timestamps=tuple(stored["timestamps_s"]),
            plane_labels=tuple(stored["plane_labels"]),
            stage_positions=tuple(map(tuple, stored["stage_positions_um"])),
        )
        return cls(stored["axes"], tuple(stored["shape"]), metadata)

    def to_dict(self) -> dict[str, object]:
        """Return the stored form."""
        metadata = self.metadata
        return {
            "axes": self.axes,
            "shape": self.shape,
            "pixel_width_um": metadata.pixel_width,
            "pixel_height_um": metadata.pixel_height,
            "z_step_um": metadata.z_step,
            "interval_s": metadata.frame_interval,
            "channel_names": metadata.channel_names,
            "channel_colours": metadata.channel_colours,
            "timestamps_s": metadata.timestamps,
            "plane_labels": metadata.plane_labels,
            "stage_positions_um": metadata.stage_positions,
        }


def describe_metadata(series: ImageSeries) -> dict[str, str]:
    """Return a description of each kind of metadata that `series` has, by a short key."""
    metadata = series.metadata
    candidates = {
        "axes": ("the names of the axes", series.stack_axes.strip("IQ")),
        "pixel": ("the pixel size", metadata.pixel_width or metadata.pixel_height),
        "z": ("the z step", "Z" in series.axes and metadata.z_step),
        "interval": ("the frame interval", "T" in series.axes and metadata.frame_interval),
        "names": ("the channel names", metadata.channel_names),
        "colours": ("the channel colours", metadata.channel_colours),
        "timestamps": ("the time stamps", metadata.timestamps),
        "labels": ("the plane labels", metadata.plane_labels),
        "positions": ("the stage positions", metadata.stage_positions),
    }
    return {key: description for key, (description, value) in candidates.items() if value}


def _read_sidecar(path: Path) -> Mapping[str, object]:
    """Return the sidecar of `path`, or nothing if it describes a file that has since been replaced."""
    with contextlib.suppress(*_PARSE_ERRORS):
        stored = json.loads(read_regular_file(path.with_name(path.name + SIDECAR_SUFFIX)))
        if stored[_SIZE_KEY] == path.stat().st_size and (
            _DIGEST_KEY not in stored or stored[_DIGEST_KEY] == hash_file_samples(path)
        ):
            return dict(stored)
    return {}


def read_sidecar_description(path: Path) -> ImageDescription | None:
    """Return the description in the sidecar of the result `path`, or None."""
    stored = _read_sidecar(path).get(IMAGE_KEY)
    return ImageDescription.from_json(json.dumps(stored)) if stored else None


class SidecarImageWriter(RawImageWriter):
    """Writes one array, with its record and description in a second file. See `ImageWriter`."""

    sidecar_suffix = SIDECAR_SUFFIX
    holds_one_image = True

    @classmethod
    def read_record(cls, path: Path) -> RunRecord | None:
        stored = _read_sidecar(path).get(RECORD_NAME)
        return RunRecord.from_dict(stored) if isinstance(stored, dict) else None

    @classmethod
    def read_marker(cls, path: Path) -> str | None:
        marker = _read_sidecar(path).get(MARKER_KEY)
        return marker if isinstance(marker, str) else None

    def _create_work_file(self) -> None:
        super()._create_work_file()
        self._write_sidecar({MARKER_KEY: self._token})

    def _finalise(self) -> None:
        self.close_files()
        self._check_ownership(self._work_path, self._token, self._fingerprint)
        series = self.images[0]
        self._write_sidecar(
            {
                RECORD_NAME: self._get_stored_record(),
                IMAGE_KEY: ImageDescription(
                    self._get_stored_axes(0), self._get_stored_shape(0), series.metadata
                ).to_dict(),
                MARKER_KEY: self._fingerprint,
                _DIGEST_KEY: hash_file_samples(self._work_path),
            }
        )

    def _write_sidecar(self, fields: dict[str, object]) -> None:
        text = encode_json(fields | {_SIZE_KEY: self._work_path.stat().st_size})
        atomic.write_atomically(self.list_paths(self._work_path)[1], text.encode())
