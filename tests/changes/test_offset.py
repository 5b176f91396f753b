"""Estimation of the offset between extracted roads and a map."""

import re
from itertools import pairwise

import numpy as np
import pytest
import shapely

import roadextract
from tests.drawn_maps import CORNER, georeference_lines, make_winding_grid, save_map, save_run
from tests.support import run_command, run_failing_command


def compare_lines(tmp_path, extracted_lines, map_lines, side_m=800, **options):
    roads = save_run(tmp_path / "roads.gpkg", extracted_lines, (0, 0, side_m, side_m))
    return roadextract.compare(roads, save_map(tmp_path / "map.gpkg", map_lines, 4326), **options)


@pytest.mark.parametrize("shift", [(7, 7), (-15, 2), (0, -26)])
def test_compare_estimates_offset_and_shifts_candidates(tmp_path, shift):
    rng = np.random.default_rng(0)
    lines = make_winding_grid(rng)
    is_unmapped = rng.random(len(lines)) < 0.15
    result = compare_lines(tmp_path, lines, lines[~is_unmapped] + shift)
    summary = result.summary()
    assert (summary["offset_east_m"], summary["offset_north_m"]) == pytest.approx(shift, abs=0.3)
    assert f"the map lies {summary['offset_m']:.1f} m from the imagery" in str(result)
    assert summary["missing_km"] == 0
    assert (
        result.new.union_all().hausdorff_distance(georeference_lines(lines[is_unmapped] + shift).union_all())
        < 1
    )


def test_compare_estimates_spatially_varying_offset(tmp_path):
    lines = make_winding_grid(np.random.default_rng(1), side=30)
    # Rotate and scale the map, so that opposite corners are offset by 15 m in opposite directions.
    warped = lines + (lines - 1500) @ np.array([[0.005, 0.005], [-0.005, 0.005]])
    result = compare_lines(tmp_path, lines, warped, 3000)
    assert (result.summary()["new_km"], result.summary()["missing_km"]) == (0, 0)
    points = shapely.points(shapely.get_coordinates(result.matched.geometry))[::20]
    assert np.percentile(shapely.distance(shapely.multilinestrings(warped + CORNER), points), 95) < 1


def test_negligible_offset_is_not_applied(tmp_path):
    rng = np.random.default_rng(2)
    lines = make_winding_grid(rng)
    result = compare_lines(tmp_path, lines, lines + rng.normal(0, 1, (len(lines), 1, 2)) + (0.5, 0))
    assert result.summary()["offset_m"] == 0
    assert result.matched.union_all().equals(georeference_lines(lines).union_all())


def test_unrelated_map_is_rejected_unless_its_offset_is_given(tmp_path):
    rng = np.random.default_rng(3)
    lines = make_winding_grid(rng), rng.uniform(0, 800, (25, 2, 2))
    with pytest.raises(roadextract.RoadExtractError, match="seems displaced"):
        compare_lines(tmp_path, *lines)
    assert compare_lines(tmp_path, *lines, offset=(0, 0)).summary()["new_km"] > 10


def test_map_beyond_max_offset_is_rejected_with_its_distance(tmp_path):
    lines = make_winding_grid(np.random.default_rng(5))
    roads = save_run(tmp_path / "roads.gpkg", lines, (0, 0, 800, 800))
    arguments = (
        "compare",
        roads,
        save_map(tmp_path / "map.gpkg", np.add(lines, (48, -64))),
        "-o",
        tmp_path / "d.gpkg",
    )
    assert re.search("lies 80 m from the imagery.*--max-offset 90", run_failing_command(*arguments))
    for options in (("--max-offset", 90), ("--offset", "48,-64")):
        summary = run_command(*arguments, *options, "--overwrite")
        assert (summary["new_km"], summary["offset_m"]) == pytest.approx((0, 80), abs=0.05)


def create_grid_with_alleys(alley_offset_m):
    """Return the blocks of streets, of an alley parallel to each, and of the cross streets."""
    rows, columns = range(40, 720, 80), range(100, 701, 200)
    streets = np.array([[(west, y), (east, y)] for y in rows for west, east in pairwise(columns)], float)
    cross_streets = np.array(
        [[(x, south), (x, north)] for x in columns for south, north in pairwise(rows)], float
    )
    return streets, np.add(streets, (0, alley_offset_m)), cross_streets


@pytest.mark.parametrize("seed", range(24))
def test_aligned_map_is_never_shifted_whatever_fraction_is_absent(tmp_path, seed):
    rng = np.random.default_rng(seed)
    streets, alleys, cross_streets = create_grid_with_alleys(rng.uniform(12, 29))
    shared = np.concatenate([streets, cross_streets]) if seed % 4 else make_winding_grid(rng)
    detected, mapped = (shared[rng.random(len(shared)) > rng.uniform(0, 0.95)] for _ in range(2))
    if seed % 2:
        detected = np.concatenate([detected, alleys])
    elif seed % 4:
        mapped = np.concatenate([mapped, alleys])
    try:
        assert compare_lines(tmp_path, detected, mapped).summary()["offset_m"] == 0
    except roadextract.RoadExtractError as error:  # The two sides have almost no road in common.
        assert "`offset`" in str(error)


def test_unmapped_road_parallel_to_a_mapped_one_is_new(tmp_path, caplog):
    summary = compare_lines(tmp_path, [[(0, 420), (800, 420)]], [[(0, 400), (800, 400)]]).summary()
    assert (summary["offset_m"], summary["new_km"]) == (0, 0.8)
    assert "0.0,-20.0" in caplog.text


@pytest.mark.parametrize("shift", [(12, -9), (0, 15)])
def test_offset_of_a_rectangular_grid_is_found(tmp_path, shift):
    lines = np.concatenate(create_grid_with_alleys(0)[::2])
    summary = compare_lines(tmp_path, lines, lines + shift).summary()
    assert (summary["offset_east_m"], summary["offset_north_m"]) == pytest.approx(shift, abs=0.3)


def test_parallel_streets_in_two_directions_need_an_explicit_offset(tmp_path):
    streets, _, cross_streets = create_grid_with_alleys(0)
    alleys = np.concatenate([np.add(streets[:12], (0, 20)), np.add(cross_streets[:16], (15, 0))])
    mapped = np.concatenate([streets, cross_streets])
    with pytest.raises(roadextract.RoadExtractError, match=r"`offset` -15\.0,-20\.0 if"):
        compare_lines(tmp_path, alleys, mapped)
    assert compare_lines(tmp_path, alleys, mapped, offset=(0, 0)).summary()["matched_km"] == 0


def test_zero_max_offset_disables_alignment(tmp_path):
    lines = make_winding_grid(np.random.default_rng(4))
    summary = compare_lines(tmp_path, lines, np.add(lines, 10), max_offset_m=0).summary()
    assert summary["offset_m"] == 0
    assert min(summary["new_km"], summary["missing_km"]) > 5
