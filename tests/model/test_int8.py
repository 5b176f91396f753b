"""An int8 file runs only with the weights that it was quantised from."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest

import roadextract
from roadextract.inference.engines import OnnxEngine
from roadextract.model import quantise
from roadextract.training import int8
from tests.scenes import make_noise, write_pixelwise_model
from tests.support import run_command


def write_quantised_model(directory, gain):
    graph = write_pixelwise_model(directory, gain, -30.0) / "model.onnx"
    (directory / "model.int8.onnx").write_bytes(quantise.quantise_model(graph, make_noise(64, 64)[None]))
    return directory


def predict_noise(directory, *, use_int8):
    return OnnxEngine(roadextract.load_model(directory), int8=use_int8)(make_noise(64, 64)[None])


def test_int8_file_is_used_with_its_own_weights_after_a_copy(tmp_path, caplog):
    model = shutil.copytree(write_quantised_model(tmp_path / "model", 60.0), tmp_path / "copy")
    error = np.abs(predict_noise(model, use_int8=True) - predict_noise(model, use_int8=False))
    assert 0 < error.mean() < 0.02
    assert "float32" not in caplog.text


@pytest.mark.parametrize("replaced_name", ["model.onnx", "weights.safetensors", "model.int8.onnx"])
def test_int8_file_of_other_weights_is_not_used(tmp_path, caplog, replaced_name):
    model, other = (write_quantised_model(tmp_path / str(gain), gain) for gain in (60.0, 40.0))
    (other / "weights.safetensors").write_bytes(b"other")
    shutil.copyfile(other / replaced_name, model / replaced_name)
    np.testing.assert_array_equal(predict_noise(model, use_int8=True), predict_noise(model, use_int8=False))
    assert "runs in float32" in caplog.text


def test_predict_gives_the_roads_of_the_replaced_weights(tmp_path, scene):
    model = write_quantised_model(tmp_path / "model", 60.0)
    assert run_command("predict", scene, "--model", model, "-o", tmp_path / "old.gpkg")["length_km"] > 1
    shutil.copytree(write_pixelwise_model(tmp_path / "blank", 0.0, -30.0), model, dirs_exist_ok=True)
    assert run_command("predict", scene, "--model", model, "-o", tmp_path / "new.gpkg")["length_km"] == 0


def test_included_int8_file_matches_the_included_weights():
    assert roadextract.load_model().has_valid_int8


@pytest.mark.parametrize("brighter_after_calibration", [False, True])
def test_int8_error_is_measured_outside_the_calibration_crops(
    tmp_path, monkeypatch, brighter_after_calibration
):
    """Calibration on dark crops clips the range of int8, which only brighter crops reveal."""

    def make_batch(step):
        is_bright = brighter_after_calibration and step >= int8.CALIBRATION_CROPS
        return make_noise(32, 32, step)[None] // (1 if is_bright else 4)

    model = roadextract.load_model(write_pixelwise_model(tmp_path / "model", 8.0, -4.0))
    monkeypatch.setattr(quantise, "ARCHITECTURE", model.card.architecture)
    int8.write_quantised_model(model, SimpleNamespace(get_batch_array=make_batch))
    assert (model.folder / "model.int8.onnx").exists() != brighter_after_calibration
