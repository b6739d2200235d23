"""The run record in a TIFF: one line of JSON, appended to the first page's ImageHistory tag.

The file ends in a trailer with its marker, which a truncated copy lacks.
"""

import json
import os
import re
from pathlib import Path

from fastdenoise.exceptions import DataError
from fastdenoise.io.formats.tiff.ifd import ASCII, IfdReader, Tag
from fastdenoise.io.formats.tiff.tag_codes import IMAGE_HISTORY
from fastdenoise.io.guard import open_regular_file
from fastdenoise.io.run_record import RECORD_NAME, RunRecord, encode_json


def add_record_tag(tags: list[Tag], record: RunRecord) -> list[Tag]:
    """Return `tags` with `record` appended to their ImageHistory."""
    history = [tag.value.rstrip(b"\0") for tag in tags if tag.code == IMAGE_HISTORY and tag.value]
    history.append(encode_json({RECORD_NAME: record.to_dict()}).encode())
    return [
        *(tag for tag in tags if tag.code != IMAGE_HISTORY),
        Tag(IMAGE_HISTORY, ASCII, b"\n".join(history)),
    ]


def read_record_tag(path: Path) -> RunRecord | None:
    """Return the latest record in the first IFD of `path`, or None if it is not a result."""
    try:
        with IfdReader(path) as ifds:
            stored = json.loads(b"".join(ifds.read_texts(IMAGE_HISTORY)).rpartition(b"\n")[2])[RECORD_NAME]
        return RunRecord.from_dict(stored) if isinstance(stored, dict) else None
    except (DataError, OSError, ValueError, LookupError, TypeError):
        return None


def format_trailer(marker: str) -> bytes:
    """Return the 46-byte trailer that holds `marker`, of up to 32 hexadecimal digits."""
    return f"\nfastdenoise {marker:32}\n".encode()


def read_trailer(path: Path) -> str | None:
    """Return the marker in the trailer of `path`, or None if it has no trailer."""
    try:
        with open_regular_file(path) as file:
            file.seek(-len(format_trailer("")), os.SEEK_END)
            match = re.fullmatch(rb"\nfastdenoise ([0-9a-f]*) *\n", file.read())
    except (DataError, OSError):
        return None
    return match[1].decode() if match else None
