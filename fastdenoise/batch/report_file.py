"""Telling a report from any other file of its name."""

from pathlib import Path

from fastdenoise.exceptions import DataError
from fastdenoise.io.guard import check_replaceable, open_regular_file

REPORT_WIDTH, REPORT_TITLE_HEIGHT, REPORT_ROW_HEIGHT = 2000, 40, 470  # pixels


def check_report_replaceable(path: Path) -> None:
    """Raise DataError if `path` exists and is not a report. A report needs no `--overwrite`."""
    check_replaceable(path, overwrite=True, is_own_file=_is_report)


def _is_report(path: Path) -> bool:
    """Return True for a PNG that Matplotlib wrote with a report's dimensions, in any release."""
    try:
        with open_regular_file(path) as file:
            header = file.read(256)
    except (DataError, OSError):
        return False
    width, height = int.from_bytes(header[16:20]), int.from_bytes(header[20:24])
    # Matplotlib truncates the size in inches times the resolution, which may lose one pixel.
    has_report_size = width == REPORT_WIDTH and (REPORT_TITLE_HEIGHT - height) % REPORT_ROW_HEIGHT <= 1
    return header.startswith(b"\x89PNG") and b"Software\0Matplotlib" in header and has_report_size
