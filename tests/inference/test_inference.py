"""Windows, views, blending and the engines."""

import shutil

import numpy as np
import onnx
import pytest
import rasterio
import torch
from scipy.special import expit

from roadextract import load_model
from roadextract.inference.engines import OnnxEngine
from roadextract.inference.torch_engine import TorchEngine
from roadextract.inference.views import VIEWS
from roadextract.inference.windows import Axis
from tests.scenes import make_noise, read_band, save_raster, town, write_pixelwise_model
from tests.support import run_command, run_failing_command


def predict_probability(directory, image, model, *options):
    scene = save_raster(directory / "scene.tif", image)
    run_command("predict", scene, "-o", directory / "r.gpkg", "--model", model, "--probability", *options)
    return read_band(directory / "r.probability.tif")


@pytest.mark.parametrize("shape", [(1, 1), (40, 75), (512, 512), (513, 300), (700, 1100)])
@pytest.mark.parametrize("tta", ["none", "flip", "d4", "full"])
def test_constant_model_gives_constant_probability_including_corners(tmp_path, shape, tta):
    model = write_pixelwise_model(tmp_path / "model", bias=-0.8)
    result = predict_probability(tmp_path, make_noise(*shape), model, "--tta", tta)
    assert result.shape == shape
    np.testing.assert_allclose(result, expit(-0.8), atol=1e-4)


@pytest.mark.parametrize(("tta", "overlap"), [("none", 0), ("flip", 33), ("d4", 96)])
def test_pixelwise_prediction_is_preserved_by_blending(tmp_path, tta, overlap):
    image, model = make_noise(301, 455), write_pixelwise_model(tmp_path / "model", gain=4, bias=-4)
    result = predict_probability(tmp_path, image, model, "--tta", tta, "--window", 128, "--overlap", overlap)
    np.testing.assert_allclose(result, expit(4 * (image[..., 0] / 255) - 4), atol=3e-4)


def test_fill_edge_is_suppressed_but_road_extends_to_it(tmp_path):
    image = np.full((200, 200, 3), 40, np.uint8)
    image[100:108] = image[:, 148:150] = 220
    image[:, 150:] = 0
    road = (
        predict_probability(tmp_path, image, write_pixelwise_model(tmp_path / "model", gain=20, bias=-10))
        > 0.5
    )
    assert road[100:108, :150].all()
    assert not road[:95].any()


def test_blend_weights_sum_to_one_and_windows_overlap():
    rng = np.random.default_rng(0)
    for _ in range(200):
        length, window = int(rng.integers(1, 3000)), 32 * int(rng.integers(2, 20))
        overlap = int(rng.integers(0, window * 3 // 4))
        axis, total = Axis(length, window, overlap), np.zeros(length)
        for start in axis.starts:
            total[start : start + axis.size_px] += axis.compute_weights(start)
        np.testing.assert_allclose(total, 1, atol=1e-5)
        assert (np.diff(axis.starts) <= window - overlap).all()


def test_views_are_distinct_and_invertible():
    image = make_noise(64, 96)[..., 0].astype(np.float32)
    assert [len(VIEWS[name]) for name in ("none", "flip", "d4", "full")] == [1, 2, 8, 24]
    assert len({view.apply_transform(image).tobytes() for view in VIEWS["full"]}) == 24
    for view in VIEWS["d4"]:
        assert np.array_equal(view.invert_transform(view.apply_transform(image), image.shape), image)
    # Scaling loses detail, but must not shift the image: a linear ramp round-trips.
    plane = np.add.outer(np.arange(128), 3 * np.arange(256)).astype(np.float32)
    for view in VIEWS["full"]:
        restored = view.invert_transform(view.apply_transform(plane), plane.shape)
        np.testing.assert_allclose(restored[2:-2, 2:-2], plane[2:-2, 2:-2], atol=1e-2)


def make_windows():
    real = town()[0][::2, ::2][:512, :512]
    half_flat = np.where(np.arange(512)[:, None, None] < 300, np.uint8(107), real)
    flats = [np.full_like(real, value) for value in (0, 107, 255, (31, 90, 200))]
    return [real, half_flat, real[:96, :160], *flats]


def test_the_engines_agree_also_on_flat_make_windows():
    model = load_model("default")
    onnx_engine, module = OnnxEngine(model), model.to_torch()
    for window in make_windows():
        batch = np.ascontiguousarray(window[None])
        planes = batch.transpose(0, 3, 1, 2).astype(np.float32) / 255
        with torch.inference_mode():
            logits = module(torch.from_numpy(planes)).numpy()
        np.testing.assert_allclose(onnx_engine._session.run(None, {"rgb": planes})[0], logits, atol=1e-3)
        np.testing.assert_allclose(onnx_engine(batch), TorchEngine(model, "cpu")(batch), atol=1e-4)


def test_cpu_defaults_to_int8_and_matches_float32(scene, tmp_path):
    def predict(name, *options):
        run_command("predict", scene, "--probability", "-o", tmp_path / f"{name}.gpkg", *options)
        with rasterio.open(tmp_path / f"{name}.probability.tif") as file:
            return file.read(1)

    fast, exact = predict("fast"), predict("exact", "--float32")
    assert 0 < np.abs(fast - exact).sum() < 0.1 * exact.sum()
    scores = run_command("evaluate", "--truth", tmp_path / "exact.gpkg", "--proposal", tmp_path / "fast.gpkg")
    assert scores["centreline_f1"] > 0.98


def test_no_int8_product_can_overflow_on_a_processor_without_vnni():
    constants = onnx.load(load_model("default").folder / "model.int8.onnx").graph.initializer
    weights = [onnx.numpy_helper.to_array(tensor) for tensor in constants if tensor.data_type == tensor.INT8]
    assert 2 * 255 * max(int(np.abs(tensor.astype(int)).max()) for tensor in weights) < 2**15


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_agrees_with_the_cpu():
    model = load_model("default")
    exact, half = TorchEngine(model, "cuda", half=False), TorchEngine(model, "cuda")
    for window in make_windows():
        batch = np.ascontiguousarray(window[None])
        expected = OnnxEngine(model)(batch, VIEWS["d4"])
        np.testing.assert_allclose(exact(batch, VIEWS["d4"]), expected, atol=1e-3)
        np.testing.assert_allclose(half(batch, VIEWS["d4"]), expected, atol=0.05)


@pytest.mark.parametrize(("tta", "tolerance"), [("d4", 1e-4), ("full", 0.03)])  # OpenCV rounds what it scales
def test_the_engines_agree_on_views(tta, tolerance):
    model, batch = (
        load_model("default"),
        np.stack([make_windows()[0][top : top + 96, :160] for top in (0, 200)]),
    )
    expected = OnnxEngine(model)(batch, VIEWS[tta])
    assert expected.max() > 0.5
    np.testing.assert_allclose(TorchEngine(model, "cpu")(batch, VIEWS[tta]), expected, atol=tolerance)


def test_uniform_image_is_not_road():
    for int8 in (False, True):
        engine = OnnxEngine(load_model("default"), int8=int8)
        assert max(engine(window[None]).max() for window in make_windows()[3:]) < 0.3


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.onnx", "junk", "Cannot load"),
        ("card.json", "{", "not a valid model card"),
        ("card.json", '{"format_version": 1, "architecture": "unet"}', "architecture cannot be unet"),
        ("card.json", '{"format_version": 99}', "newer roadextract"),
    ],
)
def test_corrupt_model_is_rejected(tmp_path, file, content, cause):
    model = shutil.copytree(load_model("default").folder, tmp_path / "model")
    (model / "model.int8.onnx").unlink()
    (model / file).write_text(content)
    scene = save_raster(tmp_path / "scene.tif", make_noise(64, 64))
    assert cause in run_failing_command("predict", scene, "-o", tmp_path / "r.gpkg", "--model", model)
