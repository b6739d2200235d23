"""`hpd` at the paper's defaults on every set, beside the published figures."""

from benchmarks.data import Cell
from benchmarks.papers import KODAK, format_hpd_scores
from benchmarks.tables import PUBLISHED
from benchmarks.timing import print_table
from fastdenoise.methods.hpd import PAPER_CONFIG


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    published: dict[Cell, object] = {}
    for name in ("window", "patch", "spectral_radius", "spread"):
        cells, figures = PUBLISHED[name]
        published |= zip(cells, figures[getattr(PAPER_CONFIG, name)], strict=True)
    published |= {Cell("fmd"): "32.54, whole set", Cell("polyu"): "36.24, whole set"}
    rows = ([cell, format_hpd_scores(cell, 8 if quick else 1), figure] for cell, figure in published.items())
    print_table(["hpd, balanced", "PSNR / SSIM", "Published"], rows)
    if not quick:
        rows = (
            [effort, format_hpd_scores(KODAK, 4, effort), published[KODAK]] for effort in ("balanced", "best")
        )
        print_table([f"hpd, every fourth image of {KODAK}", "PSNR / SSIM", "Published, whole set"], rows)
