import os
import pickle
from pathlib import Path

import pytest
import tifffile

from fastdenoise.batch.fingerprint import compute_fingerprint, resolve_result_options
from fastdenoise.batch.job import JobConfig
from fastdenoise.batch.planning import plan_jobs
from fastdenoise.config import create_config
from fastdenoise.exceptions import SettingError
from tests.io.helpers import make_pixels, write_ome_set


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make_plan(names, output, **options):
    return plan_jobs(names, output, JobConfig(), **options)


def write_images(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(name, make_pixels(4, 4), ome=False)


def map_outputs(plan):
    return {str(job.input_path): str(job.output_paths[0]) for job in plan.jobs}


def test_directory_yields_tiffs_in_any_case_and_skips_the_rest():
    write_images(
        "in/a.TIF", "in/b.lsm", "in/c.stk", "in/c.tif", "in/._a.tif", "in/notes.txt", "in/sub/d.tiff"
    )
    plan = make_plan(["in"], "out")
    assert map_outputs(plan) == {
        "in/a.TIF": "out/a.TIF",
        "in/b.lsm": "out/b.tif",
        "in/c.stk": "out/c.stk.tif",
        "in/c.tif": "out/c.tif",
    }
    assert sorted(path.name for path in plan.skipped_paths) == ["._a.tif", "notes.txt", "sub"]


def test_recursion_mirrors_subdirectories_but_not_the_output_or_links():
    write_images("in/a.tif", "in/sub/deep/a.tif", "in/out/old.tif", "in/.cache/b.tif")
    Path("in/loop").symlink_to(".")
    plan = make_plan(["in"], "in/out", recursive=True)
    assert map_outputs(plan) == {"in/a.tif": "in/out/a.tif", "in/sub/deep/a.tif": "in/out/sub/deep/a.tif"}


def test_name_is_a_pattern_only_if_no_file_has_it():
    write_images("a[1].tif", "a1.tif", "a2.tif", "細胞 (1).tif")
    assert list(map_outputs(make_plan(["a[1].tif", "細胞 (1).tif"], "out"))) == ["a[1].tif", "細胞 (1).tif"]
    assert list(map_outputs(make_plan(["a[12].tif", "./a1.tif"], "out"))) == ["a1.tif", "a2.tif"]
    assert "no such file" in make_plan(["b*.tif"], "out").failures[0].error


@pytest.mark.parametrize("companion", [False, True])
def test_multi_file_dataset_is_one_job(companion):
    parts = write_ome_set(Path("in"), make_pixels(4, 4, 4), companion)
    for names in (["in"], ["in/z2.ome.tif", "in/z1.ome.tif"], ["in/*"]):
        plan = make_plan(names, "out")
        assert (map_outputs(plan), plan.skipped_paths) == ({"in/z0.ome.tif": "out/z0.ome.tif"}, [])
    parts[3].unlink()
    plan = make_plan(["in"], "out")
    assert (plan.jobs, len(plan.failures)) == ([], 1)


def test_two_inputs_never_share_an_output():
    write_images("a/x.tif", "b/x.tif", "b/y.tif")
    plan = make_plan(["a", "b"], "out")
    assert list(map_outputs(plan)) == ["a/x.tif", "b/y.tif"]
    assert "both a/x.tif and b/x.tif" in plan.failures[0].error
    with pytest.raises(SettingError, match="directory"):
        make_plan(["b"], "out.tif")


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_no_output_replaces_an_input(link):
    write_images("in/a.tif", "in/b.tif")
    Path("out").mkdir()
    Path("alias").symlink_to("in")
    link(Path("in/b.tif").absolute(), "out/a.tif")
    for output in ("in", "alias", "out/../in/", "new/../in/"):
        assert not make_plan(["in"], output).jobs
    plan = make_plan(["in"], "out")
    assert list(map_outputs(plan)) == ["in/b.tif"]
    assert "would replace the input in/b.tif" in plan.failures[0].error


def test_sequence_is_sorted_and_requires_every_file():
    write_images("in/t10.tif", "in/t2.tif", "in/T1.tif")
    (job,) = make_plan(["in/t10.tif", "in"], "out.tif", sequence=True).jobs
    assert [paths[0].name for paths in job.inputs] == ["T1.tif", "t2.tif", "t10.tif"]
    Path("in/t3.tif").touch()
    assert not make_plan(["in"], "out.tif", sequence=True).jobs


def test_output_of_an_unwritable_format_is_rejected():
    write_images("a.tif")
    with pytest.raises(SettingError, match=r"\.tif"):
        make_plan(["a.tif"], "a.jpg")


def test_fingerprint_depends_on_input_and_settings():
    write_images("a.tif")
    (job,) = make_plan(["a.tif"], "out").jobs
    before = compute_fingerprint(job, JobConfig())
    assert (
        compute_fingerprint(pickle.loads(pickle.dumps(job)), JobConfig(thread_count=1, overwrite=True))
        == before
    )
    assert compute_fingerprint(job, JobConfig({"seed": 1})) != before
    os.utime("a.tif", ns=(1, 1))
    assert compute_fingerprint(job, JobConfig()) != before


@pytest.mark.parametrize(
    "names",
    [
        ["rec.tif", "rec-1.tif", "rec-2.tif"],
        ["rec.tif", "rec (2).tif", "rec (10).tif"],
        ["rec.ome.tif", "rec-1.ome.tif"],
        ["rec.tif", "rec1.tif"],
    ],
)
def test_unnumbered_file_starts_its_sequence(names):
    write_images(*names)
    (job,) = make_plan(names[::-1], "out.tif", sequence=True).jobs
    assert [paths[0].name for paths in job.inputs] == names


def test_fingerprint_covers_every_option_that_affects_the_result():
    execution_options = {"axes", "device", "backend", "threads", "progress"}
    assert set(resolve_result_options({})) == set(vars(create_config())) - execution_options
