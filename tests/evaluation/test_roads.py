"""A model on labelled imagery."""

import subprocess
import sys

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image

from roadextract.inference import predictor
from tests.scored_files import COMPLETE, EAST, NORTH, UTM, draw_road, save_lines, save_mask
from tests.support import run_command, run_failing_command


def save_sample(root, name, drawn, suffix=".tif"):
    """Save an image that is bright where `drawn` is road. Returns its label's path, without a suffix."""
    for directory in ("images", "masks"):
        (root / "valid" / directory).mkdir(parents=True, exist_ok=True)
    noise = np.random.default_rng(0).integers(0, 20, drawn.shape)
    save_mask(root / "valid/images" / (name + suffix), (np.where(drawn, 200, 40) + noise).astype(np.uint8))
    return root / "valid/masks" / name


def test_model_on_images_and_masks(tmp_path, stub_model, monkeypatch):
    for name, drawn in [("whole", draw_road()), ("half", draw_road(gap=slice(75, None)))]:
        save_mask(save_sample(tmp_path, name, drawn, ".png").with_suffix(".png"), draw_road())
    command = "evaluate", tmp_path, "--model", stub_model
    assert "--gsd" in run_failing_command(*command)
    assert "It has: valid" in run_failing_command(*command, "--split", "test")
    calls, make_engine = [], predictor.make_engine
    monkeypatch.setattr(predictor, "make_engine", lambda *args: calls.append(args) or make_engine(*args))
    scores = run_command(*command, "--gsd", 1, "--errors", tmp_path / "errors")
    assert (scores["precision"], scores["recall"], len(calls)) == (1, 3 / 4, 1)
    half, full = sorted(scores["tiles"], key=lambda tile: tile["name"])
    assert half["apls"] < 0.5 < 0.99 < full["apls"]
    assert Image.open(tmp_path / "errors/half.errors.png").getpixel((100, 50)) == (255, 0, 0)


@pytest.mark.parametrize("form", ["lines", "polygons", "finer mask"])
def test_model_on_georeferenced_labels(tmp_path, stub_model, form):
    labels = save_sample(tmp_path, "tile", draw_road(gap=slice(100, None)))
    if form == "finer mask":
        fine = Affine(0.25, 0, EAST, 0, -0.25, NORTH + 50.5)
        save_mask(labels.with_suffix(".tif"), draw_road().repeat(4, 0).repeat(4, 1), transform=fine)
    else:
        path = save_lines(labels.with_suffix(".geojson"), [[(-50, 0), (200, 0)]], 4326)
        if form == "polygons":
            gpd.read_file(path).to_crs(UTM).buffer(3.5).to_file(path)
    scores = run_command("evaluate", tmp_path, "--model", stub_model)
    assert (scores["precision"], scores["recall"]) == pytest.approx((1, 2 / 3), abs=0.01)
    assert (scores["centreline_precision"], scores["centreline_recall"]) == pytest.approx((1, 0.7), abs=0.04)
    assert scores["proposal_onto_truth"] > 0.98
    assert 0.1 < scores["truth_onto_proposal"] < 0.6


def test_scoring_a_model_on_a_cpu_needs_no_torch(tmp_path, stub_model):
    save_mask(save_sample(tmp_path, "tile", draw_road()).with_suffix(".tif"), draw_road())
    script = (
        "import sys, roadextract;"
        "print(roadextract.evaluate(sys.argv[1], model=sys.argv[2]).pixels.iou, 'torch' in sys.modules)"
    )
    assert subprocess.check_output(
        [sys.executable, "-c", script, tmp_path, stub_model], text=True
    ).split() == [
        "1.0",
        "False",
    ]


def test_missing_split_is_rejected(tmp_path, stub_model):
    save_mask(save_sample(tmp_path, "tile", draw_road()).with_suffix(".tif"), draw_road())
    command = "evaluate", tmp_path / "valid", "--model", stub_model
    assert "leave out --split" in run_failing_command(*command, "--split", "test")
    assert run_command(*command)["iou"] == run_command(*command, "--split", "val")["iou"] == 1


@pytest.mark.parametrize("blank", ["labels", "imagery"])
def test_model_is_scored_only_where_labels_and_imagery_are_valid(tmp_path, stub_model, blank):
    drawn, labels = draw_road(), draw_road(1)
    if blank == "labels":
        drawn[:, 120:127], labels[:, 100:] = 1, 255
    path = save_mask(save_sample(tmp_path, "tile", drawn).with_suffix(".tif"), labels)
    if blank == "imagery":
        with rasterio.open(tmp_path / "valid/images" / path.name, "r+") as file:
            file.write_mask(np.broadcast_to(np.arange(150) < 100, drawn.shape))
    scores = run_command("evaluate", tmp_path, "--model", stub_model, "--mask-nodata", 255)
    assert min(scores[key] for key in ("iou", "centreline_f1", "apls", "topo_f1")) > 0.94
    if blank == "imagery":
        published = run_command("evaluate", tmp_path, "--model", stub_model, "--ignore-coverage")
        assert published["recall"] == pytest.approx(2 / 3, abs=0.03)
        assert published["apls"] < 0.7


def test_footways_in_the_labels_are_not_roads(tmp_path, stub_model):
    labels = save_sample(tmp_path, "tile", draw_road()).with_suffix(".geojson")
    save_lines(labels, [*COMPLETE, [(50, 0), (50, 45)]], 4326, highway=["residential", "footway"])
    scores = run_command("evaluate", tmp_path, "--model", stub_model)
    assert min(scores["recall"], scores["centreline_recall"], scores["apls"]) > 0.98


def test_mask_nodata_is_independent_of_imagery_nodata(tmp_path, stub_model):
    labels = draw_road(1)
    labels[40:60, 60:80] = 255
    save_mask(save_sample(tmp_path, "tile", draw_road()).with_suffix(".tif"), labels)
    command = "evaluate", tmp_path, "--model", stub_model
    assert "--mask-nodata 255" in run_failing_command(*command, "--nodata", 255)
    assert run_command(*command, "--mask-nodata", 255)["iou"] == 1
