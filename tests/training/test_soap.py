"""The SOAP optimiser."""

import copy

import torch

from roadextract.training.soap import REFRESH_INTERVAL_STEPS, Soap


def fit_layer(layer, optimiser, steps):
    """Regress on highly correlated inputs, on which AdamW converges slowly. Return the last loss."""
    torch.manual_seed(0)
    shape = (256, 8, 1, 1) if layer.weight.ndim == 4 else (256, 8)
    x = (torch.randn(256, 1) + 0.05 * torch.randn(256, 8)).view(shape)
    for _ in range(steps):
        optimiser.param_groups[0]["lr"] = 0.02
        optimiser.zero_grad()
        loss = (layer(x) - 3 * (x[:, :4] - x[:, 4:])).square().mean()
        loss.backward()
        optimiser.step()
    return loss.item()


def make_optimiser_pair(layer_type):
    torch.manual_seed(0)
    layer = layer_type(8, 4, 1) if layer_type is torch.nn.Conv2d else layer_type(8, 4)
    reference, settings = copy.deepcopy(layer), {"weight_decay": 0.01}
    return (
        (layer, Soap([{"params": layer.parameters(), **settings}], (0.9, 0.9))),
        (reference, torch.optim.AdamW(reference.parameters(), betas=(0.9, 0.9), **settings)),
    )


def test_soap_equals_adamw_on_linear_layers_and_converges_faster_on_convolutions():
    soap, adamw = make_optimiser_pair(torch.nn.Linear)
    fit_layer(*soap, 30), fit_layer(*adamw, 30)
    torch.testing.assert_close(soap[0].weight, adamw[0].weight, atol=1e-4, rtol=0)
    soap, adamw = make_optimiser_pair(torch.nn.Conv2d)
    assert fit_layer(*soap, 200) < fit_layer(*adamw, 200) / 4


def test_soap_resumes_from_checkpoint(tmp_path):
    (layer, optimiser), _ = make_optimiser_pair(torch.nn.Conv2d)
    (resumed, restored), _ = make_optimiser_pair(torch.nn.Conv2d)
    fit_layer(layer, optimiser, REFRESH_INTERVAL_STEPS + 5)
    torch.save([layer.state_dict(), optimiser.state_dict()], tmp_path / "saved")
    for part, state in zip(
        (resumed, restored), torch.load(tmp_path / "saved", weights_only=True), strict=True
    ):
        part.load_state_dict(state)
    assert fit_layer(resumed, restored, REFRESH_INTERVAL_STEPS) == fit_layer(
        layer, optimiser, REFRESH_INTERVAL_STEPS
    )
