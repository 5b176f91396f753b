"""The networks with several outputs, from their weights to both engines."""

import numpy as np
import onnxruntime
import pytest
import torch

from roadextract import RoadExtractError, load_model
from roadextract.inference.engines import OnnxEngine
from roadextract.inference.torch_engine import TorchEngine
from roadextract.inference.views import VIEWS
from roadextract.model import export
from roadextract.model.card import Card
from roadextract.nets.registry import build_network
from tests.scenes import make_noise

pytestmark = pytest.mark.usefixtures("small_backbones")


def test_large_model_uses_external_weights_in_both_engines(tmp_path, monkeypatch):
    monkeypatch.setattr(export, "MAX_COPIED_PARAMETERS", 1000)
    torch.manual_seed(0)
    network = build_network("dswfnet-dino").eval()
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    export.Exporter(network).write_model(network.state_dict(), Card("dswfnet-dino"), tmp_path)
    assert (tmp_path / "model.onnx").stat().st_size < (tmp_path / "weights.safetensors").stat().st_size / 4

    # The window spans two of the transformer's tiles, and the traced example did not.
    model, windows = load_model(tmp_path), make_noise(288, 64)[None]
    expected = TorchEngine(model, "cpu").predict_windows(windows, VIEWS["flip"])
    assert [output.shape for output in expected] == [(1, 1, 288, 64), (1, 1, 288, 64), (1, 3, 72, 16)]
    for actual, reference in zip(
        OnnxEngine(model).predict_windows(windows, VIEWS["flip"]), expected, strict=True
    ):
        assert reference.std() > 1e-3
        np.testing.assert_allclose(actual, reference, atol=1e-4)

    rgb = torch.rand(1, 3, 64, 64)
    (logits,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(["logits"], {"rgb": rgb.numpy()})
    np.testing.assert_allclose(logits, model.to_torch()(rgb).detach(), atol=1e-3)


def test_decoders_train_separately_and_prediction_is_their_mean():
    network, rgb = build_network("dswfnet-dino").eval(), torch.rand(2, 3, 64, 64)
    mean = network(rgb)
    network.training = True  # Only the outer module, so that the norms and dropout stay as they are.
    first, second = network(rgb).chunk(2)
    assert not torch.allclose(first, second)
    torch.testing.assert_close(mean, (first + second) / 2)


def test_warm_start_loads_shared_layers_and_copies_decoder():
    old, new = build_network("dswfnet-lite"), build_network("dswfnet-dino")
    new.load_compatible_weights(old.state_dict())
    for head in (new.decoder.head, new.decoder.centreline, new.dino_decoder.centreline):
        assert torch.equal(head.weight, old.decoder.head.weight)
    assert all(map(torch.equal, new.spatial.parameters(), old.spatial.parameters()))


def test_multi_output_network_rejects_classes():
    with pytest.raises(RoadExtractError, match="only one class"):
        build_network("dswfnet-fast", classes=3)
