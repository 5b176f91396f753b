"""What release 0.2.0 added: checksums, reviews, int8 models, and the programs in its manual."""

import runpy
import shlex
import shutil
import sys
from pathlib import Path

import geopandas
import matplotlib
import pytest
from matplotlib import pyplot

import roadextract
from roadextract.cli import main
from roadextract.io.vectors import read_record
from roadextract.model import store
from tests.support import run_command, run_failing_command

matplotlib.use("agg")
pytestmark = pytest.mark.parametrize("version", ["0.2.0"])
TRAIN = "train", "data", "-o", "finished", "--recipe", "short.toml", "--gsd", 1


def read_statuses(path):
    return sorted(geopandas.read_file(path, layer="new").status)


def test_overwrite_replaces_its_unmodified_outputs(expected):
    for suffix in ("gpkg", "geojson", "fgb", "parquet", "shp"):
        output = Path(suffix, f"roads.{suffix}")
        run_command("predict", "town.tif", "--model", "model", "-o", output, "--overwrite")
        assert (
            read_record(output, "roads" if suffix == "gpkg" else None)["version"] == roadextract.__version__
        )


def test_overwrite_keeps_its_edited_outputs(expected):
    roads = geopandas.read_file("shp/roads.shp")
    roads.assign(name="High Street").to_file("shp/roads.shp")
    command = "predict", "town.tif", "--model", "model", "-o", "shp/roads.shp", "--overwrite"
    assert "has been edited" in run_failing_command(*command)


def test_review_updates_the_map_and_is_carried_over(expected):
    statuses = read_statuses("reviewed.gpkg")
    assert set(statuses) == {"accept", "reject"}
    summary = roadextract.update("old_map.gpkg", "reviewed.gpkg", "updated.gpkg", overwrite=True).summary()
    assert {key: summary[key] for key in expected["updated"]} == pytest.approx(expected["updated"], abs=0.005)
    run_command("compare", "gpkg/roads.gpkg", "old_map.gpkg", "-o", "reviewed.gpkg", "--overwrite")
    assert read_statuses("reviewed.gpkg") == statuses


def test_finished_run_stays_finished_and_can_be_replaced(expected, relocate_run, caplog):
    relocate_run("finished")
    result = run_command(*TRAIN)
    assert "finished already" in caplog.text
    assert {key: result[key] for key in expected["finished"]} == expected["finished"]
    assert run_command(*TRAIN, "--steps", 1, "--overwrite")["steps"] == 1


def test_int8_file_is_used_only_while_its_run_is_unmodified(expected):
    assert roadextract.load_model("finished").has_valid_int8
    with Path("finished/model/weights.safetensors").open("ab") as file:
        file.write(b" ")
    assert not roadextract.load_model("finished").has_valid_int8


def test_documented_commands_parse(expected):
    commands = [shlex.split(line)[1:] for line in expected["commands"] if line.startswith("roadextract")]
    assert len(commands) > 30
    for name, *arguments in commands:
        assert not main.commands[name].make_context(name, arguments).args


@pytest.fixture
def demo(expected, monkeypatch):
    """The manual's demo/ directory. The stored model replaces the included one, and training is shortened."""
    shutil.copytree("gpkg", "demo")
    for source, name in (
        ("town.tif", "town.tif"),
        ("old_map.gpkg", "map.gpkg"),
        ("reviewed.gpkg", "diff.gpkg"),
    ):
        shutil.copyfile(source, Path("demo", name))
    shutil.copytree("finished/model", "included/default", ignore=shutil.ignore_patterns(store.INT8))
    monkeypatch.setattr(store, "BUNDLED_DIRECTORY", Path("included").resolve())
    train, short = roadextract.train, {"recipe": "short.toml", "minutes": None}
    monkeypatch.setattr(roadextract, "train", lambda *args, **keywords: train(*args, **keywords | short))
    yield
    pyplot.close("all")


def test_documented_commands_on_the_demo_run(expected, demo, monkeypatch):
    lines = [line for line in expected["commands"] if "demo/" in line and "--scheduler" not in line]
    for program, *arguments in map(shlex.split, dict.fromkeys(lines)):
        if program == "roadextract":
            run_command(*arguments)
        elif "draw_town" not in arguments[0]:
            monkeypatch.setattr(sys, "argv", arguments)
            runpy.run_path(arguments[0], run_name="__main__")
    for name in (
        "all.gpkg",
        "web.geojson",
        "from-mask.gpkg",
        "updated.gpkg",
        "route.gpkg",
        "unreviewed.gpkg",
    ):
        assert len(geopandas.read_file(Path("demo", name), layer=0)), name


def test_documented_python_programs_run(expected, demo):
    assert len(expected["programs"]) >= 4
    for program in expected["programs"]:
        exec(program, {})
    assert Path("demo/figure.png").exists()
    assert roadextract.RoadNetwork.open("demo/tuned.gpkg").length_km > 1
