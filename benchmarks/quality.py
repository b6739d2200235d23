"""`adaptive`, which estimates the noise, against BM3D, which is given it."""

import functools

import fastdenoise as fd
from benchmarks import peers
from benchmarks.data import Cell, format_mean_scores
from benchmarks.timing import print_table

EFFORTS = ("fast", "balanced", "best")
CELLS = (
    Cell("set12", sigma=25),
    Cell("kodak256", sigma=25),
    Cell("kodak256", sigma=10),
    Cell("kodak256", sigma=50),
    Cell("kodak256", photons=25),
    Cell("mcmaster256", sigma=25),
    Cell("mcmaster256", photons=25),
    Cell("fmd"),
    Cell("polyu"),
)
_FULLY_SCORED_CELLS = CELLS[:2]  # a full run omits the two slow columns for the other sets


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """

    def score_cell(cell: Cell) -> list[object]:
        methods = {effort: functools.partial(fd.denoise, effort=effort) for effort in EFFORTS}
        if cell.sigma or cell.photons:  # a real image has no known noise level to give BM3D
            methods["bm3d"] = functools.partial(peers.denoise_bm3d, cell=cell)
        names = list(methods) if quick or cell in _FULLY_SCORED_CELLS else EFFORTS[:2]
        scores = [format_mean_scores(methods[name], cell, 12 if quick else 1) for name in names]
        return [cell, *scores, *[""] * (4 - len(scores))]

    print_table(["PSNR / SSIM", *EFFORTS, "bm3d"], map(score_cell, CELLS))
