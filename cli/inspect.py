"""fastdenoise inspect"""

import json
from typing import TYPE_CHECKING, Unpack

import click

from .options import CommandOptions, build_job_config, dtype_option, fit_options, input_options
from .program import EXIT_FAILURE
from .terminal import expand_exponents, format_count, print_message, print_result

if TYPE_CHECKING:
    from fastdenoise.diagnostics.inspection import DatasetEntry, ImageEntry

_FORMAT_TITLES = {"imagej": "ImageJ", "ome": "OME-TIFF", "lsm": "LSM", "stk": "MetaMorph"}
_FORMAT_TITLES |= {"scanimage": "ScanImage", "mmstack": "Micro-Manager"}
_FORMAT_TITLES |= {name: name.upper() for name in ("czi", "nd2", "lif", "mrc", "hdf5", "png", "jpeg", "npy")}
_FORMAT_TITLES |= {"imaris": "Imaris", "ome-zarr": "OME-Zarr", "zarr": "Zarr"}
_FORMAT_TITLES |= dict.fromkeys(["generic", "uniform", "shaped", "chunked", "tiff"], "TIFF")


@click.command("inspect", short_help="Show axes, calibration, noise, and what denoise would do.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an entry for each dataset.")
@input_options
@fit_options
@dtype_option
def run_inspect_command(
    inputs: tuple[str, ...],
    recursive: bool,
    sequence: bool,
    include: tuple[str, ...],
    as_json: bool,
    **options: Unpack[CommandOptions],
) -> None:
    """Show what IN (files, directories or patterns) holds, and what `denoise` would do with these options."""
    from fastdenoise.batch.planning import plan_jobs
    from fastdenoise.diagnostics.inspection import inspect_plan

    config = build_job_config(**options)
    entries = []
    for entry in inspect_plan(
        plan_jobs(inputs, None, config, recursive=recursive, sequence=sequence, include_patterns=include),
        config,
    ):
        entries.append(entry)
        if "error" in entry:
            print_message(f"Error: {entry['file']}: {entry['error']}")
        elif not as_json:
            _print_dataset(entry, config.read_options.series_indices)
    if as_json:
        click.echo(json.dumps(entries, indent=2))
    if not entries:
        print_message(f"Error: found no microscopy file in {', '.join(inputs)}")
    if not entries or any("error" in entry for entry in entries):
        click.get_current_context().exit(EXIT_FAILURE)


def _print_dataset(entry: "DatasetEntry", series_indices: tuple[int, ...]) -> None:
    from tqdm import tqdm

    file_count, result = len(entry["files"]), entry["result"]
    files = f" in {format_count(file_count, 'file')}" if file_count > 1 else ""
    print_result(f"{entry['file']}: {_get_format_title(entry['format'])}{files}")
    for position, image in enumerate(entry["images"]):
        if len(entry["images"]) > 1:
            _print_row(f"Series {series_indices[position] if series_indices else position}", image["name"])
        _print_image(image)
    size = tqdm.format_sizeof(result["bytes"], "B") + " before compression" * result["compressed"]
    _print_row("Would write", _get_format_title(result["format"]), size)
    _print_row("Would copy", *result["copied"])
    _print_row("Would drop", *result["dropped"])


def _print_image(image: "ImageEntry") -> None:
    calibration, neighbours_axis = image["calibration"], image["neighbours_axis"]
    sizes = (f"{axis} {size}" for axis, size in zip(image["axes"], image["shape"], strict=True))
    _print_row("Axes", *sizes, image["dtype"])
    for axis in sorted(set("IQ") & set(image["axes"])):
        _print_row("", f"{axis} is an axis that the file does not name: --axes can, as in --axes TYX")
    values = {
        "pixel width {:.4g} µm": calibration["pixel_width_um"],
        "height {:.4g} µm": calibration["pixel_height_um"],
        "z step {:.4g} µm": calibration["z_step_um"],
        "interval {:.4g} s": calibration["interval_s"],
    }
    texts = [expand_exponents(template.format(value)) for template, value in values.items() if value]
    _print_row("Calibration", *(texts or ["none"]))
    _print_row("Channels", *(calibration["channel_names"] or ()))
    for channel_number, noise in enumerate(image["noise"], 1):
        label = f"Noise of C {channel_number}" if len(image["noise"]) > 1 else "Noise"
        _print_row(label, expand_exponents(str(noise["summary"])))
    mode = f"with neighbours along {neighbours_axis}" if neighbours_axis else "each plane alone"
    _print_row("Would denoise", image["method"], mode, f"to {image['result_dtype']}")
    _print_row("Not denoised", *image["not_denoised"])


def _print_row(label: str, *values: str) -> None:
    if values:
        print_result(f"  {label:13} {', '.join(values)}")


def _get_format_title(format_name: str) -> str:
    return _FORMAT_TITLES.get(format_name.lower(), f"TIFF ({format_name})")
