import tracemalloc

import numpy as np
import pytest
from scipy import fft, ndimage

import fastdenoise as fd
from fastdenoise.pipeline import reader, tiling
from tests.images import add_noise, compute_gain_db, compute_rms, create_colour_scene, create_scene


def denoise_stack(stack, **options):
    return fd.denoise(stack, **{"effort": "fast", "axes": "TYX" if stack.ndim == 3 else "TYXS", **options})


def measure_gains(clean, stack=None, **options):
    stack = add_noise(clean) if stack is None else stack
    errors = denoise_stack(stack, neighbours=0) - clean, denoise_stack(stack, **options) - clean
    return np.array([compute_gain_db(*pair) for pair in zip(*errors, strict=True)])


@pytest.mark.parametrize(("length", "min_gain"), [(2, 0.8), (3, 1.4), (5, 2.4), (16, 4), (37, 5.2)])
def test_every_plane_of_a_still_scene_gains(length, min_gain):
    assert measure_gains(np.stack([create_scene(96, 96)] * length)).min() > min_gain


def test_colour_gains():
    assert measure_gains(np.stack([create_colour_scene(64, 64)] * 9)).min() > 2.5


def test_a_drifting_and_bleaching_scene_gains():
    spectrum, path = (
        fft.fft2(create_scene(192, 192)),
        np.random.default_rng(0).uniform(-1, 1.5, (16, 2)).cumsum(axis=0),
    )
    moved = np.stack([fft.ifft2(ndimage.fourier_shift(spectrum, shift)).real for shift in path])
    assert measure_gains(moved[:, 24:-24, 24:-24] * np.linspace(1, 0.7, 16)[:, None, None]).mean() > 2.8


@pytest.mark.parametrize("scenes", [range(2), range(3), range(18), [0] * 7 + [1] * 9], ids=str)
def test_unrelated_planes_and_cuts_are_close_to_single_plane_quality(scenes):
    assert measure_gains(np.stack([create_scene(96, 96, seed) for seed in scenes])).min() > -1


def test_repeated_frames_do_not_count_as_independent():
    clean = np.stack([create_scene(96, 96)] * 12)
    assert measure_gains(clean, add_noise(clean[:1]).repeat(12, axis=0)).min() > -0.1


def test_neighbours_limits_the_planes_that_affect_a_result():
    clean = np.stack([create_scene(64, 64)] * 9)
    stack = add_noise(clean)
    model, changed = (
        fd.fit(stack, effort="fast", neighbours=2),
        np.concatenate([add_noise(clean[:1], seed=1), stack[1:]]),
    )
    assert (model.apply(changed) != model.apply(stack)).any(axis=(1, 2)).tolist() == [True] * 3 + [False] * 6
    assert measure_gains(clean, neighbours=2)[2:-2].min() > 2.3


def test_channels_and_positions_never_mix():
    stack = add_noise(np.broadcast_to(create_scene(48, 48), (2, 5, 2, 48, 48)))
    model, changed = fd.fit(stack, effort="fast", axes="PTCYX"), stack.copy()
    changed[1, 2, 0] = add_noise(create_scene(48, 48), seed=1)
    assert (model.apply(changed) != model.apply(stack)).any(axis=(1, 3, 4)).tolist() == [
        [False, False],
        [True, False],
    ]


@pytest.mark.parametrize("decay", [0, 0.8])
def test_events_keep_their_amplitude_and_timing(decay):
    y, x = np.mgrid[:96, :96] % 24
    cells, background = np.hypot(y - 11, x - 11) <= 4, create_scene(96, 96) / 4
    clean = np.stack([background] * 40)
    clean[18:, cells] += 60 * decay ** np.arange(22)[:, None]
    trace = (denoise_stack(add_noise(clean)) - background)[:, cells].mean(axis=1) / 60
    np.testing.assert_allclose(trace, (clean - background)[:, cells].mean(axis=1) / 60, atol=0.1)


def test_plane_means_do_not_flicker():
    stack = add_noise(np.stack([create_scene(64, 64)] * 40))
    assert denoise_stack(stack).mean(axis=(1, 2)).std() < 1.1 * stack.mean(axis=(1, 2)).std()


def test_stable_fine_structure_stays_in_the_time_average():
    stack = add_noise(np.stack([add_noise(create_scene(32, 40) / 4, 12, seed=1)] * 600))
    assert compute_rms((denoise_stack(stack) - stack).mean(axis=0)) < 2 * 20 / np.sqrt(600)


@pytest.mark.parametrize("photons", [0.1, 0.5, 3])
def test_sparse_counts_keep_their_mean_and_improve(photons):
    clean = np.stack([create_scene() / create_scene().mean() * photons] * 32)
    stack = np.random.default_rng(0).poisson(clean).astype(np.uint8)
    assert denoise_stack(stack).mean() == pytest.approx(photons, rel=0.02)
    assert measure_gains(clean, stack).mean() > 4


def test_invalid_pixels_blank_frames_and_moving_padding_pass_through():
    clean = np.stack([create_scene(64, 64)] * 10)
    stack = add_noise(clean)
    stack[0], stack[3, 10:20, 10:20], stack[4, 5, 5], stack[6, :, :5], stack[7, -3:] = 0, np.nan, np.inf, 0, 0
    invalid_mask = ~np.isfinite(stack) | (stack == 0)
    result = denoise_stack(stack)
    np.testing.assert_array_equal(result[invalid_mask], stack[invalid_mask])
    assert compute_rms((result - clean)[~invalid_mask]) < 4


def test_a_stream_can_start_anywhere(monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_VALUE_COUNT", 4 * 32 * 32)
    stack = add_noise(np.stack([np.roll(create_scene(32, 32), t // 50, 1) for t in range(300)]))
    model = fd.fit(stack, effort="fast")
    expected = model.apply(stack)
    for start in (37, 270):
        np.testing.assert_array_equal(
            [plane for _, plane in model.stream(stack, start=start)], expected[start:]
        )


def test_memory_does_not_grow_with_the_length(monkeypatch):
    monkeypatch.setattr(reader, "_CHUNK_VALUE_COUNT", 8 * 64 * 64)
    stack = add_noise(np.stack([create_scene(64, 64)] * 900))
    model, peaks = fd.fit(stack, effort="fast", threads=1), []
    for length in (20, 300, 900):
        tracemalloc.start()
        assert sum(1 for _ in model.stream(stack[:length], check=False)) == length
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.15 * peaks[1]


@pytest.mark.parametrize("value", [65535, 1e6, 9.97e36, -3.4e38])
def test_an_outlier_stays_in_its_plane(value):
    clean = np.stack([create_scene(64, 64)] * 16)
    stack = add_noise(clean, 3)
    stack[5, 30, 30] = value
    result = denoise_stack(stack)
    assert result[5, 30, 30] == pytest.approx(value, rel=0.01)
    assert np.abs(np.delete(result - clean, 5, axis=0)).max() < 20


def test_a_weak_oscillation_on_a_static_background_is_kept():
    y, x = np.mgrid[:96, :96] % 32
    cells, is_active = np.hypot(y - 16, x - 15) <= 4, np.arange(32) % 4 < 2
    stack = add_noise(create_scene(96, 96) + 20 * is_active[:, None, None] * cells)
    trace = denoise_stack(stack, effort="balanced")[:, cells].mean(axis=1)
    assert trace[is_active].mean() - trace[~is_active].mean() > 0.6 * 20


@pytest.mark.parametrize(
    ("kind", "min_gain"), [("running mean", 1), ("interpolated", 1), ("rescaled copies", -0.1)]
)
def test_planes_that_share_their_noise_are_no_worse_than_single_planes(kind, min_gain):
    clean = np.stack([create_scene(96, 96)] * 24)
    independent = add_noise(clean)
    stack = {
        "running mean": ndimage.uniform_filter1d(independent, 4, axis=0),
        "interpolated": ndimage.zoom(independent[:12], (2, 1, 1), order=1),
        "rescaled copies": independent[0] * np.linspace(1, 1.001, 24)[:, None, None],
    }[kind]
    gains = measure_gains(clean, stack)
    assert gains.min() > -0.1 and gains.mean() > min_gain


def test_both_t_and_z_are_used_unless_along_is_given():
    clean = np.broadcast_to(create_scene(48, 48), (3, 4, 48, 48))
    stack = add_noise(clean)
    both, one = (denoise_stack(stack, axes="TZYX", along=along) for along in (None, "Z"))
    assert compute_gain_db(one - clean, both - clean) > 0.5
    np.testing.assert_array_equal(
        one[1], fd.fit(stack, axes="TZYX", along="Z", effort="fast").apply(stack[1], "ZYX")
    )


def test_darkness_beside_sparse_photons_stays_dark():
    rates = np.where(np.arange(384) < 192, 0.002, 0.05)
    stack = np.random.default_rng(0).poisson(rates, (16, 64, 384)) + add_noise(np.zeros((16, 64, 384)), 0.01)
    result = denoise_stack(stack, noise=fd.NoiseModel(gain=1, read=0.01))
    assert result[..., :160].mean() == pytest.approx(stack[..., :160].mean(), rel=0.15)


def test_row_noise_is_removed():
    clean = np.stack([create_scene(64, 64) / 2] * 24)
    stack, rows = add_noise(clean), np.random.default_rng(1).normal(0, 6, (24, 64, 1))
    assert compute_rms(denoise_stack(stack + rows) - clean) < 1.25 * compute_rms(denoise_stack(stack) - clean)


def test_hot_pixels_do_not_move_with_a_drift():
    scene = create_scene(128, 128)
    clean = np.stack([scene[time : time + 64, :64] for time in range(32)])
    stack = add_noise(clean)
    with_hot_pixel = stack.copy()
    with_hot_pixel[:, 30, 30] += 600
    change = denoise_stack(with_hot_pixel, noise=20) - denoise_stack(stack, noise=20)
    assert change[:, 30, 30].mean() > 500
    change[:, 28:33, 28:33] = 0
    assert np.abs(change).max() < 20


@pytest.mark.parametrize("shape", [(2, 2, 3), (3, 1, 50), (40, 5, 3), (5, 17, 33, 2), (4, 20, 20, 5)])
def test_tiny_planes_and_any_sample_count_are_denoised(shape):
    stack = add_noise(np.full(shape, 100))
    assert compute_rms(denoise_stack(stack, noise=20, effort="balanced") - 100) < compute_rms(stack - 100)


def test_grey_saved_as_colour_stays_grey():
    result = denoise_stack(add_noise(np.stack([create_scene(64, 64)] * 6))[..., None].repeat(3, axis=3))
    assert np.ptp(result, axis=3).max() < 1e-3
    assert compute_rms(result[..., 0] - create_scene(64, 64)) < 5


def test_tiles_of_a_drifting_stack_leave_no_seams(monkeypatch):
    stack = add_noise(np.stack([np.roll(create_scene(200, 230), 2 * time, axis=1) for time in range(6)]))
    expected = denoise_stack(stack)
    monkeypatch.setattr(tiling, "MAX_TILE_SIDE", 64)
    np.testing.assert_allclose(denoise_stack(stack), expected, atol=0.2)


def test_one_repeated_frame_does_not_turn_the_neighbours_off():
    stack = add_noise(np.stack([create_scene(96, 96)] * 16))
    stack[6] = stack[5]
    assert fd.fit(stack, effort="fast").uses_neighbours
