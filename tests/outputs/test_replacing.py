"""`--overwrite` replaces only generated, unmodified files."""

import json
import shutil
import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from rasterio.crs import CRS

from roadextract import RoadExtractError
from roadextract.io.tables import Table
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.layer_checksums import compute_file_checksums, format_checksums
from roadextract.outputs.vector import write_layers
from tests.directories import read_directory
from tests.support import run_command, run_failing_command

SUFFIXES = [".gpkg", ".geojson", ".fgb", ".parquet", ".shp"]
EDITS = {
    "a field": lambda roads: roads.assign(name="High Street"),
    "a value": lambda roads: roads.assign(confidence=[0.5, *roads.confidence[1:]]),
    "a row": lambda roads: roads[1:],
    "a line": lambda roads: roads.set_geometry(roads.scale(1.01, 1.01)),
}


def edit_layer(path, layer, change):
    """Apply `change` to a layer and rewrite it with its metadata, as GDAL does."""
    if path.suffix == ".parquet":
        change(geopandas.read_parquet(path)).to_parquet(path)
        return
    tags = pyogrio.read_info(path, layer=layer if path.suffix == ".gpkg" else None)["layer_metadata"] or {}
    frame = geopandas.read_file(path, layer=layer if path.suffix == ".gpkg" else None)
    change(frame).to_file(path, layer=layer, layer_metadata=tags)


def execute_sql(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        return database.execute(statement).fetchall()


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_edited_output_is_not_replaced(mask, tmp_path, suffix):
    path = tmp_path / f"r{suffix}"
    arguments = "vectorize", mask, "-o", path, "--overwrite"
    run_command(*arguments)
    run_command(*arguments)
    generated = read_directory(tmp_path)
    for change in EDITS.values():
        edit_layer(path, "roads", change)
        edited = read_directory(tmp_path)
        assert "has been edited" in run_failing_command(*arguments)
        assert read_directory(tmp_path) == edited
        for name, content in generated.items():
            (tmp_path / name).write_bytes(content)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_untracked_file_is_not_replaced(mask, tmp_path, suffix):
    user_frame = geopandas.GeoDataFrame(geometry=[shapely.LineString([(0, 0), (1, 1)])], crs=4326)
    path = tmp_path / f"roads{suffix}"
    user_frame.to_parquet(path) if suffix == ".parquet" else user_frame.to_file(path)
    before = read_directory(tmp_path)
    assert "not an output of roadextract" in run_failing_command("vectorize", mask, "-o", path, "--overwrite")
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_editable_field_change_allows_overwrite(tmp_path, suffix):
    output = VectorOutput(tmp_path / f"d{suffix}", ("new", "matched"), editable=("status",))
    columns = {"score": np.array([1 / 3]), "status": np.array(["unreviewed"], object)}
    table = Table("LineString", shapely.linestrings([[(1 / 3, 0), (10, 0)]]), columns)

    record = {"version": "1", "command": "compare"}

    def write_output():
        with output.stage_files(inputs=[], overwrite=True) as stage:
            write_layers(output, stage, {"new": table, "matched": table}, CRS.from_epsg(32631), record)

    write_output()
    edit_layer(output.path, "new", lambda new: new.assign(status="accept"))
    write_output()
    edit_layer(output.path, "new", lambda new: new.assign(status="accept", score=2.0))
    with pytest.raises(RoadExtractError, match="has been edited"):
        write_output()


def test_opened_or_moved_output_is_replaced_and_keeps_user_style(mask, tmp_path):
    run_command("vectorize", mask, "-o", tmp_path / "first.gpkg")
    path = shutil.move(tmp_path / "first.gpkg", tmp_path / "r.gpkg")
    execute_sql(path, "PRAGMA journal_mode = WAL")  # QGIS does this to a file that it opens.
    execute_sql(path, "UPDATE layer_styles SET styleQML = '<qgis/>' WHERE f_table_name = 'nodes'")
    for _ in range(2):
        run_command("vectorize", mask, "-o", path, "--overwrite")
    defaults = execute_sql(
        path, "SELECT f_table_name, styleQML = '<qgis/>' FROM layer_styles WHERE useAsDefault"
    )
    assert sorted(defaults) == [("coverage", 0), ("nodes", 1), ("roads", 0)]
    execute_sql(path, "CREATE TABLE notes (text)")
    assert "other layers (notes)" in run_failing_command("vectorize", mask, "-o", path, "--overwrite")


def test_edited_mask_is_not_replaced(predict, tmp_path):
    arguments = *predict, "-o", tmp_path / "r.gpkg", "--overwrite"
    run_command(*arguments)
    with rasterio.open(tmp_path / "r.mask.tif") as file:
        file.stats()  # This writes an .aux.xml, as QGIS does.
    run_command(*arguments)
    with rasterio.open(tmp_path / "r.mask.tif", "r+") as file:
        file.write(np.ones((1, 5, 5), "uint8"), window=((0, 5), (0, 5)))
    assert "r.mask.tif has been edited" in run_failing_command(*arguments)


def test_output_without_checksum_is_kept(mask, tmp_path):
    arguments = "vectorize", mask, "-o", tmp_path / "r.shp", "--overwrite"
    run_command(*arguments)
    record = json.loads((tmp_path / "r.shp.json").read_text())
    del record["ROADEXTRACT_SEAL"]
    (tmp_path / "r.shp.json").write_text(json.dumps(record))
    before = read_directory(tmp_path)
    assert "has no checksum" in run_failing_command(*arguments)
    assert read_directory(tmp_path) == before


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp"])
def test_other_commands_never_replace_a_comparison(mask, tmp_path, suffix):
    roads, output = mask.with_name("roads.gpkg"), tmp_path / f"diff{suffix}"
    run_command("vectorize", mask, "-o", roads)
    geopandas.read_file(roads, layer="roads")[:1].to_file(mask.with_name("map.gpkg"))
    run_command("compare", roads, mask.with_name("map.gpkg"), "-o", output)
    before = read_directory(tmp_path)
    assert "would be lost" in run_failing_command("vectorize", mask, "-o", output, "--overwrite")
    assert read_directory(tmp_path) == before


def test_checksum_covers_geopackage_tables_that_are_not_layers(mask, tmp_path):
    path, layers = tmp_path / "r.gpkg", ("roads", "nodes", "coverage")

    def record_all_tables():
        checksum = format_checksums(compute_file_checksums(path, layers).values())
        execute_sql(
            path,
            f"UPDATE gpkg_metadata SET metadata = replace(metadata, 'roadextract-layers:', '{checksum}')",
        )

    run_command("vectorize", mask, "-o", path)
    execute_sql(path, "CREATE TABLE notes AS SELECT 'first' AS text")
    record_all_tables()
    execute_sql(path, "UPDATE notes SET text = 'second'")
    assert "other layers (notes)" in run_failing_command("vectorize", mask, "-o", path, "--overwrite")
    record_all_tables()
    assert run_command("vectorize", mask, "-o", path, "--overwrite")["roads"] == 4
