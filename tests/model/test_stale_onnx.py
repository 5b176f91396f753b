"""`model.onnx` is used only while it holds the weights of `weights.safetensors`."""

import shutil

import pytest
from safetensors.numpy import load_file, save_file

from roadextract import RoadExtractError, load_model
from tests.support import run_failing_command


@pytest.fixture
def model_directory(tmp_path):
    return shutil.copytree(load_model().folder, tmp_path / "model")


def negate_tensor(directory):
    weights = load_file(directory / "weights.safetensors")
    name = max(weights, key=lambda name: weights[name].size)
    save_file(weights | {name: -weights[name]}, directory / "weights.safetensors")


def test_consistent_files_are_accepted(model_directory):
    model = load_model(model_directory)
    assert model.select_onnx_file(int8=True).name == "model.int8.onnx"
    assert model.select_onnx_file(int8=False).name == "model.onnx"
    (model_directory / "model.int8.onnx").unlink()
    assert load_model(model_directory).select_onnx_file(int8=True).name == "model.onnx"


@pytest.mark.parametrize("int8", [False, True])
def test_replaced_weights_are_rejected(model_directory, int8):
    negate_tensor(model_directory)
    with pytest.raises(RoadExtractError, match="does not hold the weights"):
        load_model(model_directory).select_onnx_file(int8=int8)


def test_damaged_weights_are_rejected(model_directory):
    (model_directory / "weights.safetensors").write_bytes(b"junk")
    with pytest.raises(RoadExtractError, match="Cannot load weights"):
        load_model(model_directory).select_onnx_file(int8=False)


@pytest.mark.parametrize("options", [(), ("--float32",)])
def test_predict_rejects_replaced_weights_on_a_cpu(model_directory, scene, tmp_path, options):
    negate_tensor(model_directory)
    command = "predict", scene, "--model", model_directory, "--device", "cpu", "-o", tmp_path / "roads.gpkg"
    assert "does not hold the weights" in run_failing_command(*command, *options)
