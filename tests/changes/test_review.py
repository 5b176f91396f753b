"""Transfer of review statuses and field values to a later comparison."""

import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pytest

from tests.drawn_maps import (
    CORNER,
    CRS,
    MAIN,
    georeference_lines,
    make_winding_grid,
    save_map,
    save_run,
    set_status,
)
from tests.scenes import save_raster
from tests.support import run_command, run_failing_command

SIDE_ROADS = [[(x, 200), (x, 200 - length)] for x, length in ((100, 180), (200, 140), (300, 100))]


@pytest.fixture
def prepare_compare(tmp_path):
    def build_arguments(lines, suffix=".gpkg"):
        roads, mapped = (
            save_run(tmp_path / "roads.gpkg", [MAIN, *lines]),
            save_map(tmp_path / "map.gpkg", [MAIN]),
        )
        return "compare", roads, mapped, "-o", tmp_path / f"diff{suffix}", "--overwrite"

    return build_arguments


def read_statuses(path):
    new = geopandas.read_file(path, layer=0).to_crs(CRS)
    return dict(zip((new.centroid.x - CORNER[0]).round(-1), new.status, strict=True))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_status_is_inherited_by_position_not_rank(prepare_compare, tmp_path, suffix):
    run_command(*prepare_compare(SIDE_ROADS, suffix))
    diff = tmp_path / f"diff{suffix}"
    assert set(read_statuses(diff).values()) == {"unreviewed"}
    set_status(diff, {1: "reject", 2: "accept"})
    run_command(*prepare_compare([[(50, 200), (50, 5)], *np.add(SIDE_ROADS, (1, 0))], suffix))
    assert read_statuses(diff) == {50: "unreviewed", 100: "reject", 200: "accept", 300: "unreviewed"}


def test_compare_resets_status_of_extended_candidate(prepare_compare, tmp_path, caplog):
    run_command(*prepare_compare(SIDE_ROADS))
    set_status(tmp_path / "diff.gpkg", {3: "accept"})
    run_command(*prepare_compare([*SIDE_ROADS[:2], [(300, 200), (300, 10)]]))
    assert read_statuses(tmp_path / "diff.gpkg")[300] == "unreviewed"
    assert read_statuses(tmp_path / "diff-backup1.gpkg")[300] == "accept"
    assert "diff-backup1.gpkg" in caplog.text


@pytest.mark.parametrize(("seed", "suffix"), list(enumerate([".gpkg", ".geojson", ".shp", ".gpkg"])))
def test_no_command_loses_a_review_decision(tmp_path, seed, suffix):
    rng, diff = np.random.default_rng(seed), tmp_path / f"diff{suffix}"
    mapped = save_map(tmp_path / "map.gpkg", [MAIN, np.add(MAIN, (5000, 0))])
    mask = save_raster(tmp_path / "mask.tif", np.pad(np.ones((6, 99), "uint8"), ((40, 40), (0, 0))))

    def read_decisions():
        """Return the position and status of each reviewed row, and the maximum count in one file."""
        files = (path for path in tmp_path.glob(f"diff*{suffix}") if len(path.suffixes) == 1)
        reviews = [{row for row in read_statuses(path).items() if row[1] != "unreviewed"} for path in files]
        return set().union(*reviews), max(map(len, reviews), default=0)

    for _ in range(4):
        east = rng.choice([0, 0, 5000])
        lines = [[(x, 200), (x, rng.choice([10, 110]))] for x in rng.choice(range(50, 400, 50), 4, False)]
        lines, box = np.add([MAIN, *lines], (east, 0)), (east, 0, east + 400, 400)
        roads = save_run(tmp_path / "roads.gpkg", lines, box)
        decisions, row_count = read_decisions()
        run_command("compare", roads, mapped, "-o", diff, "--overwrite")
        for command in (("vectorize", mask), ("update", mapped, diff)):
            run_failing_command(*command, "-o", diff, "--overwrite")
        actual_decisions, actual_count = read_decisions()
        assert actual_decisions >= decisions
        assert actual_count >= row_count
        set_status(
            diff, {int(rank): rng.choice(["accept", "reject"]) for rank in rng.choice([1, 2, 3, 4], 2)}
        )


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".parquet"])
def test_advice_for_a_changed_map_keeps_decisions_and_drawn_roads(prepare_compare, tmp_path, suffix):
    _, roads, mapped, _, diff, _ = arguments = prepare_compare(SIDE_ROADS)
    run_command(*arguments)
    set_status(diff, {1: "accept", 2: "reject"})
    drawn = geopandas.GeoDataFrame(
        {"status": ["accept"]}, geometry=georeference_lines([[(50, 200), (50, 290)]])
    )
    drawn.to_file(diff, layer="new", mode="a", promote_to_multi=True)
    save_map(mapped, [MAIN, [(350, 200), (350, 300)]])
    assert f"--review {diff}" in run_failing_command("update", mapped, diff, "-o", tmp_path / "updated.gpkg")
    second = tmp_path / f"second{suffix}"
    for options in (("--review", diff), ("--overwrite",)):
        assert run_command("compare", roads, mapped, "-o", second, *options)["candidates"] == 4
    assert run_command("update", mapped, second, "-o", tmp_path / "updated.gpkg")["added_km"] == 0.27
    assert not list(tmp_path.glob("*backup*"))


def test_review_survives_new_imagery_with_another_offset(tmp_path):
    lines, diff = make_winding_grid(np.random.default_rng(0)), tmp_path / "diff.gpkg"
    mapped = save_map(tmp_path / "map.gpkg", lines[1:])
    for shift in (0, 9):
        roads = save_run(tmp_path / "roads.gpkg", lines + shift, (0, 0, 800, 800))
        run_command("compare", roads, mapped, "-o", diff, "--overwrite")
        assert list(read_statuses(diff).values()) == ["reject" if shift else "unreviewed"]
        set_status(diff, {1: "reject"})


def test_overwrite_rejects_comparison_with_other_edits(prepare_compare, tmp_path):
    run_command(*prepare_compare(SIDE_ROADS))
    with closing(sqlite3.connect(tmp_path / "diff.gpkg")) as database, database:
        database.execute("ALTER TABLE matched ADD COLUMN note TEXT DEFAULT 'ask the council'")
    before = (tmp_path / "diff.gpkg").read_bytes()
    assert "has been edited" in run_failing_command(*prepare_compare(SIDE_ROADS))
    assert (tmp_path / "diff.gpkg").read_bytes() == before


def test_update_rejects_unknown_status(prepare_compare, tmp_path):
    run_command(*prepare_compare(SIDE_ROADS))
    set_status(tmp_path / "diff.gpkg", {1: "accepted"})
    assert "'accepted'" in run_failing_command(
        "update", tmp_path / "map.gpkg", tmp_path / "diff.gpkg", "-o", tmp_path / "u.gpkg"
    )


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_review_and_overwrite_keep_typed_fields(prepare_compare, tmp_path, suffix):
    _, roads, mapped, _, diff, _ = arguments = prepare_compare(SIDE_ROADS)
    run_command(*arguments)
    new = geopandas.read_file(diff, layer="new").sort_values("length_m")
    new = new.assign(status=["accept", "unreviewed", "unreviewed"], highway="track", name=["a", "b", None])
    new.assign(lanes=[1, 2, 3]).to_file(diff, layer="new")
    second = tmp_path / f"second{suffix}"
    prepare_compare([[(50, 200), (50, 5)], *SIDE_ROADS])
    for options in (("--review", diff), ("--overwrite",)):
        run_command("compare", roads, mapped, "-o", second, *options)
        actual = geopandas.read_file(second, layer=0).sort_values("length_m")
        assert actual["name"].fillna("").tolist() == ["a", "b", "", ""]
        assert actual.lanes.fillna(0).tolist() == [1, 2, 3, 0]
        assert (actual.highway == "track").tolist() == [True, False, False, False]
    assert not list(tmp_path.glob("*backup*"))
    for lines in (SIDE_ROADS[2:], [], SIDE_ROADS):
        prepare_compare(lines)
        run_command("compare", roads, mapped, "-o", second, "--overwrite")
    assert "b" in geopandas.read_file(tmp_path / f"second-backup1{suffix}", layer=0)["name"].tolist()


def test_overwrite_keeps_added_field(prepare_compare, tmp_path):
    run_command(*prepare_compare(SIDE_ROADS))
    with closing(sqlite3.connect(tmp_path / "diff.gpkg")) as database, database:
        database.execute("ALTER TABLE new ADD COLUMN name TEXT DEFAULT 'Pont Neuf'")
    for _ in range(2):
        run_command(*prepare_compare(SIDE_ROADS))
        assert geopandas.read_file(tmp_path / "diff.gpkg", layer="new")["name"].tolist() == ["Pont Neuf"] * 3
