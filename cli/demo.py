"""fastdenoise demo"""

from pathlib import Path

import click

from .terminal import print_message, print_result


@click.command("demo", short_help="Denoise a synthetic stack, and report the gain.")
@click.option("--output", "-o", type=click.Path(path_type=Path), metavar="DIR", help="Save the stacks there.")
@click.option("--overwrite", is_flag=True, help="Replace the stacks of an earlier demo.")
def run_demo_command(output: Path | None, overwrite: bool) -> None:
    """Simulate a noisy recording of neurons, denoise it blind, and compare it with the ground truth."""
    from fastdenoise.batch.discovery import expand_home
    from fastdenoise.diagnostics.demo import DEMO_FILE_NAMES, check_demo_directory, run_demo, save_demo
    from fastdenoise.diagnostics.doctor import count_cached_kernels

    output = output and Path(expand_home(str(output)))
    if output:
        check_demo_directory(output, overwrite)
    if not count_cached_kernels():
        print_message("The first run compiles for this CPU, which takes 10 to 20 seconds.")
    result = run_demo()
    frame_count, height, width = result.denoised.shape
    noisy_psnr, psnr = result.noisy_psnr, result.denoised_psnr
    print_result(
        f"Simulated {frame_count} frames of {width} x {height} pixels: firing neurons, in dim light."
    )
    print_result(
        f"Denoised them in {result.elapsed_seconds:.1f} s, without the noise level or the ground truth."
    )
    print_result(f"  Noise       sigma {result.measured_sigma:.1f} measured, {result.true_sigma:.1f} true")
    print_result(f"  PSNR        {noisy_psnr:.1f} dB -> {psnr:.1f} dB ({psnr - noisy_psnr:+.1f} dB)")
    print_result(
        f"  Brightness  {result.mean_ratio:.1%} of the truth, and {result.peak_ratio:.1%} at the peaks"
    )
    if output:
        save_demo(result, output, overwrite)
        print_result(f"Saved {', '.join(DEMO_FILE_NAMES)} in {output}")
    else:
        print_result("To save the stacks:   fastdenoise demo -o demo")
    print_result("To denoise your own:  fastdenoise denoise stack.tif -o clean.tif")
