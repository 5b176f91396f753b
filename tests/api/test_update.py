"""The `update` command, on synthetic maps."""

import datetime
import json
from decimal import Decimal

import geopandas
import networkx
import numpy as np
import pyarrow
import pyogrio
import pyproj
import pytest
import shapely

import roadextract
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
from tests.support import run_command, run_failing_command

SIDE = [(100, 200), (100, 50)]
ACROSS = [[(200, 50), (200, 200)], [(200, 200), (200, 350)]]


def run_update(mapped, roads, *options, name="updated.gpkg", box=(0, 0, 400, 400), **columns):
    """Compare the map with a run of these roads, accept everything, and return the output's path."""
    directory = mapped.parent
    run_command(
        "compare",
        save_run(directory / "roads.gpkg", roads, box, **columns),
        mapped,
        "-o",
        directory / "diff.gpkg",
        *options,
    )
    run_command("update", mapped, directory / "diff.gpkg", "-o", directory / name, "--accept", "rank > 0")
    return directory / name


def build_graph(frame):
    """Build a graph in which rows connect only at identical endpoints, as in a router's topology."""
    return networkx.MultiGraph((line.coords[0], line.coords[-1]) for line in frame.explode().geometry)


def count_components(frame):
    return networkx.number_connected_components(build_graph(frame))


@pytest.mark.parametrize(
    ("seed", "crs", "suffix"), [(0, 4326, ".geojson"), (1, 2249, ".shp"), (2, 3857, ".fgb")]
)
def test_update_connects_shifted_incomplete_map(tmp_path, seed, crs, suffix):
    rng = np.random.default_rng(seed)
    lines = make_winding_grid(rng)
    kept = rng.random(len(lines)) > 0.25
    # Merge streets through the junctions of absent roads, so that `update` must split them.
    streets = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines[kept] + (8, -6))))
    mapped = save_map(
        tmp_path / f"map{suffix}", [line.coords for line in streets], crs, street=range(len(streets))
    )
    before = mapped.read_bytes()
    old, new = (
        geopandas.read_file(mapped),
        geopandas.read_file(run_update(mapped, lines, name=f"new{suffix}", box=(0, 0, 800, 800))),
    )
    assert mapped.read_bytes() == before
    assert (new.crs, set(new.change), count_components(new)) == (old.crs, {"unchanged", "cut", "added"}, 1)
    assert sorted(degree for _, degree in build_graph(new).degree if degree != 2) == [3] * 24 + [4] * 36
    for street, rows in new.groupby("street"):
        (line,) = old.geometry[old.street == street]
        assert set(rows.change) == {"cut" if len(rows) > 1 else "unchanged"}
        assert rows.length.sum() == pytest.approx(line.length, rel=1e-9)
        assert set(line.coords) <= set(map(tuple, shapely.get_coordinates(rows.geometry)))
    assert roadextract.compare(tmp_path / "roads.gpkg", tmp_path / f"new{suffix}").new.empty


def test_only_accepted_rows_are_added(tmp_path):
    mapped, diff, output = (
        save_map(tmp_path / "map.gpkg", [MAIN]),
        tmp_path / "diff.gpkg",
        tmp_path / "u.gpkg",
    )
    roads = [[(x, 200), (x, x / 4)] for x in (100, 200, 300, 350)]
    run_command("compare", save_run(tmp_path / "roads.gpkg", [MAIN, *roads]), mapped, "-o", diff)
    assert "No road is accepted" in run_failing_command("update", mapped, diff, "-o", output)
    set_status(diff, {1: "reject", 4: "accept"})
    assert "Give --accept SQL" in run_failing_command(
        "update", mapped, diff, "-o", output, "--accept", "rnak < 3"
    )
    assert not output.exists()
    for options, expected_x in {(): [350], ("--accept", "rank <= 2"): [200, 350]}.items():
        result = run_command("update", mapped, diff, "-o", output, "--overwrite", *options)
        new = geopandas.read_file(output)
        assert list(new[new.change == "added"].centroid.x - CORNER[0]) == pytest.approx(expected_x)
        assert [result[key] for key in ("added", "cut", "unchanged")] == [
            len(expected_x),
            len(expected_x) + 1,
            0,
        ]


def test_update_rejects_different_map_but_accepts_converted_copy(tmp_path):
    lines = [MAIN, [(0, 300), (400, 300)]]
    output = run_update(save_map(tmp_path / "map.gpkg", lines), [*lines, SIDE])
    arguments = tmp_path / "diff.gpkg", "-o", tmp_path / "x.gpkg", "--accept", "rank > 0"
    for other in (
        output,
        save_map(tmp_path / "a.gpkg", lines[:1]),
        save_map(tmp_path / "b.gpkg", np.add(lines, (0, 2))),
    ):
        assert "is not the map" in run_failing_command("update", other, *arguments)
    assert "not an output of compare" in run_failing_command(
        "update", arguments[0], tmp_path / "map.gpkg", *arguments[1:]
    )
    assert "also an input" in run_failing_command(
        "update",
        tmp_path / "map.gpkg",
        arguments[0],
        "-o",
        tmp_path / "map.gpkg",
        *arguments[3:],
        "--overwrite",
    )
    assert (
        run_command("update", save_map(tmp_path / "c.geojson", lines[::-1], 4326), *arguments)["added"] == 1
    )


FIELDS = {
    "fid": pyarrow.array([70, 5, 9, 12]),
    "name": pyarrow.array(["Łódź 'a' \"b\"", "", None, "x"]),
    "big": pyarrow.array([2**62 + 1, None, 3, 4]),
    "lanes": pyarrow.array([2, None, 1, 1], pyarrow.int16()),
    "share": pyarrow.array([0.1, None, 1, 1], pyarrow.float32()),
    "lit": pyarrow.array([True, None, False, True]),
    "built": pyarrow.array([datetime.date(1850, 3, 1), None, None, None]),
    "seen": pyarrow.array(
        [datetime.datetime(2020, 5, 6, 7, 8, 9), None, None, None], pyarrow.timestamp("ms", "UTC")
    ),
    "blob": pyarrow.array([b"\0\xff", None, None, None]),
    "change": pyarrow.array([1, 2, 3, 4], pyarrow.int32()),
}


def test_every_field_type_key_and_feature_is_kept(tmp_path):
    shapes = [
        georeference_lines([MAIN])[0],
        None,
        georeference_lines([[(9e4, 0), (9e4, 50)]])[0],
        georeference_lines([[(0, 350), (400, 350)]])[0],
    ]
    table = pyarrow.table(FIELDS | {"geom": shapely.to_wkb(shapes)})
    mapped = tmp_path / "map.gpkg"
    options = {"geometry_name": "geom", "geometry_type": "LineString", "crs": CRS}
    pyogrio.write_arrow(table, mapped, layer='d\'été "1"', **options)
    output = run_update(
        mapped, [MAIN, SIDE], "--map-where", "lanes = 2", width_m=[6.0, 4.5], highway=["road", "track"]
    )

    (_, old), (_, new) = (
        pyogrio.read_arrow(path, 'd\'été "1"', return_fids=True) for path in (mapped, output)
    )
    assert new.select(list(FIELDS)).schema == old.select(list(FIELDS)).schema
    assert new.select(list(FIELDS))[:4] == old.select(list(FIELDS))
    assert new["geom"][:3] == old["geom"][:3]
    assert new["change_2"].to_pylist() == ["unchanged"] * 3 + ["cut", "cut", "added"]
    first, second, added = new.drop_columns(["fid", "geom", "change_2"])[3:].to_pylist()
    assert first == second
    assert {name: value for name, value in added.items() if value is not None} == {
        "highway": "track",
        "width_m": 4.5,
    }


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".fgb", ".shp"])
def test_curves_and_other_geometries_in_a_table_are_kept(tmp_path, suffix):
    x, y = CORNER
    straight, arc = (
        f"({x} {y + 200}, {x + 400} {y + 200})",
        f"({x} {y + 300}, {x + 200} {y + 390}, {x + 400} {y + 300})",
    )
    rows = [f'"COMPOUNDCURVE ({straight})",a', f'"CIRCULARSTRING {arc}",b', f'"POINT ({x} {y})",c'][
        : 2 + (suffix != ".shp")
    ]
    (tmp_path / "map.csv").write_text("\n".join(["WKT,name", *rows]))
    new = geopandas.read_file(
        run_update(tmp_path / "map.csv", [MAIN, SIDE], "--map-crs", CRS, name=f"u{suffix}")
    )
    assert sorted(new.name.dropna()) == ["a", "a", "b", "c"][: len(rows) + 1]
    assert sorted(new.length.round())[-4:] == [100, 150, 300, 452]


def test_update_keeps_geojson_ids_and_latin1_shapefile_text(tmp_path):
    frame = geopandas.GeoDataFrame({"name": ["Ruée"]}, geometry=georeference_lines([MAIN]).values, index=[77])
    (tmp_path / "map.geojson").write_text(frame.to_crs(4326).to_json().replace('"77"', "77"))
    new = json.loads(run_update(tmp_path / "map.geojson", [MAIN, SIDE], name="u.geojson").read_text("utf-8"))
    assert [feature["id"] for feature in new["features"]] == [77, 78, 79]
    frame.to_file(tmp_path / "old.shp", encoding="latin1", index=False)
    (tmp_path / "old.cpg").unlink()
    assert (
        geopandas.read_file(run_update(tmp_path / "old.shp", [MAIN, SIDE], "--overwrite")).name[0] == "Ruée"
    )


def test_update_adds_every_road_to_empty_map(tmp_path):
    new = geopandas.read_file(run_update(save_map(tmp_path / "map.gpkg", []), [MAIN, SIDE]))
    assert (list(new.change), count_components(new)) == (["added"] * 3, 1)


def test_geoparquet_keeps_its_types(tmp_path):
    columns = {"names": [["a", "b"]], "toll": [Decimal("1.50")], "time": [datetime.timedelta(minutes=3)]}
    geopandas.GeoDataFrame(columns, geometry=georeference_lines([MAIN])).to_parquet(
        tmp_path / "map.parquet", write_covering_bbox=True
    )
    new = geopandas.read_parquet(run_update(tmp_path / "map.parquet", [MAIN, SIDE], name="new.parquet"))
    assert (new.crs, list(new.change), count_components(new)) == (CRS, ["cut", "cut", "added"], 1)
    assert (list(new.names[1]), new.toll[1], new.time[1]) == tuple(values[0] for values in columns.values())


def test_update_rejects_format_that_truncates_field_name(tmp_path):
    mapped = save_map(tmp_path / "map.gpkg", [MAIN], surface_material=["asphalt"])
    run_update(mapped, [MAIN, SIDE])
    assert ".gpkg" in run_failing_command(
        "update", mapped, tmp_path / "diff.gpkg", "-o", tmp_path / "u.shp", "--accept", "rank > 0"
    )


@pytest.mark.filterwarnings("ignore:Measured")
def test_update_splits_multilinestring_with_z_and_m(tmp_path):
    x, y = CORNER
    first, second = (
        f"{x} {y + 200} 10 0, {x + 400} {y + 200} 50 8",
        f"{x} {y + 350} 1 8, {x + 400} {y + 350} 2 9",
    )
    wkt = f"MULTILINESTRING ZM (({first}), ({second}))"
    table = pyarrow.table({"geom": [shapely.to_wkb(shapely.from_wkt(wkt), flavor="iso")]})
    geometry_type = "Measured 3D MultiLineString"
    pyogrio.write_arrow(
        table, tmp_path / "map.gpkg", geometry_name="geom", geometry_type=geometry_type, crs=CRS
    )
    new = shapely.from_wkb(
        pyogrio.read_arrow(run_update(tmp_path / "map.gpkg", [MAIN, SIDE]))[1]["geom"].to_numpy()
    )
    assert [each.geom_type for each in new] == ["MultiLineString"] * 3
    west, east, added = (shapely.get_coordinates(each, True, include_m=True) - (x, y, 0, 0) for each in new)
    assert west.tolist() == [[0, 200, 10, 0], [100, 200, 20, 2]]
    assert east.tolist() == [[100, 200, 20, 2], [400, 200, 50, 8], [0, 350, 1, 8], [400, 350, 2, 9]]
    assert [100, 200, 20, 0] in added.tolist()


@pytest.mark.parametrize(
    ("columns", "options", "joins"),
    [
        ({"bridge": ["no"], "layer": ["streets"]}, (), True),
        ({"bridge": ["unknown"]}, (), True),
        ({"bridge": [True]}, (), False),
        ({"tags": ['{"tunnel": "yes"}']}, (), False),
        ({"TUNNEL": ["T"]}, (), False),
        ({"other_tags": ['"lanes"=>"2","bridge"=>"viaduct"']}, (), False),
        ({"bauwerk": [1800]}, ("--map-bridges", "bauwerk = 1800"), False),
    ],
)
@pytest.mark.parametrize("is_map_road_detected", [True, False])
def test_added_road_is_noded_only_at_grade(tmp_path, columns, options, joins, is_map_road_detected):
    halves = [[(0, 200), (200, 200)], [(200, 200), (400, 200)]]
    mapped = save_map(tmp_path / "map.gpkg", [[(0, 200), (200, 200), (400, 200)]], **columns)
    output = run_update(
        mapped, [*halves, *ACROSS] if is_map_road_detected else [[(200, 50), (200, 350)]], *options
    )
    assert list(geopandas.read_file(output).change) == (
        ["cut", "cut", "added", "added"] if joins else ["unchanged", "added"]
    )
    assert roadextract.RoadNetwork.open(output).summary()["components"] == (1 if joins else 2)


def test_opposite_directions_are_split_at_same_coordinate(tmp_path):
    diagonal = [(0, 190.3), (400, 229.9)]
    mapped = save_map(tmp_path / "map.gpkg", [diagonal, diagonal[::-1]], 4326, oneway=[True, True])
    new = geopandas.read_file(run_update(mapped, [diagonal, SIDE]))
    assert sorted(degree for _, degree in build_graph(new).degree) == [1, 2, 2, 5]


def test_undershoot_is_closed_only_where_road_is_detected(tmp_path):
    broken, stub = [[(0, 200), (196, 200)], [(204, 200), (400, 200)]], [(100, 50), (100, 195)]
    new = geopandas.read_file(run_update(save_map(tmp_path / "map.gpkg", [*broken, stub]), [MAIN, stub]))
    assert list(new[new.change == "added"].length) == pytest.approx([8])
    assert count_components(new) == 2


def test_update_drops_duplicate_accepted_lines(tmp_path):
    mapped, diff = save_map(tmp_path / "map.gpkg", [MAIN]), tmp_path / "diff.gpkg"
    run_command("compare", save_run(tmp_path / "roads.gpkg", [MAIN, SIDE]), mapped, "-o", diff)
    georeference_lines([SIDE[::-1], [(100, 200), (110, 200)]]).to_file(
        diff, layer="new", append=True, promote_to_multi=True
    )
    assert run_command("update", mapped, diff, "-o", tmp_path / "u.gpkg", "--accept", "1 = 1")["added"] == 1


def test_update_joins_digitised_road(tmp_path, caplog):
    mapped, diff = save_map(tmp_path / "map.gpkg", [MAIN]), tmp_path / "diff.gpkg"
    run_command("compare", save_run(tmp_path / "roads.gpkg", [MAIN, SIDE]), mapped, "-o", diff)
    drawn = georeference_lines([[(300, 198.5), (300, 100), (50, 100)], [(0, 0), (50, 0)]])
    geopandas.GeoDataFrame({"status": ["Accept "] * 2}, geometry=drawn).to_file(
        diff, layer="new", append=True, promote_to_multi=True
    )
    result = run_command("update", mapped, diff, "-o", tmp_path / "u.gpkg", "--accept", "rank = 1")
    assert (result["cut"], result["added"], result["unconnected"]) == (3, 5, 1)
    assert count_components(geopandas.read_file(tmp_path / "u.gpkg")) == 2
    assert "1 of the 5 added roads" in caplog.text


def test_update_works_across_antimeridian(tmp_path):
    origin = np.subtract(pyproj.Transformer.from_crs(4326, 32760, always_xy=True).transform(180, -17), 200)
    main, west, east = (shapely.LineString(origin + line) for line in (MAIN, SIDE, [(300, 200), (300, 50)]))
    geopandas.GeoSeries([main], crs=32760).to_crs(4326).to_file(tmp_path / "map.gpkg")
    for layer, shapes in {
        "roads": [main, west, east],
        "coverage": [shapely.box(*origin, *origin + 400)],
    }.items():
        geopandas.GeoSeries(shapes, crs=32760).to_file(tmp_path / "roads.gpkg", layer=layer)
    result = roadextract.compare(tmp_path / "roads.gpkg", tmp_path / "map.gpkg")
    roadextract.update(tmp_path / "map.gpkg", result, tmp_path / "u.gpkg", accept="rank > 0")
    new = geopandas.read_file(tmp_path / "u.gpkg")
    assert sorted(new.to_crs(32760).length) == pytest.approx([100, 100, 150, 150, 200], abs=0.1)
    assert count_components(new) == 1
