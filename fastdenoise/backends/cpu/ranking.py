"""Branch-free selection of the K nearest candidates. A key is a distance with a tag in its lowest bits."""

from fastdenoise.arrays import Floats
from fastdenoise.backends.cpu.simd import LANES, load, make_key, max_key, min_key, splat, store
from fastdenoise.runtime.jit import compile_inline

NO_KEY = 0xFFFFFFFF  # sorts after every distance, NaN included
KEY_BATCH_SIZE = 4  # keys that `insert_keys` takes in one pass over the K best


@compile_inline
def compute_tag_mask(tag_count: int) -> int:
    """Return the mask of the low mantissa bits that a key uses for its tag.

    Parameters
    ----------
    tag_count : int
        Tags run from 0 to `tag_count` − 1.
    """
    mask = 0
    while mask < tag_count - 1:
        mask = 2 * mask + 1
    return mask


@compile_inline
def clear_keys(keys: Floats, start: int, stop: int) -> None:
    """Set a range of keys to `NO_KEY`.

    Parameters
    ----------
    keys : ndarray
        Contiguous, and indexed as if flat.
    start, stop : int
        In elements, a multiple of `LANES` apart.
    """
    for index in range(start, stop, LANES):
        store(keys, index, make_key(splat(0.0), NO_KEY, NO_KEY))


@compile_inline
def insert_keys(keys: Floats, index: int, step: int, best: Floats, start: int, k: int) -> None:
    """Insert `KEY_BATCH_SIZE` vectors of keys into each lane's sorted list of the `k` smallest.

    Parameters
    ----------
    keys : ndarray
        Indexed as if flat.
    index, step : int
        The position of the first new vector in `keys`, and the distance to each next one, in elements.
    best : ndarray
        Holds the (k, LANES) sorted keys from element `start` on, and is updated in place.
    start, k : int
    """
    a, b = load(keys, index), load(keys, index + step)
    c, d = load(keys, index + 2 * step), load(keys, index + 3 * step)
    for slot in range(start, start + k * LANES, LANES):
        kept = load(best, slot)
        kept, a = min_key(kept, a), max_key(kept, a)
        kept, b = min_key(kept, b), max_key(kept, b)
        kept, c = min_key(kept, c), max_key(kept, c)
        kept, d = min_key(kept, d), max_key(kept, d)
        store(best, slot, kept)
