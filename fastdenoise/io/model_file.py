"""Model files: a `.npz` of one JSON header and plain arrays, which loads without pickle."""

import json
import os
import uuid
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from fastdenoise.exceptions import DataError
from fastdenoise.io.atomic import create_work_file, replace_path
from fastdenoise.io.guard import open_regular_file

FORMAT = "fastdenoise-model"
FORMAT_VERSION = 2
_MAX_UNCOMPRESSED_BYTES = 1 << 30  # enough for several hundred channels


def write_model_file(path: str | os.PathLike[str], contents: dict[str, Any]) -> None:
    """Write a model file atomically.

    Parameters
    ----------
    path : path-like
        The file to write.
    contents : dict
        JSON values, with NumPy arrays at any depth.
    """
    arrays: dict[str, Any] = {}

    def extract_array(array: np.ndarray) -> dict[str, str]:
        arrays[name := f"array_{len(arrays)}"] = array
        return {"$array": name}

    header = json.dumps(
        {"format": FORMAT, "format_version": FORMAT_VERSION, **contents}, default=extract_array
    )
    work_path = Path(path).with_name(f".{uuid.uuid4().hex}.part")  # several jobs may save to one path
    try:
        with create_work_file(work_path, Path(path)) as file:
            np.savez_compressed(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)
            file.flush()
            os.fsync(file.fileno())
        replace_path(work_path, Path(path))
    except OSError as error:  # name the requested path, not the work file
        raise OSError(error.errno, error.strerror, os.fspath(path)) from error
    finally:
        work_path.unlink(missing_ok=True)


def read_model_file(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a model file.

    Parameters
    ----------
    path : path-like
        A file that `write_model_file` wrote, in this release or an earlier one.

    Returns
    -------
    dict
        Its `contents`, with the keys `format` and `format_version` added.

    Raises
    ------
    DataError
        If the file is damaged, is not a model, or has a newer format.
    """
    with open_regular_file(Path(path)) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNCOMPRESSED_BYTES:
                    raise ValueError(f"it decompresses to over {_MAX_UNCOMPRESSED_BYTES >> 30} GB")

                def read_array(name: str) -> np.ndarray:
                    with archive.open(f"{name}.npy") as entry:
                        return np.lib.format.read_array(entry, allow_pickle=False)

                if "header.npy" not in archive.namelist():
                    raise ValueError("it has no header")
                text = read_array("header").tobytes()
                contents: dict[str, Any] = json.loads(
                    text,
                    object_hook=lambda fields: read_array(fields["$array"]) if "$array" in fields else fields,
                )
            if contents["format"] != FORMAT:
                raise ValueError("its header is another program's")
            is_newer = contents["format_version"] > FORMAT_VERSION
        except Exception as error:  # zipfile, zlib, NumPy and json each raise their own types
            raise DataError(f"{path} is damaged or is not a fastdenoise model: {error}") from error
    if is_newer:
        version = contents["format_version"]
        raise DataError(
            f"{path} has model format {version}, and this release reads {FORMAT_VERSION}: upgrade fastdenoise"
        )
    return contents
