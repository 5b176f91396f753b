"""Training through the command, on tiny generated data."""

import csv
import shutil
import tomllib
from types import SimpleNamespace

import geopandas
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from roadextract import RoadExtractError, load_model, train
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.inference.engines import OnnxEngine
from roadextract.inference.torch_engine import TorchEngine
from roadextract.labels.widths import redraw_at_fixed_width
from roadextract.model import quantise
from roadextract.training.int8 import write_quantised_model
from roadextract.training.loop import Learner
from tests.datasets import make_street_mask, write_layout
from tests.runs import TINY, are_weights_equal, load_weights, make_training_job, write_tiny_recipe
from tests.scenes import CRS, save_raster, save_town, town
from tests.support import run_command, run_failing_command

pytestmark = pytest.mark.usefixtures("small_backbones")


def test_fine_tuning_improves_iou_and_writes_all_files(data, recipe, tmp_path):
    recipe.write_text(TINY.replace("batch = 2", "batch = 4").replace("64", "128") + "redraw = false")
    run_dir, command = tmp_path / "run", (*make_training_job(data, recipe), "--steps", 30)
    result = run_command(*command, "-o", run_dir)
    assert result["iou_after"] > result["iou_before"] + 0.1
    assert {path.name for path in run_dir.iterdir()} == {
        *("model", "recipe.toml", "metrics.csv", "checkpoint.pt", "run.json", ".roadextract.json"),
        *("crops.png", "curves.png", "predictions.png"),
    }
    with (run_dir / "metrics.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(row["step"]) for row in rows] == [*range(0, 31, 5)]
    assert max(float(row["iou"]) for row in rows) == pytest.approx(result["iou_after"], abs=1e-4)
    model, window = load_model(run_dir), np.ascontiguousarray(town()[0][None, :192:2, :256:2])
    digest = model.digest
    assert model.card.threshold == result["threshold"]
    assert {t.dtype for t in load_file(model.folder / "weights.safetensors").values()} == {
        torch.float16,
        torch.int64,
    }
    np.testing.assert_allclose(OnnxEngine(model)(window), TorchEngine(model, "cpu")(window), atol=1e-4)
    fp32, quantised = (OnnxEngine(model, int8=int8)(window) for int8 in (False, True))
    assert 0 < np.abs(quantised - fp32).sum() < 0.2 * fp32.sum()
    # A perfect 7 m band has an IoU of a third with these 21 m roads.
    assert run_command("evaluate", data, "--gsd", 0.5, "--model", run_dir)["iou"] > 0.4

    assert run_command(*command, "-o", run_dir) == result
    assert "--overwrite" in run_failing_command(*command, "-o", run_dir, "--seed", 1)
    for path in (data / "masks").iterdir():
        save_raster(path, make_street_mask(0) * 0, None, None, driver="PNG")
    assert "empty" in run_failing_command(*command, "-o", run_dir, "--overwrite")
    assert load_model(run_dir).digest == digest
    assert "initial or teacher" in run_failing_command(
        *command, "-o", run_dir, "--init", run_dir, "--overwrite"
    )
    assert "not a training run" in run_failing_command(*command, "-o", data, "--overwrite")


def test_inaccurate_quantised_model_is_deleted(tmp_path, monkeypatch):
    model = load_model(shutil.copytree(load_model().folder, tmp_path / "model"))
    crops = SimpleNamespace(get_batch_array=lambda step: np.stack([town()[0][:256:2, :256:2]] * 8))
    miscalibrated = quantise.quantise_model(model.folder / "model.onnx", np.zeros((1, 64, 64, 3), np.uint8))
    monkeypatch.setattr(quantise, "quantise_model", lambda *_: miscalibrated)
    write_quantised_model(model, crops)
    assert not (model.folder / "model.int8.onnx").exists()


@pytest.mark.parametrize("rate", [0.02, 1e30])
def test_diverging_run_keeps_initial_weights(data, recipe, tmp_path, rate):
    recipe.write_text(f"{TINY}learning_rate = {rate}\nweight_decay = 0\n")
    for path in (data / "masks").iterdir():
        save_raster(path, make_street_mask(int(path.stem)), None, None, driver="PNG")
    command = *make_training_job(data, recipe), "--steps", 4, "-o", tmp_path / "run"
    if rate > 1e9:
        with pytest.raises(RoadExtractError, match="NaN"):
            train(data, tmp_path / "run", gsd_m=0.5, recipe=recipe, steps=4)
    else:
        result = run_command(*command)
        assert result["iou_after"] == result["iou_before"]
    assert load_model(tmp_path / "run").card == load_model().card
    assert load_model(tmp_path / "run").digest == load_model().digest
    assert are_weights_equal(
        *(load_model(name).to_torch().state_dict() for name in ("default", tmp_path / "run"))
    )


def test_fine_tuning_centreline_model_redraws_surface_masks(data, recipe, tmp_path):
    run_command(*make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run")
    assert tomllib.loads((tmp_path / "run/recipe.toml").read_text())["redraw"]
    band, surface = make_street_mask(0, 7) > 0, make_street_mask(0, 21) > 0
    label = redraw_at_fixed_width(surface * np.uint8(MAX_PROBABILITY_U8), 0.5)
    road = (label >= MAX_PROBABILITY_U8 // 2) & (label != NO_DATA)
    assert (road & band).sum() / (road | band).sum() > 0.8
    assert (label[surface & ~road] == NO_DATA).all()
    assert not label[~surface].any()


def test_train_accepts_labels_in_another_crs(recipe, tmp_path):
    geopandas.GeoSeries(town(400, 0)[2], crs=CRS).to_crs(4326).to_file(tmp_path / "roads.gpkg")
    command = "train", save_town(tmp_path / "s.tif"), "--recipe", recipe, "--steps", 2, "-o", tmp_path / "run"
    assert "--labels" in run_failing_command(*command)
    assert run_command(*command, "--labels", tmp_path / "roads.gpkg")["iou_before"] > 0.6


@pytest.mark.parametrize("fault", ["no mask", "no image", "size", "empty", "disjoint"])
def test_invalid_labels_are_rejected_without_creating_run_directory(data, recipe, tmp_path, fault):
    arguments, name = [data, "--gsd", 0.5], "1.png"
    if fault in ("no mask", "no image"):
        (data / ("masks" if fault == "no mask" else "images") / name).unlink()
    elif fault == "size":
        save_raster(data / "masks" / name, make_street_mask(1)[:90], None, None, driver="PNG")
    elif fault == "empty":
        name = "data are empty"
        for path in (data / "masks").iterdir():
            save_raster(path, make_street_mask(0) * 0, None, None, driver="PNG")
    else:
        name = "far.gpkg"
        geopandas.GeoSeries(town(400, 0)[2], crs="EPSG:32618").to_file(tmp_path / name)
        arguments = [save_town(tmp_path / "s.tif"), "--labels", tmp_path / name]
    assert name in run_failing_command(
        "train", *arguments, "--recipe", recipe, "--steps", 1, "-o", tmp_path / "run"
    )
    assert not (tmp_path / "run").exists()


def test_inverted_masks_require_road_value(data, recipe, tmp_path):
    for path in (data / "masks").iterdir():
        save_raster(path, 255 - make_street_mask(int(path.stem)) * 255, None, None, driver="PNG")
    command = *make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run"
    assert "--road-value 0" in run_failing_command(*command)
    assert run_command(*command, "--road-value", 0)["iou_before"] > 0.6


def test_failed_weight_download_suggests_random_init(tmp_path, monkeypatch):
    def raise_offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr("timm.create_model", raise_offline)
    data = write_layout(tmp_path / "data", "camvid")
    assert "--init random" in run_failing_command("train", data, "--recipe", "camvid", "-o", tmp_path / "run")


def test_dscnet_trains_on_aerial_roads(tmp_path):
    data, recipe = write_layout(tmp_path / "data", "massachusetts"), write_tiny_recipe(tmp_path, "scratch")
    run_command(
        "train", data, "--recipe", recipe, "--arch", "dscnet-small", "--steps", 2, "-o", tmp_path / "run"
    )
    run_command(
        "predict", data / "test/sat/0.tiff", "--model", tmp_path / "run", "-o", tmp_path / "roads.gpkg"
    )
    assert len(geopandas.read_file(tmp_path / "roads.gpkg", layer="coverage")) == 1


@pytest.mark.parametrize(
    ("extra_toml", "options", "expected"),
    [
        ("", ("--without", "ham"), "no part 'ham'"),
        ("", ("--without", "spatial,frequency"), "one of its branches"),
        ("", ("--arch", "unet"), "dscnet-small"),
        ('init = "default"', ("--without", "bcam"), "without bcam. Use --init imagenet"),
        ('[benchmark]\nsplits = ["test"]', (), "splits train and test"),
        ('[photos]\nclasses = ["a", "b"]\nignore = [1]', (), "one value of its own"),
    ],
)
def test_invalid_recipe_options_are_rejected_before_training(tmp_path, extra_toml, options, expected):
    data, recipe = (
        write_layout(tmp_path / "data", "chn6-cug"),
        write_tiny_recipe(tmp_path, "chn6-cug", extra_toml),
    )
    assert expected in run_failing_command(
        "train", data, "--recipe", recipe, *options, "-o", tmp_path / "run"
    )
    assert not (tmp_path / "run").exists()


def test_workers_limits_threads_and_restores_them(data, recipe, tmp_path, monkeypatch):
    threads, step, before = [], Learner.train_step, torch.get_num_threads()
    monkeypatch.setattr(
        Learner, "train_step", lambda *args: threads.append(torch.get_num_threads()) or step(*args)
    )
    command = *make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run", "--workers"
    assert "1 or more" in run_failing_command(*command, 0)
    run_command(*command, before + 1)
    assert (threads, torch.get_num_threads()) == ([before + 1], before)


def test_out_of_memory_error_suggests_lower_batch(data, recipe, tmp_path, monkeypatch):
    def raise_out_of_memory(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 8.1 GB)")

    monkeypatch.setattr(Learner, "train_step", raise_out_of_memory)
    assert "Lower batch" in run_failing_command(
        *make_training_job(data, recipe), "--steps", 1, "-o", tmp_path / "run"
    )


def test_keep_last_and_start_share_interpolate_saved_weights(data, recipe, tmp_path):
    recipe.write_text(f'{TINY}keep = "last"\nstart_share = 0.25\nlearning_rate = 0.01\n')
    assert (
        run_command(*make_training_job(data, recipe), "--steps", 2, "-o", tmp_path / "run")["kept_step"] == 2
    )
    name = "decoder.head.bias"
    first, saved = (
        load_model(model).to_torch().state_dict()[name] for model in ("default", tmp_path / "run")
    )
    last = load_weights(tmp_path / "run")[name]
    assert (last - first).abs().max() > 0.004
    torch.testing.assert_close(saved, 0.25 * first + 0.75 * last, atol=1e-3, rtol=0)
