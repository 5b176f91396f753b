"""What each release stored still opens, and what its manual named still exists."""

import csv
from inspect import signature
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

import roadextract
from roadextract.cli import main
from roadextract.training.recipe import Recipe, load_recipe
from tests.scenes import read_band
from tests.support import run_command

pytestmark = pytest.mark.parametrize("version", ["0.1.0", "0.2.0"])


def test_model_finds_the_same_roads(expected):
    network = roadextract.predict("town.tif", "roads.gpkg", model="model")
    stored, actual = (read_band(path) == 1 for path in ("gpkg/roads.mask.tif", "roads.mask.tif"))
    assert (stored & actual).sum() / (stored | actual).sum() > 0.9
    assert network.length_km == pytest.approx(expected["network"]["length_km"], rel=0.02)


def test_weights_give_in_torch_the_output_of_the_stored_onnx_graph(expected):
    rgb = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)
    stored = onnxruntime.InferenceSession("model/model.onnx").run(None, {"rgb": rgb})[0]
    with torch.no_grad():
        actual = roadextract.load_model("model").to_torch()(torch.from_numpy(rgb))
    assert np.ptp(stored) > 1
    np.testing.assert_allclose(actual, stored, atol=1e-3)


def test_stopped_prediction_completes_without_using_or_deleting_its_blocks(expected, caplog):
    blocks = list(Path("stopped.gpkg.work/blocks").glob("*/*"))
    assert blocks
    for block in blocks:  # If one were used, the mask would differ.
        block.write_bytes(b"\xff" * block.stat().st_size)
    command = "predict", "town.tif", "--model", "model", "--window", 64, "--overlap", 40, "-o"
    run_command(*command, "stopped.gpkg")
    run_command(*command, "fresh.gpkg")
    np.testing.assert_array_equal(read_band("stopped.mask.tif"), read_band("fresh.mask.tif"))
    assert "its blocks cannot be used" in caplog.text
    assert all(block.exists() for block in blocks)


def test_stopped_training_run_resumes(relocate_run, caplog):
    def read_first_losses():
        rows = csv.DictReader(Path("run/metrics.csv").read_text().splitlines())
        return [(row["step"], row["minutes"], row["loss"]) for row in rows][:2]

    relocate_run("run")
    before = read_first_losses()
    result = run_command("train", "data", "-o", "run", "--recipe", "short.toml", "--gsd", 1)
    assert "Resuming at step 2" in caplog.text
    assert (result["steps"], read_first_losses()) == (6, before)
    assert roadextract.predict("town.tif", model="run").length_km > 1


def test_networks_open_in_every_format(expected):
    for suffix in ("gpkg", "geojson", "fgb", "parquet", "shp"):
        network = roadextract.RoadNetwork.open(f"{suffix}/roads.{suffix}")
        summary = {key: network.summary()[key.replace("paved", "road_area")] for key in expected["network"]}
        assert summary == pytest.approx(expected["network"], 0.005), suffix
        assert (network.metadata["version"], network.metadata["model"]) == ("0.1.0", "model")
        assert network.roads.confidence.between(0.3, 1).all()
        assert len(network.coverage) == 1
        assert network.to_networkx().number_of_edges() == 2 * expected["network"]["roads"]


def test_outputs_are_still_inputs(expected):
    summary = roadextract.compare("gpkg/roads.gpkg", "map.gpkg").summary()
    lengths = {key: km for key, km in expected["comparison"].items() if key.endswith("_km")}
    assert {key: summary[key] for key in lengths} == pytest.approx(lengths, abs=0.02)
    for raster in ("mask", "probability"):
        network = roadextract.vectorize(f"gpkg/roads.{raster}.tif")
        assert network.length_km == pytest.approx(expected["network"]["length_km"], rel=0.02)
    assert run_command("evaluate", "--truth", "fgb/roads.fgb", "--proposal", "gpkg/roads.gpkg")["apls"] > 0.99


def test_options_and_python_names_remain(expected):
    for name, options in expected["options"].items():
        assert set(options) <= {option for param in main.commands[name].params for option in param.opts}, name
    assert set(expected["python"]) <= set(dir(roadextract))
    for name, keywords in expected.get("keywords", {}).items():  # Those of 0.2.0 include those of 0.1.0.
        assert set(keywords) <= set(signature(getattr(roadextract, name)).parameters), name


def test_recipes_and_their_keys_remain(expected):
    schema = Recipe.model_json_schema()
    keys = {key for table in (schema, *schema["$defs"].values()) for key in table.get("properties", ())}
    assert set(expected["recipe_keys"]) <= keys
    recipes = list(Path("recipes").iterdir())
    assert len(recipes) >= 12
    for file in recipes:
        assert load_recipe(file).description
        assert load_recipe(file.stem).description
