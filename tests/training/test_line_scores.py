"""Centreline scores on the test set."""

from dataclasses import replace
from pathlib import Path

import geopandas
import numpy as np
import pytest

from roadextract import load_model
from roadextract.cli.train import _format_outcome
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.training import trainer
from roadextract.training.road_task import compute_line_scores
from roadextract.training.trainer import Run
from tests.runs import make_training_job
from tests.scenes import CRS, save_town, town
from tests.support import run_command


def make_tile(label_rows, image_rows, unlabelled_rows=()):
    """Make a 200 m tile with horizontal roads: `label_rows` in the label and `image_rows` in the image."""
    pixels = np.zeros((200, 200, 4), np.uint8)
    for rows, band, half_px, value in (
        (image_rows, slice(3), 3, 255),
        (unlabelled_rows, 3, 15, NO_DATA),
        (label_rows, 3, 3, MAX_PROBABILITY_U8),
    ):
        for row in rows:
            pixels[row - half_px : row + half_px + 1, :, band] = value
    return pixels


@pytest.mark.parametrize(
    ("pixels", "f1", "apls"),
    [
        (make_tile([50, 150], [50, 150]), 1, 1),
        (make_tile([50, 150], [50]), 2 / 3, 2 / 3),
        (make_tile([50, 150], [50, 100, 150]), 0.8, 0.8),
        (make_tile([50, 150], [50, 100, 150], [100]), 1, 1),  # A road in an unlabelled region is no error.
        (make_tile([50, 150], [56, 150], [50]), 0.5, 0.5),  # A line on an unlabelled shoulder is an error.
    ],
)
def test_lines_are_scored_in_labelled_region(stub_model, pixels, f1, apls):
    scores = compute_line_scores(load_model(stub_model), [pixels], 1.0, "cpu")
    assert scores == pytest.approx({"centreline_f1": f1, "apls": apls, "road_km": 0.4}, abs=0.02)


def test_test_set_is_disjoint_from_training_and_validation(recipe, tmp_path, monkeypatch):
    used, scored, loop, score = set(), [], trainer.Loop, trainer.Trainer._score_model
    monkeypatch.setattr(
        trainer, "Loop", lambda *a: used.update(t.area for t in (*a[1].tiles, *a[2])) or loop(*a)
    )
    monkeypatch.setattr(
        trainer.Trainer, "_score_model", lambda *a: scored.extend(t.area for t in a[2]) or score(*a)
    )
    geopandas.GeoSeries(town(400, 0)[2], crs=CRS).to_file(roads := tmp_path / "roads.gpkg")
    scene = save_town(tmp_path / "town.tif")
    monkeypatch.setattr("roadextract.training.road_task.MIN_TEST_ROAD_M", 300)
    command = "train", scene, "--labels", roads, "--recipe", recipe, "--steps", 2, "-o", tmp_path / "run"
    unseen = run_command(*command)["unseen"]
    assert scored and used and not used & {*scored}
    assert 0.25 < unseen["before"]["road_km"] == unseen["after"]["road_km"] < 1
    assert unseen["before"]["centreline_f1"] > 0.8


def test_test_scores_are_empty_with_few_labels(data, recipe, tmp_path):
    assert run_command(*make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run")["unseen"] == {}


def test_report_omits_validation_scores():
    run = Run(Path("run"), 9, 0.45, 0.57, 0.5, 9, unseen={})
    assert "too few labels" in _format_outcome(run)
    assert "0.57" not in _format_outcome(run)
    before, after = ({"centreline_f1": f1, "apls": f1 / 2, "road_km": 2.5} for f1 in (0.6, 0.7))
    assert _format_outcome(replace(run, unseen={"before": before, "after": after})) == (
        "Test set (2.5 km of road): centreline F1 0.60 before, 0.70 after; APLS 0.30 before, 0.35 after"
    )
