"""The contract of every architecture and ablation."""

import numpy as np
import pytest
import torch

from roadextract import RoadExtractError, load_model
from roadextract.inference.engines import OnnxEngine
from roadextract.inference.torch_engine import TorchEngine
from roadextract.model.card import Card
from roadextract.model.export import Exporter
from roadextract.nets.cost import count_parameters
from roadextract.nets.registry import ARCHITECTURES, build_network
from tests.scenes import make_noise

pytestmark = pytest.mark.usefixtures("small_backbones")

# The two sizes of DSC-Net differ only in their backbone, so one of them covers both in the ablations.
ABLATIONS = [(name, [part]) for name, net in ARCHITECTURES.items() if name != "dscnet" for part in net.parts]
ONE_OUTPUT = [name for name, net in ARCHITECTURES.items() if len(net.outputs) == 1]
CASES = [(name, [], 3) for name in ONE_OUTPUT if name != "dscnet-small"]
CASES += [(name, without, 1) for name, without in [("dscnet-small", []), *ABLATIONS]]


def build_perturbed(name, without, classes, seed):
    """Build a network with perturbed weights, since zero-initialised gates block their branches."""
    torch.manual_seed(seed)
    network = build_network(name, classes=classes, without=without)
    for parameter in network.parameters():
        parameter.data += 0.03 * torch.randn_like(parameter)
    norms = [module for module in network.modules() if isinstance(module, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.momentum = 1
    assert network(torch.rand(2, 3, 64, 96)).shape == (2, classes, 64, 96)
    for norm in norms:
        norm.running_var += 0.1  # a variance from so few values would magnify rounding
    return network.eval()


@pytest.mark.parametrize(("name", "without", "classes"), CASES, ids=str)
def test_all_parameters_get_gradients_and_export_round_trips(tmp_path, name, without, classes):
    # A bottleneck of one or two ReLUs may be dead for one seed, but not for all.
    with_grad = set()
    for seed in range(8):
        network, rgb = build_perturbed(name, without, classes, seed), torch.rand(2, 3, 64, 96)
        network(rgb).square().sum().backward()
        with_grad |= {key for key, p in network.named_parameters() if p.grad is not None and p.grad.any()}
        # Softmax cancels BCAM's positional bias.
        if not (
            dead := {key for key, _ in network.named_parameters() if "position" not in key.split(".")}
            - with_grad
        ):
            break
    assert not dead
    if without:
        with torch.device("meta"):
            assert count_parameters(network) != count_parameters(build_network(name))

    card = Card(name, without=without, classes=list("abc"[:classes]), photo_px=64 if classes > 1 else None)
    network.half().float()  # as it is stored
    Exporter(network).write_model(network.state_dict(), card, tmp_path)
    model = load_model(tmp_path)
    torch.testing.assert_close(model.to_torch()(rgb), network(rgb), atol=0.02, rtol=0.02)
    onnx_engine, torch_engine = OnnxEngine(model), TorchEngine(model, "cpu")
    for count, height, width in ((3, 224, 64), (1, 96, 160)):
        windows = np.stack([make_noise(height, width, seed) for seed in range(count)])
        expected = torch_engine(windows)
        assert expected.std() > 5e-3
        np.testing.assert_allclose(onnx_engine(windows), expected, atol=1e-3)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_step_has_no_device_sync_or_host_tensor(name):
    """Either would break a recorded CUDA graph, and either fails on the meta device."""
    network = build_network(name).to("meta")
    network.all_outputs = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())  # which has no meta form
        sum(output.sum() for output in network(torch.empty(2, 3, 64, 64, device="meta"))).backward()
    assert all(parameter.grad.is_meta for parameter in network.parameters() if parameter.requires_grad)


@pytest.mark.parametrize(
    ("name", "without", "cause"),
    [
        ("unet", [], "no architecture unet"),
        ("dlinknet", ["bcam"], "no part 'bcam'"),
        ("dswfnet", ["spatial", "frequency"], "one of its branches"),
    ],
)
def test_invalid_architecture_is_rejected(name, without, cause):
    with pytest.raises(RoadExtractError, match=cause):
        build_network(name, without=without)
