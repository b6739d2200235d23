"""Every table of ZS-HPD's supplement, with `hpd` beside the published figures. The full run takes hours."""

from benchmarks.data import Cell
from benchmarks.papers import KODAK, format_hpd_scores
from benchmarks.timing import print_table

KODAK_GAUSSIAN, MCMASTER_GAUSSIAN = (
    [Cell(name, sigma=s) for s in (10, 25, 50)] for name in ("kodak256", "mcmaster256")
)
KODAK_POISSON, MCMASTER_POISSON = (
    [Cell(name, photons=p) for p in (10, 25, 50)] for name in ("kodak256", "mcmaster256")
)

# Setting: its cells, and each value's published dB. The paper shows K in a plot only.
PUBLISHED = {
    "window": (
        KODAK_GAUSSIAN,
        {
            3: (33.57, 29.76, 26.33),
            5: (33.57, 29.88, 26.36),
            7: (33.45, 29.55, 26.28),
            9: (33.43, 29.54, 26.26),
        },
    ),
    "patch": (
        KODAK_POISSON,
        {
            3: (26.16, 28.13, 30.05),
            5: (26.49, 28.76, 30.27),
            7: (26.85, 28.79, 30.12),
            9: (26.66, 28.76, 29.98),
        },
    ),
    "spectral_radius": (
        MCMASTER_GAUSSIAN,
        {
            0.1: (34.49, 29.60, 25.08),
            0.2: (34.34, 29.85, 25.10),
            0.3: (34.50, 29.34, 25.06),
            0.5: (34.34, 29.24, 25.04),
            0.7: (34.34, 29.40, 25.00),
        },
    ),
    "spread": (
        MCMASTER_POISSON,
        {
            10: (27.36, 30.09, 31.75),
            15: (27.93, 30.20, 31.64),
            20: (27.87, 30.13, 31.47),
            25: (27.87, 30.01, 31.36),
            30: (27.73, 29.91, 31.31),
        },
    ),
    "k": ([KODAK, KODAK_POISSON[1], Cell("fmd")], dict.fromkeys((2, 5, 10, 15, 20), ("", "", ""))),
}


def run_benchmark(quick: bool) -> None:
    """Print this part's tables.

    Parameters
    ----------
    quick : bool
        Use fewer or smaller inputs.
    """
    stride, effort = (24, "fast") if quick else (1, "balanced")
    for name, (cells, figures) in PUBLISHED.items():
        rows = (
            [
                value,
                *(
                    f"{format_hpd_scores(cell, stride, effort, **{name: value})} ({figure})"
                    for cell, figure in zip(cells, row, strict=True)
                ),
            ]
            for value, row in figures.items()
        )
        print_table([f"{name}: ours (published)", *map(str, cells)], rows)
