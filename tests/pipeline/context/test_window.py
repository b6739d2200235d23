"""Which planes are in each context mean."""

import numpy as np
import pytest
from scipy import ndimage

from fastdenoise.methods.blocks import Halo
from fastdenoise.network.multiplane import LONG_CONTEXT, MAX_PLANE_HALO, NEAR_RANGES, SECONDARY_CONTEXT
from fastdenoise.pipeline.axes import PlaneStack
from fastdenoise.pipeline.context.plan import ContextPlan, plan_context
from fastdenoise.pipeline.context.window import ContextWindow
from tests.images import add_noise, create_texture

FULL_PLAN = ContextPlan("T", near_halo=15, group_halo=8, uses_secondary=False)


def load_contexts(planes, chunk_length, plan=FULL_PLAN, first_chunk=0):
    def load_chunk(index, out):
        out[...] = planes[index * chunk_length :][:chunk_length]

    window = ContextWindow(plan, planes.shape, chunk_length, load_chunk, {0: load_chunk}.get)
    return map(window.load_context, range(first_chunk, -(-len(planes) // chunk_length)))


def compute_member_weights(length, chunk_length, plan=FULL_PLAN):
    """Return (plane, mean, member): the weight of each plane of the series in each plane's context means."""
    planes = np.eye(length, dtype=np.float32)[:, None, :, None]  # plane t is 1 at column t
    return np.concatenate(
        [
            np.einsum("nkj,nkjt->nkt", context.weights, context.pool[context.indices, 0, :, 0])
            for context in load_contexts(planes, chunk_length, plan)
        ]
    )


@pytest.mark.parametrize(("length", "chunk_length"), [(2, 8), (20, 1), (70, 4), (70, 32), (300, 64)])
def test_near_means_cover_their_offsets(length, chunk_length):
    weights = compute_member_weights(length, chunk_length)
    offsets = np.arange(length) - np.arange(length)[:, None]
    expected = np.stack([(offsets >= first) & (offsets <= last) for first, last in NEAR_RANGES], axis=1)
    np.testing.assert_array_equal(weights[:, : len(NEAR_RANGES)], expected)


@pytest.mark.parametrize("chunk_length", [4, 16, 128])
def test_long_means_exclude_the_plane_and_have_no_step(chunk_length):
    before, after = compute_member_weights(330, chunk_length)[:, LONG_CONTEXT].swapaxes(0, 1)
    assert not np.triu(before).any() and not np.tril(after).any()
    np.testing.assert_allclose([before[165].sum(), after[165].sum()], 112, rtol=1e-5)
    assert max(np.abs(np.diff(side, axis=0)).max() for side in (before, after)) < 1.001 / 16


@pytest.mark.parametrize("neighbours", [1, 7, 20, 47, 64, "auto"])
def test_no_member_lies_beyond_the_neighbour_limit(neighbours):
    plan = plan_context(PlaneStack(np.empty((330, 1, 330)), "TYX"), Halo(0, MAX_PLANE_HALO, 1), neighbours)
    planes, members = np.nonzero(compute_member_weights(330, 16, plan).any(axis=1))
    assert (
        np.abs(planes - members).max()
        <= plan.halo
        <= (MAX_PLANE_HALO if neighbours == "auto" else neighbours)
    )
    assert np.abs(planes - members).max() >= plan.halo - 1


def test_large_planes_get_fewer_neighbours():
    def plan_side(side):
        stack = PlaneStack(np.broadcast_to(np.uint8(0), (500, side, side)), "TYX")
        return plan_context(stack, Halo(0, MAX_PLANE_HALO, 1), "auto")

    assert [plan_side(side).halo for side in (2048, 4096, 8192)] == [MAX_PLANE_HALO, 7, 1]
    assert plan_side(16384) is None


def test_blank_and_repeated_planes_are_skipped():
    planes = add_noise(np.zeros((9, 8, 8, 1)), 1)
    planes[2], planes[6] = np.nan, planes[5]
    (context,) = load_contexts(planes, 16)
    assert context.indices[3, :2, 0].tolist() == [1, 0]
    assert context.indices[5, 5:7, 0].tolist() == [7, 8]
    assert context.plane_counts[4].sum() == 6


@pytest.mark.parametrize("velocity", [(0, 0), (0.25, -0.125), (2, -1)])
def test_members_are_aligned_to_a_drift(velocity):
    scene = create_texture((200, 200), 1.5, 2)
    moved = [ndimage.shift(scene, np.multiply(velocity, time))[70:166, 20:116] for time in range(20)]
    (context,) = load_contexts(add_noise(np.stack(moved)[..., None], 1), 32)
    is_near = context.weights[:, : len(NEAR_RANGES)] > 0
    offsets = (context.indices - context.centre_indices[:, None, None])[:, : len(NEAR_RANGES)][is_near]
    errors = context.shifts[:, : len(NEAR_RANGES)][is_near] - offsets[:, None] * velocity
    assert np.abs(errors).max() < 1


def test_context_ends_at_a_scene_cut():
    scenes = [create_texture((64, 64), 3, 3, seed) for seed in (0, 1)]
    (context,) = load_contexts(add_noise(np.stack([scenes[0]] * 5 + [scenes[1]] * 3)[..., None], 1), 8)
    assert context.plane_counts.sum(axis=1).tolist() == [4] * 5 + [2] * 3


def test_pure_noise_has_no_shifts_or_cuts():
    (context,) = load_contexts(add_noise(np.zeros((16, 48, 48, 1)), 1), 16)
    assert not context.shifts.any()
    assert (context.plane_counts.sum(axis=1) == 15).all()


@pytest.mark.parametrize("chunk_length", [1, 64])
def test_long_means_do_not_count_blank_planes(chunk_length):
    planes = add_noise(np.zeros((120, 8, 8, 1)), 1)
    planes[40:] = np.nan  # an aborted acquisition
    context = next(load_contexts(planes, chunk_length))
    assert context.plane_counts[0, LONG_CONTEXT].tolist() == [0, 24]


def test_a_frozen_series_has_no_context():
    (context,) = load_contexts(add_noise(np.zeros((1, 8, 8, 1)), 1).repeat(60, axis=0), 64)
    assert not context.weights.any()


def test_a_repeat_on_the_secondary_axis_is_skipped():
    volumes = add_noise(np.zeros((3, 4, 8, 8, 1)), 1)
    volumes[0, 2] = volumes[1, 2]

    def create_loader(offset):
        return lambda index, out: np.copyto(out, volumes[1 + offset])

    plan = ContextPlan("Z", near_halo=15, group_halo=0, uses_secondary=True)
    context = ContextWindow(plan, volumes.shape[1:], 4, create_loader(0), create_loader).load_context(0)
    assert context.plane_counts[:, SECONDARY_CONTEXT].T.tolist() == [[1, 1, 0, 1], [1, 1, 1, 1]]


@pytest.mark.parametrize("blank_index", [np.s_[8], np.s_[7:12], np.s_[..., 1]])
def test_drift_is_followed_across_blank_planes_and_samples(blank_index):
    scene = create_texture((128, 128), 1.5, 3)
    clean = np.stack([scene[2 * time :, time:][:64, :64] for time in range(20)])
    planes = add_noise(clean[..., None].repeat(2, axis=3), 1)
    planes[blank_index] = np.nan
    (context,) = load_contexts(planes, 32)
    is_near = context.weights[:, : len(NEAR_RANGES)] > 0
    is_near[np.isnan(planes).all(axis=(1, 2, 3))] = False
    offsets = (context.indices - context.centre_indices[:, None, None])[:, : len(NEAR_RANGES)][is_near]
    np.testing.assert_array_equal(context.shifts[:, : len(NEAR_RANGES)][is_near], offsets[:, None] * (-2, -1))


@pytest.mark.parametrize("blank_count", [1, 6, 20])
def test_a_cut_behind_blank_planes_does_not_depend_on_the_first_chunk(blank_count):
    scenes = [create_texture((32, 32), 2, 3, seed) for seed in (0, 1)]
    planes = add_noise(np.stack([scenes[0]] * 40 + [scenes[1]] * 30)[..., None], 1)
    planes[40 - blank_count : 40] = np.nan
    expected = [context.plane_counts for context in load_contexts(planes, 2)]
    assert not expected[20][0, :5].any()
    for first_chunk in range(20, 30):
        context = next(load_contexts(planes, 2, first_chunk=first_chunk))
        np.testing.assert_array_equal(context.plane_counts, expected[first_chunk])
