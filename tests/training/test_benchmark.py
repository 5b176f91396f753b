"""The benchmark at the end of a run."""

import csv

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from roadextract import load_model
from roadextract.cli import main
from tests.datasets import make_street_mask, write_layout
from tests.runs import write_tiny_recipe
from tests.support import run_command, run_failing_command

pytestmark = pytest.mark.usefixtures("small_backbones")


@pytest.mark.parametrize(("name", "split"), [("ablation", "test/map"), ("camvid", "valannot")])
def test_invalid_test_mask_is_rejected_before_training(tmp_path, name, split):
    data = write_layout(tmp_path / "data", name)
    (mask,) = (data / split).iterdir()
    Image.new("L", (5, 5)).save(mask)
    message = run_failing_command(
        "train", data, "--recipe", write_tiny_recipe(tmp_path, name), "--steps", 1, "-o", tmp_path / "run"
    )
    assert mask.name in message
    assert not (tmp_path / "run").exists()


def test_run_reports_kept_step_and_changed_settings(tmp_path):
    data, run_dir = write_layout(tmp_path / "data", "ablation"), tmp_path / "run"
    command = "train", data, "--recipe", write_tiny_recipe(tmp_path, "ablation"), "-o", run_dir, "--steps"
    result = run_command(*command, 2)
    with (run_dir / "metrics.csv").open() as file:
        best_row = min(csv.DictReader(file), key=lambda row: float(row["held_loss"]))
    assert result["kept_step"] == int(best_row["step"])
    assert ("No step improved" in result["test"]["table"]) == (result["kept_step"] == 0)
    assert "without was not set, steps was 2." in run_failing_command(*command, 3, "--without", "bcam")
    (data / "train/map/0.tif").touch()
    assert "its files" in run_failing_command(*command, 2)


def test_benchmark_reports_metrics_and_protocol_deviations(tmp_path):
    data, run_dir = write_layout(tmp_path / "data", "massachusetts"), tmp_path / "run"
    (data / "test").rename(tmp_path / "test")
    recipe = write_tiny_recipe(
        tmp_path, "massachusetts", "epochs = 4\n[benchmark]\nepochs = 4\nofficial = { train = 4 }"
    )
    command = "train", data, "--recipe", recipe, "--without", "bcam", "--device", "cpu", "-o", run_dir
    result = run_command(*command)
    metrics, card = result["test"]["figures"], load_model(run_dir).card
    assert (result["steps"], card.threshold, card.tone, card.without) == (6, 0.35, "plain", ["bcam"])
    (caveat,) = metrics["caveats"]
    assert "no test split, so valid was scored" in caveat
    assert caveat in (run_dir / "results.md").read_text()
    assert (metrics["peak_mb"], metrics["parameters_m"]) == (None, card.parameters / 1e6)
    scores = run_command("evaluate", data, "--model", run_dir, "--tta", "full", "--window", 1024)
    assert metrics["iou"] == pytest.approx(100 * scores["iou"])
    red = cv2.imread(str(run_dir / "errors/0.errors.png"))[..., 2]
    assert np.array_equal(red > 0, make_street_mask(0, 21)[::3, ::3] > 0)

    with (run_dir / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    best_row = min(rows, key=lambda row: float(row["held_loss"]))
    assert [int(row["step"]) for row in rows] == [0, 2, 4, 6]
    assert float(best_row["iou"]) == pytest.approx(result["iou_after"], abs=1e-4)

    # Once the test split exists, the same command repeats only the benchmark.
    (tmp_path / "test").rename(data / "test")
    digest, metrics = load_model(run_dir).digest, run_command(*command)["test"]["figures"]
    assert (metrics["split"], metrics["caveats"], load_model(run_dir).digest) == ("test", [], digest)
    assert "without bcam**" in CliRunner().invoke(main, list(map(str, command))).stdout
