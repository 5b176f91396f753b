"""Knowledge distillation."""

import numpy as np
import pytest
from scipy.special import expit

from roadextract import load_model
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.training import trainer
from tests.datasets import write_layout
from tests.scenes import make_noise, save_raster, write_pixelwise_model
from tests.support import run_command, run_failing_command

RECIPE = """
init = "default"
teacher = '{}'
teacher_share = 0.5
redraw = false
steps = 1
batch = 2
crop_px = 64
source = [{{ folder = "drawn" }}, {{ folder = "bare", labelled = false }}]
"""


@pytest.fixture
def command(tmp_path):
    write_layout(tmp_path / "data/drawn", "massachusetts")
    image = make_noise(90, 90)
    image[:, 60:] = 0
    save_raster(tmp_path / "data/bare/chip.tif", image)

    def make_command(teacher):
        (tmp_path / "recipe.toml").write_text(RECIPE.format(teacher))
        return "train", tmp_path / "data", "--recipe", tmp_path / "recipe.toml", "-o", tmp_path / "run"

    return make_command


def test_teacher_labels_training_tiles_but_not_validation_tiles(tmp_path, monkeypatch, command):
    teacher, recorded, loop = (
        write_pixelwise_model(tmp_path / "teacher", bias=-1, tone="stretch"),
        [],
        trainer.Loop,
    )

    def spy_loop(learner, crops, held_out, *rest):
        tiles = crops.tiles, held_out
        recorded.extend(
            [(t.source, {*np.unique(t.read_pixels()[..., 3]).tolist()}) for t in split] for split in tiles
        )
        return loop(learner, crops, held_out, *rest)

    monkeypatch.setattr(trainer, "Loop", spy_loop)
    run_command(*command(teacher))
    prediction, (training, validation) = MAX_PROBABILITY_U8 * expit(-1), recorded
    assert [values for source, values in training if source == 1] == [{round(prediction), NO_DATA}]
    mixed = set().union(*(values for source, values in training if source == 0))
    assert mixed == {round(prediction / 2), round((prediction + MAX_PROBABILITY_U8) / 2)}
    assert set().union(*(values for _, values in validation)) == {0, MAX_PROBABILITY_U8}


def test_unlabelled_source_is_skipped_without_teacher(tmp_path, command):
    run_command(*command(""))
    with (tmp_path / "run/metrics.csv").open() as file:
        assert file.readline().strip().endswith("iou_drawn")


def test_missing_or_incompatible_teacher_is_rejected(tmp_path, command):
    assert "first train with --recipe teacher" in run_failing_command(*command(tmp_path / "missing"))
    assert "one resolution" in run_failing_command(*command(load_model().folder), "--resolution", 0.5)
