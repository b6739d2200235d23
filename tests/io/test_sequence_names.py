from pathlib import Path

import pytest

from fastdenoise.exceptions import DataError
from fastdenoise.io.sequence_names import check_time_sequence


@pytest.mark.parametrize(
    ("names", "axes"),
    [
        ([f"img_t{t}_ch{c}.tif" for t in range(3) for c in range(2)][:-1], "T,C=2,Y,X"),
        ([f"ch{c}/t{t}.tif" for c in range(2) for t in range(3)], "C=2,T,Y,X"),
        ([f"t{t}_{dye}.tif" for t in range(3) for dye in ("DAPI", "GFP")], "T,C=2,Y,X"),
    ],
)
def test_grid_of_names_is_rejected(names, axes):
    with pytest.raises(DataError, match=f"--axes {axes}"):
        check_time_sequence([*map(Path, names)])


@pytest.mark.parametrize(
    ("names", "axis"),
    [
        ("run_Cycle00001_Ch1_000001.tif run_Cycle00001_Ch2_000001.tif", "C"),
        ("ChanA/movie.tif ChanB/movie.tif", "C"),
        ("cell_w1.tif cell_w2.tif", "C"),
        ("cell_DAPI.tif cell_EGFP.tif", "C"),
        ("cell_488.tif cell_561.tif", "C"),
        ("run_Pos0.tif run_Pos1.tif", "P"),
    ],
)
def test_channel_or_position_files_are_not_joined_in_time(names, axis):
    with pytest.raises(DataError, match=f"--axes {axis}=2,T,Y,X"):
        check_time_sequence([*map(Path, names.split())])


@pytest.mark.parametrize("name", ["c{n}.tif", "batch{n}.tif", "GFP_{n}.tif", "rec{n}.tif"])
def test_running_numbers_are_not_taken_for_channels(name):
    check_time_sequence([Path(name.format(n=index)) for index in range(700)])


@pytest.mark.parametrize(
    "name", ["t{n}_ch0.tif", "t{n}_{n}55ms.tif", "f{n}_12-{m:02}-{s:02}.tif", "d{m}/t{n}.tif"]
)
def test_running_number_may_have_a_timestamp_or_directory(name):
    check_time_sequence([Path(name.format(n=index, m=index // 6, s=index % 6 * 10)) for index in range(24)])
