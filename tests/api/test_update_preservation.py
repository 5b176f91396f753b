"""`update` changes only the split and added rows of a map, in every format."""

import datetime
import json
import shutil
import sqlite3
import uuid
from contextlib import closing

import geopandas
import numpy as np
import pyarrow
import pyogrio
import pyproj
import pytest
import shapely
from pyarrow import parquet

from tests.drawn_maps import CORNER, CRS, MAIN, georeference_lines, save_extract, save_map, save_run
from tests.support import run_command, run_failing_command

SIDE = [(100, 200), (100, 50)]
LINES = [[(0, 300), (250, 300)], MAIN, [(0, 350), (120, 350)]]
ACCEPT_ALL = ("--accept", "rank > 0")
DOMAIN_TABLES = (
    """CREATE TABLE gpkg_data_columns
        (table_name, column_name, name, title, description, mime_type, constraint_name)""",
    """CREATE TABLE gpkg_data_column_constraints (constraint_name TEXT, constraint_type TEXT, value TEXT,
        min NUMERIC, min_is_inclusive BOOLEAN, max NUMERIC, max_is_inclusive BOOLEAN, description TEXT)""",
)


def compare_map(map_path, *options, roads=(MAIN, SIDE), **columns):
    roads_path, diff = (
        save_run(map_path.with_name("roads.gpkg"), roads, **columns),
        map_path.with_name("d.gpkg"),
    )
    run_command("compare", roads_path, map_path, "-o", diff, *options)
    return diff


def update_map(map_path, suffix=None, diff=None, **options):
    """Update twice, so that --overwrite must recognise the first output."""
    output, diff = (
        map_path.with_name(f"new{suffix or map_path.suffix}"),
        diff or compare_map(map_path, **options),
    )
    for _ in range(2):
        run_command("update", map_path, diff, "-o", output, "--overwrite", *ACCEPT_ALL)
    return output


def execute_sql(path, *statements):
    with closing(sqlite3.connect(path)) as database, database:
        for name in ("ST_IsEmpty", "ST_MinX", "ST_MaxX", "ST_MinY", "ST_MaxY"):
            database.create_function(name, 1, bool)
        return [database.execute(statement).fetchall() for statement in statements][-1]


def read_table(path):
    if path.suffix == ".parquet":
        return parquet.read_table(path)
    return pyogrio.read_arrow(path, 0, datetime_as_string=True)[1]


def generate_fields(rng, suffix):
    """Return a random schema, with three rows of values."""
    choices = [
        (["Łódź 'a'", "x", None], pyarrow.string(), {"GDAL:OGR:width": "40"}),
        ([7, -3, None], pyarrow.int32(), {}),
        ([2**53 + 1, -5, None], pyarrow.int64(), {}),
        ([0.25, -1.5, None], pyarrow.float64(), {}),
        ([True, False, None], pyarrow.bool_(), {}),
        ([datetime.date(1999, 2, 3), datetime.date(2020, 1, 1), None], pyarrow.date32(), {}),
    ]
    if suffix != ".shp":
        times = ["2021-06-01T10:30:00+02:00", "2021-12-01T10:30:00-05:00", "2022-01-15T08:00:00"]
        choices.append((times, pyarrow.string(), {"GDAL:OGR:type": "DateTime"}))
    fields, columns = [], []
    for index in rng.permutation(len(choices))[: rng.integers(4, len(choices) + 1)]:
        values, field_type, metadata = choices[index]
        name = f"{rng.choice(['a', 'Fld', 'x y', 'select'])}{index}"
        fields.append(pyarrow.field(name, field_type, metadata=metadata))
        columns.append([values[each] for each in rng.permutation(3)])
    return pyarrow.table(columns, schema=pyarrow.schema(fields))


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".fgb", ".parquet"])
def test_update_changes_only_split_and_added_rows(tmp_path, suffix, seed):
    map_path = tmp_path / f"map{suffix}"
    table = generate_fields(np.random.default_rng([seed, len(suffix)]), suffix)
    if suffix == ".parquet":
        frame = geopandas.GeoDataFrame(table.to_pandas(), geometry=georeference_lines(LINES))
        frame.iloc[:, ::-1].to_parquet(map_path, write_covering_bbox=bool(seed))
    else:
        table = table.append_column(
            "shape", pyarrow.array(shapely.to_wkb(georeference_lines(LINES).to_numpy()))
        )
        options = {"geometry_name": "shape", "geometry_type": "LineString", "crs": CRS}
        options |= {"SPATIAL_INDEX": "NO"} if suffix == ".fgb" else {}
        options |= {"DESCRIPTION": "Streets"} if suffix == ".geojson" else {}
        pyogrio.write_arrow(table, map_path, layer_metadata={"DESCRIPTION": "Streets"}, **options)
    original_bytes, output = map_path.read_bytes(), update_map(map_path)

    expected, actual = read_table(map_path), read_table(output)
    assert map_path.read_bytes() == original_bytes
    assert actual["change"].to_pylist() == ["unchanged", "cut", "unchanged", "cut", "added"]
    actual = actual.drop_columns("change")
    assert [(f, f.metadata) for f in actual.schema] == [(f, f.metadata) for f in expected.schema]
    assert actual.take([0, 2]).to_pylist() == expected.take([0, 2]).to_pylist()
    names = [name for name in expected.column_names if name[-1].isdigit()]
    assert actual.select(names).take([1, 3]).to_pylist() == expected.select(names).take([1, 1]).to_pylist()
    assert set(actual.select(names).to_pylist()[4].values()) == {None}
    if suffix in (".gpkg", ".geojson", ".fgb"):
        assert pyogrio.read_info(output, 0)["layer_metadata"]["DESCRIPTION"] == "Streets"


def test_geopackage_keeps_constraints_other_layers_and_split_policies(tmp_path):
    map_path = tmp_path / "map.gpkg"
    ids = [f"{{{uuid.UUID(int=10 + index)}}}".upper() for index in range(3)]
    columns = {"asset": ["a", "b", "c"], "GlobalID": ids, "feet": georeference_lines(LINES).length / 0.3048}
    columns |= {"route_id": [1, 1, 2], "houses": [9, 40, 3], "note": ["x", "y", "z"], "surface": ["tar"] * 3}
    frame = geopandas.GeoDataFrame(columns, geometry=georeference_lines(LINES))
    frame.to_file(map_path, layer="streets", GEOMETRY_NAME="shape")
    frame.set_geometry(frame.centroid).to_file(map_path, layer="signs")
    policies = '<policy field="houses" policy="GeometryRatio"/><policy field="note" policy="UnsetField"/>'
    execute_sql(
        map_path,
        "ALTER TABLE streets ADD COLUMN owner TEXT NOT NULL DEFAULT 'town'",
        "CREATE UNIQUE INDEX assets ON streets (asset)",
        "CREATE TABLE layer_styles (id INTEGER PRIMARY KEY, f_table_name, styleName, styleQML, useAsDefault)",
        f"""INSERT INTO layer_styles
            VALUES (1, 'streets', 'own', '<qgis><splitPolicies>{policies}</splitPolicies></qgis>', 1)""",
        *DOMAIN_TABLES,
        "INSERT INTO gpkg_data_columns VALUES ('streets', 'surface', NULL, NULL, NULL, NULL, 's')",
        "INSERT INTO gpkg_data_column_constraints VALUES ('s', 'enum', 'tar', NULL, NULL, NULL, NULL, NULL)",
    )
    diff = compare_map(map_path)
    execute_sql(diff, "ALTER TABLE new ADD COLUMN Note TEXT DEFAULT 'typed'")
    if "surface" not in pyogrio.read_info(diff, "new")["fields"]:
        execute_sql(diff, "ALTER TABLE new ADD COLUMN surface TEXT")
    execute_sql(diff, "UPDATE new SET surface = 'paved'")
    output = update_map(map_path, diff=diff)

    assert (
        json.loads(pyogrio.read_info(output, "streets")["layer_metadata"]["ROADEXTRACT"])["layer"]
        == "streets"
    )
    for sql in ("SELECT * FROM signs", "SELECT name, sql FROM sqlite_master WHERE name != 'streets'"):
        assert set(execute_sql(map_path, sql)) <= set(execute_sql(output, sql))
    sql = "SELECT asset, round(feet * 0.3048), route_id, houses, note, owner, surface, surface_2 FROM streets"
    assert execute_sql(output, f"{sql} WHERE change != 'unchanged'") == [
        ("b", 100, 1, 10, "y", "town", "tar", None),
        (None, 300, 1, 30, None, "town", "tar", None),
        (None, 150, None, None, "typed", "town", None, "paved"),
    ]
    actual_ids = [value for (value,) in execute_sql(output, "SELECT GlobalID FROM streets")]
    assert (actual_ids[:3], len(set(map(uuid.UUID, actual_ids)))) == (ids, 5)
    box = tuple(np.add((90, 40, 110, 60), CORNER * 2))
    assert list(geopandas.read_file(output, layer="streets", bbox=box).change) == ["added"]


def test_required_field_without_value_is_named(tmp_path):
    map_path = tmp_path / "map.gpkg"
    schema = pyarrow.schema([pyarrow.field("owner", pyarrow.string(), False), ("geom", pyarrow.binary())])
    table = pyarrow.table([["town"], shapely.to_wkb(georeference_lines([MAIN]).to_numpy())], schema=schema)
    pyogrio.write_arrow(table, map_path, geometry_name="geom", geometry_type="LineString", crs=CRS)
    assert "map.owner" in run_failing_command(
        "update", map_path, compare_map(map_path), "-o", tmp_path / "u.gpkg", *ACCEPT_ALL
    )


def test_geojson_keeps_ids_collections_and_names_that_differ_in_case(tmp_path):
    main, far = (shapely.geometry.mapping(line) for line in georeference_lines([MAIN, LINES[0]]).to_crs(4326))
    point = {"type": "Point", "coordinates": main["coordinates"][0]}
    nested = {"type": "MultiLineString", "coordinates": [far["coordinates"]]}
    properties = {"name": "a", "Name": "b", "Id": 5, "tags": {"k": [1, "x"]}}
    collection = {"type": "GeometryCollection", "geometries": [main, nested, point]}
    feature = {"type": "Feature", "id": "way/9", "properties": properties, "geometry": collection}
    map_path = tmp_path / "map.geojson"
    map_path.write_text(json.dumps({"type": "FeatureCollection", "licence": "CC0", "features": [feature]}))
    diff = compare_map(map_path)
    document = json.loads(update_map(map_path, diff=diff).read_text())
    first, second, added = document["features"]
    assert (document["licence"], first["id"], len({first["id"], second["id"], added["id"]})) == (
        "CC0",
        "way/9",
        3,
    )
    assert first["properties"] == properties | {"change": "cut"}
    members = [[each["type"] for each in part["geometry"]["geometries"]] for part in (first, second)]
    assert members == [["LineString", "Point"], ["LineString", "LineString"]]
    converted = geopandas.read_file(update_map(map_path, ".gpkg", diff), layer=0)
    assert converted.loc[0, ["name", "Name_2"]].tolist() == ["a", "b"]


def test_shapefile_keeps_encoding_and_takes_class_in_its_own_field(tmp_path):
    map_path = tmp_path / "map.shp"
    frame = geopandas.GeoDataFrame(
        {"name": ["Žižkova"], "fclass": ["primary"]}, geometry=georeference_lines([MAIN])
    )
    frame.to_file(map_path, encoding="cp1250")
    diff = compare_map(map_path, highway=["primary", "service"])
    execute_sql(diff, "ALTER TABLE new ADD COLUMN name TEXT DEFAULT 'Nová řada'")
    output = update_map(map_path, diff=diff)
    assert output.with_suffix(".cpg").read_bytes() == map_path.with_suffix(".cpg").read_bytes()
    assert geopandas.read_file(output).drop(columns="geometry").to_dict("list") == {
        "name": ["Žižkova", "Žižkova", "Nová řada"],
        "fclass": ["primary", "primary", "service"],
        "change": ["cut", "cut", "added"],
    }


def test_shapefile_keeps_a_truncated_character(tmp_path):
    map_path = save_map(tmp_path / "map.shp", [MAIN], name=["Allée"])
    table = map_path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace("Allée".encode(), b"All\xc3  "))
    run_command("update", map_path, compare_map(map_path), "-o", tmp_path / "u.shp", *ACCEPT_ALL)
    assert (tmp_path / "u.dbf").read_bytes().count(b"All\xc3 ") == 2


def test_conversion_keeps_coded_domain(tmp_path):
    (directory := tmp_path / "map").mkdir()
    map_path = save_map(directory / "map.gpkg", [MAIN], paving=np.array([2], "int32"))
    execute_sql(
        map_path,
        *DOMAIN_TABLES,
        "INSERT INTO gpkg_data_columns VALUES ('map', 'paving', NULL, NULL, NULL, NULL, 'pavings')",
        """INSERT INTO gpkg_data_column_constraints (constraint_name, constraint_type, value, description)
            VALUES ('pavings', 'enum', '1', 'Asphalt'), ('pavings', 'enum', '2', 'Gravel')""",
    )
    shutil.make_archive(directory, "zip", directory)
    output = update_map(tmp_path / "map.zip", ".gpkg")
    assert execute_sql(output, "SELECT paving FROM map") == [(2,), (2,), (None,)]
    assert read_table(output)["paving"].to_pylist() == ["Gravel", "Gravel", None]


def test_conversion_keeps_time_zones_and_vertical_crs(tmp_path):
    map_path, crs = tmp_path / "map.fgb", pyproj.CRS(f"{CRS}+5773")
    field = pyarrow.field("surveyed", pyarrow.string(), metadata={"GDAL:OGR:type": "DateTime"})
    wkb = shapely.to_wkb(shapely.force_3d(georeference_lines([MAIN]).to_numpy(), 9))
    table = pyarrow.table({"geom": wkb}).append_column(field, [["2021-06-01T10:30:00+02:00"]])
    pyogrio.write_arrow(table, map_path, geometry_name="geom", geometry_type="LineString Z", crs=crs.to_wkt())
    output = update_map(map_path, ".gpkg")
    assert pyproj.CRS(pyogrio.read_info(output, 0)["crs"]).is_vertical
    assert execute_sql(output, "SELECT surveyed FROM map")[0] == ("2021-06-01T10:30:00.000+02:00",)


def test_csv_curves_reach_parquet_and_undeclared_encoding_is_rejected(tmp_path):
    x, y = CORNER
    rows = f'WKT,name\n"LINESTRING ({x} {y + 200}, {x + 400} {y + 200})",Allée\n'
    rows += f'"CIRCULARSTRING ({x} {y + 300}, {x + 200} {y + 390}, {x + 400} {y + 300})",arc\n'
    (map_path := tmp_path / "map.csv").write_text(rows, "utf-8")
    diff = compare_map(map_path, "--map-crs", CRS)
    assert geopandas.read_parquet(update_map(map_path, ".parquet", diff)).length.round()[1] == 452
    map_path.write_text(rows, "cp1252")
    assert "UTF-8" in run_failing_command("update", map_path, diff, "-o", tmp_path / "u.gpkg", *ACCEPT_ALL)


def test_line_is_split_where_it_passes_a_junction_twice(tmp_path):
    loop = [(100, 200), (300, 200), (300, 300), (200, 300), (200, 200)]
    loop.insert(1, loop[-1])
    map_path = save_map(tmp_path / "map.gpkg", [loop[::-1]])
    updated = geopandas.read_file(update_map(map_path, roads=[loop, [(200, 200), (200, 50)]]), layer=0)
    assert sorted(updated.length.round()) == [100, 150, 400]


def test_extract_keeps_header_deletions_and_reviewer_tags(tmp_path):
    map_path = save_extract(tmp_path / "map.osm", [(MAIN, {"highway": "service"})])
    header = "<osm version='0.6' upload='never'><bounds minlat='1' minlon='2' maxlat='3' maxlon='4'/>"
    deleted = "<node id='-7' action='delete' lat='1' lon='2'/>"
    map_path.write_text(map_path.read_text().replace('<osm version="0.6">', header + deleted))
    diff = compare_map(map_path, width_m=[5.0, np.nan])
    execute_sql(diff, "ALTER TABLE new ADD COLUMN bridge TEXT DEFAULT 'yes'")
    text = update_map(map_path, diff=diff).read_text()
    assert header + deleted in text
    assert '<way id="-8">' in text and '<tag k="bridge" v="yes"/>' in text and 'k="width"' not in text


def test_length_from_before_clipping_is_not_split(tmp_path):
    lengths = georeference_lines(LINES).length
    map_path = save_map(tmp_path / "map.gpkg", LINES, metres=lengths, unclipped=lengths * [1, 1, 3])
    parts = geopandas.read_file(update_map(map_path), layer=0).query("change == 'cut'")
    assert parts.metres.tolist() == pytest.approx([100, 300])
    assert parts.unclipped.tolist() == [400, 400]


def test_rounded_text_and_degree_lengths_are_split(tmp_path):
    lines = [MAIN, *([(0, 230 + 9 * n), (34 + 13 * n, 230 + 12 * n)] for n in range(9))]
    metres, degrees = (
        georeference_lines(lines).length,
        shapely.length(georeference_lines(lines).to_crs(4326).to_numpy()),
    )
    columns = {"km": (metres / 1000).round(2), "text": metres.round(1).astype(str), "arc": degrees}
    map_path = save_map(tmp_path / "map.gpkg", lines, lanes=[2] + [1] * 9, **columns)
    parts = geopandas.read_file(update_map(map_path), layer=0).query("change == 'cut'")
    assert parts.km.tolist() == pytest.approx([0.1, 0.3], rel=1e-3)
    assert parts.arc.tolist() == pytest.approx([degrees[0] / 4, degrees[0] * 3 / 4], rel=1e-3)
    assert (parts.text.tolist(), parts.lanes.tolist()) == (["100", "300"], [2, 2])


def test_identifiers_stay_unique_and_reviewer_flag_becomes_boolean(tmp_path):
    identifiers = {"osmid": [7], "LINEARID": ["11"], "LINK_NO": [3], "cleabs": ["TRONROUT0000000012345678"]}
    map_path = save_map(tmp_path / "map.gpkg", [MAIN], bridge=[False], **identifiers)
    diff = compare_map(map_path)
    execute_sql(diff, "ALTER TABLE new ADD COLUMN bridge TEXT DEFAULT 'yes'")
    table = read_table(update_map(map_path, diff=diff)).to_pydict()
    assert {name: table[name] for name in identifiers} == {
        k: [*v, None, None] for k, v in identifiers.items()
    }
    assert table["bridge"] == [False, False, True]
    execute_sql(diff, "UPDATE new SET highway = 'track'")
    assert "--review" in run_failing_command(
        "compare", tmp_path / "roads.gpkg", map_path, "-o", diff, "--overwrite"
    )


def test_style_timestamp_has_milliseconds(tmp_path):
    output = update_map(save_map(tmp_path / "map.gpkg", [MAIN]))
    assert execute_sql(output, "SELECT substr(update_time, -5) FROM layer_styles") == [(".000Z",)]


@pytest.mark.parametrize(
    "names", [("u", "v", "key"), ("FNODE_", "TNODE_"), ("source", "target"), ("source",)]
)
def test_update_warns_of_topology_fields(tmp_path, caplog, names):
    update_map(save_map(tmp_path / "map.gpkg", [MAIN], **{name: [1] for name in names}))
    assert (f"topology fields {', '.join(names)} are" in caplog.text) == (len(names) > 1)
