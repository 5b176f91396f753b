"""QGIS styles, read back from command outputs."""

import re
import sqlite3
import sys
from contextlib import closing
from xml.etree import ElementTree

from tests.support import run_command, run_failing_command


def read_matching_rules(path):
    """Return the matching rules of each layer's default style, and assert the match count per feature."""
    labels_by_layer = {}
    with closing(sqlite3.connect(path)) as database:
        for name, column in database.execute("SELECT table_name, column_name FROM gpkg_geometry_columns"):
            ((qml,),) = database.execute(
                "SELECT styleQML FROM layer_styles WHERE f_table_schema = '' AND f_table_name = ? "
                "AND f_geometry_column = ? AND useAsDefault",
                (name, column),
            )
            rules = {
                rule.get("label"): rule.get("filter") or "1" for rule in ElementTree.XML(qml).iter("rule")
            }
            expected = 2 if name == "roads" else 1  # A road has a line and a band.
            match_count = " + ".join(f"coalesce({where}, 0)" for where in rules.values())
            assert {count for (count,) in database.execute(f'SELECT {match_count} FROM "{name}"')} <= {
                expected
            }
            labels_by_layer[name] = [
                label
                for label, where in rules.items()
                if database.execute(f'SELECT 1 FROM "{name}" WHERE {where}').fetchone()
            ]
    return labels_by_layer


def test_default_style_matches_each_feature_once(mask, tmp_path):
    roads = tmp_path / "d'été <&> 1.gpkg" if sys.platform != "win32" else tmp_path / "d'été & 1.gpkg"
    run_command("vectorize", mask, "-o", roads)
    assert read_matching_rules(roads) == {
        "roads": ["Confidence 0.8 to 1", "Confidence 0.8 to 1, with a bridged gap", "Other road"],
        "nodes": ["Junction", "Dead end", "Leaves the imagery"],
        "coverage": ["Looked at"],
    }
    run_command("compare", roads, roads, "--map-where", "edge_id > 0", "-o", tmp_path / "diff.gpkg")
    assert set(read_matching_rules(tmp_path / "diff.gpkg")) == {
        "new",
        "missing",
        "matched",
        "inferred",
        "unsure",
        "mapped",
    }


def test_mask_style_colours_only_roads_and_user_style_is_kept(predict, tmp_path):
    run_command(*predict, "-o", tmp_path / "r.gpkg")
    qml = tmp_path / "r.mask.qml"
    generated = qml.read_text()
    assert [entry.get("value") for entry in ElementTree.XML(generated).iter("paletteEntry")] == ["1"]
    for is_edited in (False, True):
        (tmp_path / "r.gpkg").unlink()
        (tmp_path / "r.mask.tif").unlink()
        if is_edited:
            qml.write_text(generated.replace("0.6", "0.3"))
            assert "r.mask.qml already exists" in run_failing_command(*predict, "-o", tmp_path / "r.gpkg")
        run_command(*predict, "-o", tmp_path / "r.gpkg", *["--overwrite"] * is_edited)
        assert qml.read_text() == (generated.replace("0.6", "0.3") if is_edited else generated)


def test_probability_style_ramps_from_transparent(predict, tmp_path):
    for _ in range(2):  # An unmodified style does not block the next run.
        run_command(*predict, "-o", tmp_path / "r.gpkg", "--probability")
        for name in ("r.gpkg", "r.mask.tif", "r.probability.tif"):
            (tmp_path / name).unlink()
    stops = ElementTree.parse(tmp_path / "r.probability.qml").findall(".//colorrampshader/item")
    assert [(stop.get("value"), stop.get("alpha")) for stop in (stops[0], stops[-1])] == [
        ("0", "0"),
        ("1", "255"),
    ]


def test_style_update_time_is_a_geopackage_datetime(mask, tmp_path):
    run_command("vectorize", mask, "-o", tmp_path / "r.gpkg")
    with closing(sqlite3.connect(tmp_path / "r.gpkg")) as database:
        count = [time for (time,) in database.execute("SELECT update_time FROM layer_styles")]
    assert len(count) == 3
    assert all(re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z", time) for time in count)
