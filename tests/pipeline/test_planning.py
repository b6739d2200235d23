"""The neighbour axes, and the noise that only a stack reveals."""

import numpy as np
import pytest
from scipy import ndimage, signal

import fastdenoise as fd
from fastdenoise.config import create_config
from fastdenoise.noise.estimation.variogram import estimate_row_sigma
from fastdenoise.pipeline.axes import PlaneStack
from fastdenoise.pipeline.planning import plan_channel, plan_stack, sample_noise
from tests.images import add_noise, create_scene, create_texture


@pytest.mark.parametrize(
    ("sigmas", "along", "primary_axis", "has_secondary"),
    [
        ((0, 4, 2, 2), None, "Z", True),
        ((4, 0, 2, 2), None, "T", True),
        ((4, 4, 2, 2), None, "T", True),
        ((4, 0, 2, 2), "z", "Z", False),
    ],
)
def test_primary_axis_is_the_one_that_changes_less(sigmas, along, primary_axis, has_secondary):
    image = add_noise(create_texture((12, 12, 40, 40), sigmas, 20))
    stack = plan_stack(image, create_config(axes="TZYX", along=along))
    assert (stack.primary_axis, stack.secondary_dimension is not None) == (primary_axis, has_secondary)


@pytest.mark.parametrize(
    ("mix_planes", "expected"),
    [
        (lambda noise: noise, (0, 0)),
        (lambda noise: ndimage.uniform_filter1d(noise, 4, axis=0, mode="wrap"), (0.75, 0.25)),
        (lambda noise: signal.lfilter([1], [1, -0.5], noise, axis=0), (0.5, 0.125)),
    ],
)
def test_shared_noise_is_measured_at_its_full_variance(mix_planes, expected):
    noise = mix_planes(add_noise(np.zeros((48, 96, 96))))
    plan = plan_channel(PlaneStack(create_scene(96, 96) + noise, "TYX"), 0, create_config())
    assert [plan.sample.correlation.get_correlation(lag) for lag in (1, 3)] == pytest.approx(
        expected, abs=0.05
    )
    assert plan.noise.sigma(100) == pytest.approx(noise.std(), rel=0.05)


@pytest.mark.parametrize("contrast", [3, 30, 1000])
@pytest.mark.parametrize("sigmas", [(2, 0.7, 0.7), (4, 1.5, 1.5)])
def test_a_slowly_changing_texture_is_not_shared_noise(contrast, sigmas):
    stack = PlaneStack(add_noise(create_texture((24, 96, 96), sigmas, contrast), 1), "ZYX")
    assert sample_noise(stack, 0).correlation.independent_distance == 1


def test_a_correlation_longer_than_the_sample_turns_neighbours_off(caplog):
    noise = ndimage.uniform_filter1d(add_noise(np.zeros((64, 64, 64))), 32, axis=0, mode="wrap")
    assert not fd.fit(create_scene(64, 64) + noise, effort="fast").uses_neighbours
    assert "share their noise" in caplog.text


@pytest.mark.parametrize("row_sigma", [0, 0.15, 0.6])
def test_row_noise_is_measured(row_sigma):
    rows = np.random.default_rng(1).normal(0, row_sigma, (24, 64, 1))
    still_stripes = np.random.default_rng(2).normal(0, 3, (64, 1))
    run = add_noise(create_texture((24, 64, 64), 2, 3) + still_stripes + rows, 1)[..., None]
    assert estimate_row_sigma([run]) == pytest.approx(row_sigma, rel=0.2)


def test_row_noise_is_measured_despite_padding_and_repeated_planes():
    rows = np.random.default_rng(1).normal(0, 0.5, (24, 64, 1))
    run = add_noise(np.zeros((24, 64, 64)) + rows, 1)[..., None].repeat(2, axis=0)
    run[:, :, :3] = np.nan
    assert estimate_row_sigma([run]) == pytest.approx(0.5, rel=0.2)


def test_an_invalid_pixel_does_not_change_the_primary_axis():
    image = add_noise(create_texture((12, 12, 40, 40), (0, 4, 2, 2), 20))
    image[..., 20, 20] = np.nan
    assert plan_stack(image, create_config(axes="TZYX")).primary_axis == "Z"


@pytest.mark.parametrize("blank_value", [0, np.nan])
def test_shared_noise_is_measured_despite_a_blank_plane(blank_value):
    noise = ndimage.uniform_filter1d(add_noise(np.zeros((24, 96, 96))), 4, axis=0, mode="wrap")
    image = create_scene(96, 96) + noise
    image[10] = blank_value
    correlation = sample_noise(PlaneStack(image, "TYX"), 0).correlation
    assert correlation.get_correlation(1) == pytest.approx(0.75, abs=0.05)


def test_blank_or_tiny_planes_are_not_copies():
    stack = add_noise(np.stack([create_scene(48, 48)] * 4))
    assert fd.fit(stack[:, :5, :5], axes="TYX", effort="fast", noise=20).uses_neighbours
    stack[[0, -1]] = 0
    assert fd.fit(stack, axes="TYX", effort="fast").uses_neighbours


def test_copies_in_one_channel_are_reported_despite_an_invalid_pixel(caplog):
    stack = add_noise(np.broadcast_to(create_scene(48, 48), (2, 6, 48, 48)))
    stack[1], stack[..., 0, 0] = stack[1, 0], np.nan
    assert fd.fit(stack, axes="CTYX", effort="fast", noise=20).uses_neighbours
    assert "channel 1: the planes are copies" in caplog.text and "channel 0" not in caplog.text


def test_given_noise_is_not_anchored_at_a_no_data_marker():
    stack = add_noise(np.full((8, 48, 48), 100))
    stack[:, :30] = -3.4e38
    result = fd.denoise(stack, effort="fast", noise=20)
    assert result[:, 30:].std() < 5
    np.testing.assert_array_equal(result[:, :30], stack[:, :30])
