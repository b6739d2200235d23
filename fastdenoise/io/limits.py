"""Limits on the sizes that a header may declare. They are checked before any allocation."""

from fastdenoise.exceptions import DataError

MAX_PLANE_VALUES = 2**31
MAX_PLANE_COUNT = 2**23
MAX_METADATA_BYTES = 2**27  # of one page


def check_limit(count: int, limit: int, unit: str) -> None:
    """Raise DataError if a header declares too much.

    Parameters
    ----------
    count : int
        The declared number.
    limit : int
        The largest number allowed.
    unit : str
        What is counted, for the message.
    """
    if count > limit:
        raise DataError(f"its header declares {count:,} {unit}, over the limit of {limit:,}")
