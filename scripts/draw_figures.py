"""Draw the manual's two figures. It needs the plot extra."""

import re
from pathlib import Path

from matplotlib.figure import Figure

import fastdenoise as fd
from fastdenoise.diagnostics.demo import run_demo

DOCS = Path(__file__).parents[1] / "docs"
PLANE_INDEX = 16


def draw_demo_figure() -> Figure:
    """Show one plane of the demo's recording, before and after denoising."""
    demo = run_demo()
    noisy, clean = demo.recording.noisy[PLANE_INDEX], demo.recording.clean[PLANE_INDEX]
    panels = {
        "Input": noisy,
        "The plane alone": fd.denoise(noisy),
        "With its neighbours": demo.denoised[PLANE_INDEX],
        "Truth": clean,
    }
    figure = Figure(figsize=(10, 2.85), layout="constrained")
    for axes, (title, plane) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(plane, cmap="gray", vmin=clean.min(), vmax=0.9 * clean.max(), interpolation="nearest")
        axes.set_title(title)
        axes.set_axis_off()
    return figure


def draw_quality_speed_figure() -> Figure:
    """Plot the Set12 rows of the benchmark page, so that the two cannot disagree."""
    table = (DOCS / "benchmarks.md").read_text().split("| Set12, mean ")[1].split("| 256² colour")[0]
    figure = Figure(figsize=(7.5, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, score, speed in re.findall(r"\| ([^|]+) \| ([\d.]+) \| [\d.]+ \| ([\d.]+)×", table):
        label, point = name.replace("`", ""), (float(speed), float(score))
        is_fastdenoise = label.endswith(("fast", "balanced", "best"))
        axes.plot(*point, "o" if is_fastdenoise else "s", color="C0" if is_fastdenoise else "grey")
        axes.annotate(
            label.replace("BM3DCPU, step", "BM3DCPU"), point, (5, 4), textcoords="offset points", fontsize=8
        )
    axes.set(xscale="log", xlabel="Speed over bm3d", ylabel="PSNR on Set12 at σ 25 (dB)")
    axes.set_title("fastdenoise, blind (circles), and peers that are told the noise (squares)", fontsize=10)
    axes.margins(0.17, 0.1)
    axes.grid(alpha=0.3)
    return figure


for name, draw_figure in (("demo", draw_demo_figure), ("quality-speed", draw_quality_speed_figure)):
    draw_figure().savefig(DOCS / f"{name}.png", dpi=100, metadata={"Software": None})
