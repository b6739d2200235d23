"""The file names of a sequence: their order, and whether they index time alone."""

import itertools
import math
import re
from collections.abc import Sequence
from pathlib import Path

from fastdenoise.exceptions import DataError

_TIME_OF_DAY = re.compile(r"(?<![0-9])[0-9]{2}([-_.:h][0-9]{2}){2,}(?![0-9])")
_SUFFIX = re.compile(r"(\.ome)?\.[a-z][a-z0-9]*$")
_MIN_GRID_FRACTION = 0.75  # a grid of names may lack some files
_MAX_CHANNEL_COUNT = 8  # more values of an ambiguous token, such as c1 or w1, are a running number
_DYES = (
    "dapi|hoechst|[a-z]?[bcgry]fp|fitc|tritc|cy[2357]|m?cherry|tdtomato|gcamp|red|green|blue|dic|brightfield"
)
# A pattern for a token of a file name, the axis that it indexes, and the most values that it can take.
_AXIS_TOKENS = (
    (r"(?:ch|chan|channel)[-_ ]?\d+|chan(?:nel)?[-_ ]?[a-h](?![a-z])", "C", math.inf),
    (r"[cw]\d+", "C", _MAX_CHANNEL_COUNT),
    (rf"(?:{_DYES})(?![a-z])", "C", math.inf),
    (r"(?<!\d)(?:[3-7]\d\d ?nm|405|488|561|640)(?!\d)", "C", _MAX_CHANNEL_COUNT),
    (r"(?:pos|position|xy)[-_ ]?\d+", "P", math.inf),
)


def get_natural_sort_key(path: Path) -> tuple[list[list[str | int]], str]:
    """Return a key for `path` that sorts frame2 before frame10, and rec.tif before rec-1.tif."""
    parts = [part.casefold() for part in path.parts]
    parts[-1:] = [_SUFFIX.sub("", part) for part in parts[-1:]]
    tokens = (re.split(r"([0-9]+)", part) for part in parts)
    return [[int(token) if index % 2 else token for index, token in enumerate(part)] for part in tokens], str(
        path
    )


def check_time_sequence(paths: Sequence[Path]) -> None:
    """Check that file names index nothing but time.

    Parameters
    ----------
    paths : sequence of Path
        The first file of each dataset of a sequence.

    Raises
    ------
    DataError
        If the names form a grid (t0_ch0, t0_ch1, t1_ch0, t1_ch1), or differ in channel or position.
    """
    names = [str(path) for path in paths]
    _check_grid(names)
    _check_axis_tokens(names)


def _check_grid(names: list[str]) -> None:
    if any(len(set(field)) == len(names) for field in _find_varying_fields(names)):
        # Beside a running number, a time of day only says when each file was saved.
        names = [_TIME_OF_DAY.sub("0", name) for name in names]
    for outer, inner in itertools.combinations(_find_varying_fields(names), 2):
        row_count, column_count = len(set(outer)), len(set(inner))
        cell_count = len(set(zip(outer, inner, strict=True)))
        if (
            cell_count > max(row_count, column_count)
            and cell_count >= _MIN_GRID_FRACTION * row_count * column_count
        ):
            example = f"C={row_count},T,Y,X" if _is_channel_token(outer[0]) else f"T,C={column_count},Y,X"
            raise DataError(
                f"the file names vary in two fields ({outer[0]} and {inner[0]}), so the files may not all be "
                f"time points: name the axes, as in --axes {example}, or confirm with --axes TYX"
            )


def _check_axis_tokens(names: list[str]) -> None:
    """Raise DataError if every name has a channel or position token, and the tokens differ."""
    for pattern, axis, max_count in _AXIS_TOKENS:
        matches = [tuple(re.findall(rf"(?<![a-z])(?:{pattern})", name.lower())) for name in names]
        tokens = list(dict.fromkeys(matches))
        if all(matches) and 1 < len(tokens) <= max_count:
            meaning = "channels" if axis == "C" else "positions"
            raise DataError(
                f"the file names indicate {meaning} ({tokens[0][-1]}, {tokens[1][-1]}), not time points: "
                f"name the axes, as in --axes {axis}={len(tokens)},T,Y,X, or confirm with --axes TYX"
            )


def _find_varying_fields(names: list[str]) -> list[tuple[str, ...]]:
    """Return each word or labelled number that varies, as its values in all names."""
    tokens = (re.findall(r"[^\W\d_]*\d+|[^\W\d_]+", name) for name in names)
    return [field for field in itertools.zip_longest(*tokens, fillvalue="") if len(set(field)) > 1]


def _is_channel_token(token: str) -> bool:
    return bool(re.fullmatch(r"(c|ch|chan|channel|w)\d+|\D+", token, re.IGNORECASE))
