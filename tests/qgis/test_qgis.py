"""The plugin, installed from its zip, in real QGIS: the one whose `qgis_process` is first on PATH."""

import csv
import json
import os
import re
import shutil
import subprocess
import threading
from base64 import b64encode
from glob import escape
from pathlib import Path

import cv2
import geopandas
import numpy as np
import pytest
import shapely
from rasterio.features import rasterize

from roadextract import load_model
from tests.scenes import (
    CORNER,
    CRS,
    compute_f1,
    make_noise,
    read_roads,
    save_raster,
    save_town,
    town,
    write_pixelwise_model,
)
from tests.servers import Response, Server, list_service_urls, make_mapproxy_handler
from tests.support import run_command

QGIS_PROCESS = shutil.which("qgis_process")
if QGIS_PROCESS:  # Debian 12's wrapper script adds an option that only the desktop knows
    QGIS_PROCESS = shutil.which(QGIS_PROCESS + ".bin") or QGIS_PROCESS
pytestmark = pytest.mark.skipif(
    not QGIS_PROCESS and not os.environ.get("REQUIRE_QGIS"), reason="needs QGIS and its Python bindings"
)

SPECIAL = """-é "a" l'eau <b&"""
STREETS = town(400, 0)[2]
WEST, NORTH = CORNER
WEST_HALF = shapely.box(WEST, NORTH - 400, WEST + 200, NORTH)


class Qgis:
    """Each method is the function of that name in in_qgis.py."""

    def __init__(self, root):
        run_command("qgis-plugin", "-o", root / "plugin.zip")
        programs = Path(QGIS_PROCESS).parent
        self._env = os.environ | {
            "QT_QPA_PLATFORM": "offscreen",
            "QGIS_CUSTOM_CONFIG_PATH": str(root),
            **dict.fromkeys(["XDG_CONFIG_HOME", "XDG_DATA_HOME", "TMPDIR"], str(root)),
            "PATH": os.pathsep.join([str(programs), os.defpath]),
            "LC_ALL": "C.UTF-8",
            # As QGIS sets it on Windows and macOS. It would stop the program's own Python from starting.
            "PYTHONHOME": str(programs.parent),
        }
        script, plugins = Path(__file__).with_name("in_qgis.py"), root / "profiles/default/python/plugins"
        self.child = subprocess.Popen(
            [programs / "python3", script, root / "plugin.zip", plugins],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=self._env,
        )

    def __getattr__(self, name):
        def call(*args, **options):
            print(json.dumps([name, args, options], default=str), file=self.child.stdin, flush=True)
            watchdog = threading.Timer(240, self.child.kill)  # a message box would wait for ever
            watchdog.start()
            response = json.loads(self.child.stdout.readline() or '{"traceback": "QGIS ended"}')
            watchdog.cancel()
            assert "value" in response, response["traceback"]
            return response["value"]

        return call

    def run_process(self, *args):
        process = subprocess.run(
            [QGIS_PROCESS, *map(str, args)], capture_output=True, encoding="utf-8", env=self._env, timeout=240
        )
        assert process.returncode == 0, process.stdout + process.stderr
        return process.stdout

    def results(self, *args, **options):
        outcome = self.run(*args, **options)
        assert not outcome["error"], outcome["log"]
        return outcome["results"]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    session = Qgis(tmp_path_factory.mktemp("qgis"))
    with session.child:
        yield session


@pytest.fixture
def qgis(session):
    session.clear_project()
    session.set_program("")
    return session


def save_streets(path, streets=STREETS, shade=lambda mask: mask):
    image, transform, _ = town(400, 0)
    mask = rasterize(shapely.buffer(streets, 3.5), image.shape[:2], transform=transform, dtype="uint8")
    return save_raster(path, shade(mask), transform)


def save_lines(path, lines, layer="lines"):
    frame = geopandas.GeoDataFrame(
        {"number": range(len(lines)), "highway": "track"}, geometry=list(lines), crs=CRS
    )
    frame.to_crs(4326).to_file(path, layer=layer)
    return f"{path}|layername={layer}"


def read_layer(source):
    path, _, layer = source.partition("|layername=")
    return geopandas.read_file(path, layer=layer)


def sum_km(lines):
    return shapely.length(lines).sum() / 1000


def test_dialog_extracts_extent_and_loads_styled_layers(qgis, tmp_path):
    scene = save_streets(tmp_path / f"{SPECIAL}.tif", shade=lambda mask: np.dstack([40 + 180 * mask] * 3))
    west, south, east, north = geopandas.GeoSeries([WEST_HALF], crs=CRS).to_crs(4326).total_bounds
    output = tmp_path / f"{SPECIAL}.gpkg"
    parameters = {
        "INPUT": qgis.add(scene, SPECIAL, "gdal"),
        "EXTENT": f"{west},{east},{south},{north} [EPSG:4326]",
        "MODEL": write_pixelwise_model(tmp_path / SPECIAL, 20, -10),
        "OUTPUT": output,
    }
    log = qgis.run_dialog("extract", parameters)
    assert output.exists(), log
    assert "<b&.gpkg" in log.partition(" predict ")[2].splitlines()[0]  # the log is HTML
    assert compute_f1(shapely.intersection(STREETS, WEST_HALF), output) > 0.9
    names, styles = zip(*qgis.list_layers()[:4], strict=True)
    assert names == tuple(f"{name} ({SPECIAL})" for name in ("nodes", "roads", "coverage", "mask"))
    assert "singleSymbol" not in styles[:2]
    assert "is open in this project" in qgis.run("extract", parameters)["error"]

    # The files alone, without the plugin. QGIS would draw a layer that has no style in a random colour.
    for source in (f"{output}|layername=roads", f"{output}|layername=nodes", output.with_suffix(".mask.tif")):
        images = []
        for _ in range(2):
            qgis.render_layer(source, tmp_path / "map.png")
            images.append(cv2.imread(str(tmp_path / "map.png")))
        assert np.array_equal(*images)
        assert 0 < (images[0] < 255).any(axis=2).mean() < 0.2


@pytest.fixture(scope="module")
def proxy(tmp_path_factory):
    root = tmp_path_factory.mktemp("mapproxy")
    scene = save_streets(root / "streets.tif", shade=lambda mask: np.dstack([40 + 180 * mask] * 3))
    with Server(make_mapproxy_handler(scene, root)) as server:
        yield server


@pytest.mark.parametrize("kind", ["XYZ", "WMS", "WMTS"])
def test_service_layer_uses_its_credentials_and_canvas_extent(kind, qgis, proxy, stub_model, tmp_path):
    def require_auth(request):
        is_authorised = request.headers.get("Authorization") == "Basic " + b64encode(b"me:S3CRET,").decode()
        return None if is_authorised else Response(401)

    proxy.reset_state()
    proxy.response_override = require_auth
    stored = {"authcfg": qgis.store_credentials("me", "S3CRET,")}
    layer = {"url": f"{proxy.url}/service?key=S3CRET", "layers": "ortho", "format": "image/jpeg"}
    source = {
        "XYZ": {
            "type": "xyz",
            "url": list_service_urls(proxy.url)["XYZ"] + "?key=S3CRET",
            "zmax": "19",
            **stored,
        },
        "WMS": {**layer, "styles": "", "crs": CRS, **stored},
        "WMTS": {**layer, "url": layer["url"] + "&SERVICE=WMTS&REQUEST=GetCapabilities", "crs": "EPSG:3857"}
        | {"styles": "default", "tileMatrixSet": "mercator", "username": "me", "password": "S3CRET,"},
    }[kind]
    extent = shapely.from_wkt(qgis.show_on_canvas(CRS, (WEST + 20, NORTH - 200, WEST + 260, NORTH - 20)))
    parameters = {"INPUT": qgis.add(qgis.encode_source(source), SPECIAL, "wms"), "MODEL": stub_model}
    outcome = qgis.run("extract", parameters | {"OUTPUT": tmp_path / "roads.gpkg"})
    assert not outcome["error"] and "S3CRET" not in outcome["log"], outcome["log"]
    assert compute_f1(shapely.intersection(STREETS, extent), tmp_path / "roads.gpkg") > 0.9
    paths = [each.path for each in proxy.requests if each.headers["User-Agent"].startswith("roadextract")]
    assert paths and all("key=S3CRET" in path for path in paths)


@pytest.mark.parametrize("option", ["IgnoreAxisOrientation", "InvertAxisOrientation"])
def test_axis_option_of_a_wms_layer_reaches_the_service(option, qgis, proxy, stub_model, tmp_path):
    def swap_axes(request):
        path = re.sub(r"BBOX=([^,]+),([^,]+),([^,]+),([^&]+)", r"BBOX=\2,\1,\4,\3", request.path)
        return proxy.handler(request._replace(path=path))

    proxy.reset_state()
    proxy.response_override = swap_axes
    source = {"url": f"{proxy.url}/service?VERSION=1.3.0", "layers": "ortho", "styles": "", option: "1"}
    source |= {"format": "image/png", "crs": "EPSG:4326"}
    extent = shapely.from_wkt(qgis.show_on_canvas(CRS, (WEST + 20, NORTH - 200, WEST + 260, NORTH - 20)))
    parameters = {"INPUT": qgis.add(qgis.encode_source(source), "ortho", "wms"), "MODEL": stub_model}
    outcome = qgis.run("extract", parameters | {"OUTPUT": tmp_path / "roads.gpkg"})
    assert not outcome["error"], outcome["log"]
    assert compute_f1(shapely.intersection(STREETS, extent), tmp_path / "roads.gpkg") > 0.9


def test_cloud_credentials_are_passed_in_environment(qgis):
    source = "/vsis3/bucket/a.tif|credential:AWS_ACCESS_KEY_ID=id|credential:AWS_SECRET_ACCESS_KEY=a/b="
    variables = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "a/b="}
    assert qgis.resolve_source(source) == ["/vsis3/bucket/a.tif", variables]
    with pytest.raises(AssertionError, match="the option PYTHONPATH"):
        qgis.resolve_source("/vsis3/bucket/a.tif|credential:PYTHONPATH=/tmp")


def test_update_applies_review_and_edited_output_is_protected(qgis, tmp_path):
    run_command("vectorize", save_streets(tmp_path / "mask.tif"), "-o", tmp_path / "run.gpkg")
    # An unsaved layer has no file, so its fields must survive the plugin's copy.
    old = qgis.add(
        f"LineString?crs={CRS}&field=name:string", "old", "memory", wkt=list(shapely.to_wkt(STREETS[1:]))
    )
    qgis.edit_field(old, "name", SPECIAL, True)
    roads_layer = f"{tmp_path}/run.gpkg|layername=roads"
    new = qgis.add(
        qgis.results("compare", {"INPUT": roads_layer, "MAP": old, "OUTPUT": tmp_path / "diff.gpkg"})["NEW"]
    )
    parameters = {"MAP": old, "REVIEW": new, "OUTPUT": tmp_path / "updated.gpkg"}
    assert "--accept is “Also accept" in qgis.run("update", parameters)["error"]
    qgis.edit_field(new, "status", "accept", False)
    assert "unsaved edits" in qgis.run("update", parameters)["error"]
    qgis.edit_field(new, "status", "accept", True)
    log = qgis.run_dialog("update", parameters)
    assert "updated (updated)" in dict(qgis.list_layers()), log
    updated = read_roads(tmp_path / "updated.gpkg")
    assert set(updated.name[updated.change != "added"]) == {SPECIAL}
    assert updated[updated.change == "added"].length.sum() == pytest.approx(STREETS[0].length, rel=0.1)

    qgis.edit_field(qgis.add(roads_layer), "confidence", 0.25, True)
    qgis.clear_project()
    error = qgis.run("vectorize", {"INPUT": tmp_path / "mask.tif", "OUTPUT": tmp_path / "run.gpkg"})["error"]
    assert "has been edited" in error and "-o is “Road network”" in error
    assert set(read_roads(tmp_path / "run.gpkg").confidence) == {0.25}


def test_plugin_titles_missing_and_returns_the_updated_layer_of_a_multi_layer_map(qgis, tmp_path):
    run_command("vectorize", save_streets(tmp_path / "mask.tif"), "-o", tmp_path / "run.gpkg")
    save_lines(tmp_path / "map.gpkg", STREETS[:1], "railways")
    inputs = {"MAP": save_lines(tmp_path / "map.gpkg", STREETS[1:], "streets")}
    roads_layer, review = f"{tmp_path}/run.gpkg|layername=roads", tmp_path / "diff.gpkg"
    log = qgis.run_dialog("compare", inputs | {"INPUT": roads_layer, "OUTPUT": review})
    assert "Mapped, not detected (diff)" in dict(qgis.list_layers()), log
    inputs |= {"REVIEW": f"{review}|layername=new", "ACCEPT": "rank > 0"}
    results = qgis.results("update", inputs | {"OUTPUT": tmp_path / "updated.gpkg"})
    assert results["UPDATED"].endswith("|layername=streets")
    assert "added" in set(read_layer(results["UPDATED"]).change)


def test_batch_vectorises_each_row(qgis, tmp_path):
    parts = STREETS[:1], STREETS[1:]
    rows = [
        {"INPUT": save_streets(tmp_path / f"{index}.tif", part), "OUTPUT": tmp_path / f"{index}.gpkg"}
        for index, part in enumerate(parts)
    ]
    log = qgis.run_batch("vectorize", rows)
    for part, row in zip(parts, rows, strict=True):
        assert compute_f1(part, row["OUTPUT"]) > 0.95, log
    assert {"roads (0)", "roads (1)"} <= {name for name, _ in qgis.list_layers()}


def test_qgis_process_runs_a_model_that_extracts_and_compares(qgis, tmp_path):
    key = qgis.save_model(tmp_path / "update.model3")
    qgis.run_process("plugins", "enable", "roadextract_plugin")
    inputs = {
        "scene": save_town(tmp_path / f"{SPECIAL}.tif"),
        "map": save_lines(tmp_path / "map.gpkg", STREETS[1:], "é" + SPECIAL),
        key: tmp_path / "diff.gpkg",
    }
    qgis.run_process("run", tmp_path / "update.model3", "--", *(f"{k}={v}" for k, v in inputs.items()))
    new, matched = (read_layer(f"{inputs[key]}|layername={name}") for name in ("new", "matched"))
    assert new.intersection(STREETS[0].buffer(6)).length.sum() > 0.5 * STREETS[0].length
    assert matched.length.sum() > 500 * sum_km(STREETS[1:])


def test_compare_uses_selection_filter_and_coverage(qgis, tmp_path):
    run_command("vectorize", save_streets(tmp_path / "mask.tif"), "-o", tmp_path / "run.gpkg")
    outside = shapely.LineString([(WEST + 600, NORTH), (WEST + 600, NORTH - 400)])
    missing = shapely.LineString([(WEST + 150, NORTH - 120), (WEST + 150, NORTH - 180)])
    layers = {
        "INPUT": qgis.add(f"{tmp_path}/run.gpkg|layername=roads", select="length_m > 0"),
        "MAP": qgis.add(
            save_lines(tmp_path / "map.gpkg", [*STREETS, outside, missing]),
            where="number > 0 AND highway <> '<&'",
        ),
    }
    results = qgis.results("compare", layers | {"OUTPUT": "TEMPORARY_OUTPUT"}, selected=["INPUT"])
    assert results["NEW_KM"] == pytest.approx(sum_km(STREETS[0]), rel=0.15)
    assert read_layer(results["MISSING"]).length.sum() == pytest.approx(missing.length, rel=0.2)


def test_vector_arguments_reflect_filter_selection_crs_and_edits(qgis, tmp_path):
    source = save_lines(tmp_path / "map.gpkg", STREETS, "é" + SPECIAL)
    dashed = save_lines(tmp_path / f"{SPECIAL}.geojson", STREETS, SPECIAL)  # no GeoPackage layer starts so
    drawn = ["LINESTRING (1 1, 2 2)"]

    def read_labels(layer, **options):
        parsed = dict(
            each.split("=", 1) for each in qgis.build_arguments("finetune", "LABELS", layer, **options)
        )
        name, where = parsed["--labels-layer"], parsed.get("--labels-where")
        return geopandas.read_file(parsed["--labels"], layer=name, where=where, fid_as_index=True)

    assert qgis.build_arguments("compare", "MAP", source) == [
        f"{tmp_path}/map.gpkg",
        f"--map-layer=é{SPECIAL}",
    ]
    assert len(read_labels(dashed)) == len(STREETS)
    assert list(read_labels(qgis.add(source, where="number = 2")).number) == [2]
    selection = read_labels(qgis.add(source, select="number = 1"), selected=True)
    assert selection.to_wkb().equals(read_labels(source).to_wkb()[1:2])  # with its id and its fields
    assert read_labels(qgis.add(source, crs="EPSG:4269")).crs == "EPSG:4269"
    assert len(read_labels(qgis.add(source, wkt=drawn))) == len(STREETS) + 1
    scratch = qgis.add(f"LineString?crs={CRS}&field=fid:integer", SPECIAL, "memory", wkt=drawn * 2)
    assert list(read_labels(scratch).geometry.to_wkt()) == drawn * 2
    # Training would not resume on a new copy.
    assert qgis.build_arguments("finetune", "LABELS", scratch) == qgis.build_arguments(
        "finetune", "LABELS", scratch
    )

    bare = save_raster(tmp_path / "bare.tif", make_noise(64, 64), crs=None)
    assigned = qgis.add(bare, provider="gdal", crs=CRS)
    assert qgis.build_arguments("extract", "INPUT", assigned) == [str(bare), f"--crs={CRS}"]


def test_finetune_accepts_scratch_layer_and_writes_model(qgis, tmp_path):
    (tmp_path / "tiny recipe.toml").write_text('init = "default"\nbatch = 2\ncrop_px = 64\n')
    parameters = {
        "INPUT": save_town(tmp_path / "town.tif"),
        "LABELS": qgis.add(f"LineString?crs={CRS}", SPECIAL, "memory", wkt=list(shapely.to_wkt(STREETS))),
        "EXTRA": f'--steps 2 --recipe "{tmp_path}/tiny recipe.toml"',
        "OUTPUT": tmp_path / SPECIAL,
    }
    results = qgis.results("finetune", parameters)
    assert load_model(results["OUTPUT"]).folder == tmp_path / SPECIAL / "model"
    # The included model knows the town, so labels that were lost or misplaced on the way would score near 0.
    assert results["IOU_BEFORE"] > 0.3
    first, last = csv.DictReader((tmp_path / SPECIAL / "metrics.csv").read_text().splitlines())
    assert results["IOU_BEFORE"] == pytest.approx(float(first["iou"]), abs=1e-3)
    assert int(last["step"]) == 2 and float(last["loss"]) > 0


def test_cancel_ends_the_program_cleanly_and_the_next_run_resumes(qgis, tmp_path):
    output, work = tmp_path / "roads.gpkg", tmp_path / "roads.gpkg.work"
    parameters = {
        "INPUT": save_raster(tmp_path / "scene.tif", town()[0][:900, :900]),
        "EXTRA": "--window 64 --overlap 32 --workers 1",
        "OUTPUT": output,
    }
    first = qgis.run("extract", parameters, cancel_at=f"{escape(str(work))}/blocks/*/*")
    assert "Cancelled" in first["error"]
    assert not output.exists()
    assert work.exists() and not (work / "scratch").exists()  # a kill would leave it
    second = qgis.run("extract", parameters)
    assert "Resuming" in second["log"]
    assert second["percents"] == sorted(second["percents"]) and 0 < second["percents"][0] < 95
    assert second["results"]["LENGTH_KM"] == pytest.approx(read_roads(output).length.sum() / 1000, abs=0.02)
    assert not work.exists()


def test_error_messages_name_cause_and_dialog_label(qgis, tmp_path):
    scene = save_raster(tmp_path / "scene.tif", make_noise(64, 64))

    def get_error(**parameters):
        return qgis.run("extract", {"INPUT": scene, "OUTPUT": tmp_path / "r.gpkg"} | parameters)["error"]

    moved = qgis.add(shutil.copy(scene, tmp_path / "moved.tif"), provider="gdal", crs="EPSG:32618")
    assert "another CRS" in get_error(INPUT=moved)
    assert "must be a GeoPackage" in get_error(OUTPUT=tmp_path / "r.shp")
    message = get_error(BANDS="7,8,9")
    assert "--bands is “Red, green and blue" in message and "Traceback" not in message

    qgis.set_program(scene)
    assert "is not a program" in get_error()
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho ImportError: no numpy >&2\nexit 3\n")
    broken.chmod(0o755)
    qgis.set_program(broken)
    assert get_error().endswith("failed with code 3.\nImportError: no numpy")
