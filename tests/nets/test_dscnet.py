"""DSC-Net's parts against timm's Swin and the paper's equations, written out with plain loops."""

import math

import numpy as np
import pytest
import timm
import torch
from scipy.special import erf, expit

from roadextract.geo.probability import NO_DATA
from roadextract.nets.cost import count_parameters
from roadextract.nets.dscnet.modules import HAM, IRM, SBM
from roadextract.nets.dscnet.network import SWIN_T
from roadextract.nets.dscnet.swin import SwinEncoder
from roadextract.nets.registry import build_network
from roadextract.training.losses import compute_label_loss
from roadextract.training.recipe import load_recipe
from tests.tensors import get_weight_matrix, make_features, randomise_weights, run_module


def convolve(x, kernels, dilation=1):
    """Convolve (c, h, w) with (o, c, k, k) to (o, h, w)."""
    radius = dilation * (kernels.shape[2] // 2)
    padded, result = (
        np.pad(x, [(0, 0), (radius, radius), (radius, radius)]),
        np.empty((len(kernels), *x.shape[1:])),
    )
    for i, j in np.ndindex(x.shape[1:]):
        patch = padded[:, i : i + 2 * radius + 1 : dilation, j : j + 2 * radius + 1 : dilation]
        result[:, i, j] = (kernels * patch).sum((1, 2, 3))
    return result


def expand_channels(parameter):
    return parameter.numpy()[:, None, None]


def apply_group_norm(x, norm):
    groups = x.reshape(norm.num_groups, -1)
    normed = (groups - groups.mean(1)[:, None]) / np.sqrt(groups.var(1)[:, None] + 1e-5)
    return normed.reshape(x.shape) * expand_channels(norm.weight) + expand_channels(norm.bias)


def apply_ham(module, x):
    def apply_separable(convs, vector):
        return get_weight_matrix(convs[1]) @ (convs[0].weight.numpy().ravel() * vector)

    first, _, second = module.channel
    pooled = x.mean((1, 2)), x.max((1, 2))
    channel = expit(sum(apply_separable(second, np.maximum(apply_separable(first, v), 0)) for v in pooled))
    spatial = expit(convolve(np.stack([x.mean(0), x.max(0)]), module.spatial.weight.numpy()))
    return channel[:, None, None] * spatial * x


def test_sbm_follows_equations_1_to_3():
    module, before, after = randomise_weights(SBM(6)), make_features(6, 5, 7), make_features(6, 5, 7, seed=1)
    s = convolve(before, module.dilated.weight.numpy(), dilation=2) + expand_channels(module.dilated.bias)
    blend = np.stack([np.outer(plane.sum(1) / 7, plane.sum(0) / 5) for plane in s])
    conv, norm, _ = module.phi
    normed = convolve(blend, conv.weight.numpy()) / math.sqrt(1 + 1e-5) * expand_channels(norm.weight)
    normed += expand_channels(norm.bias)
    assert len(s) == 3
    expected = after + normed * (1 + erf(normed / math.sqrt(2))) / 2
    np.testing.assert_allclose(run_module(module, before, after), expected, atol=1e-9)


def test_ham_follows_equations_8_to_10():
    module, x = randomise_weights(HAM(64)), make_features(64, 5, 9)
    np.testing.assert_allclose(run_module(module, x), apply_ham(module, x), atol=1e-9)


def test_irm_follows_equations_4_to_7():
    module, x = randomise_weights(IRM(32)), make_features(32, 4, 5)
    wide = np.maximum(apply_group_norm(convolve(x, module.expand[0].weight.numpy()), module.expand[1]), 0)
    depthwise, pointwise, norm, _ = module.transform
    planes = [
        convolve(plane[None], k[None])[0] for plane, k in zip(wide, depthwise.weight.numpy(), strict=True)
    ]
    standard = np.stack([(w - w.mean()) / np.sqrt(w.var() + 1e-5) for w in pointwise.weight.numpy()])
    attended = apply_ham(
        module.ham, np.maximum(apply_group_norm(convolve(np.stack(planes), standard), norm), 0)
    )
    expected = apply_group_norm(convolve(attended, module.reduce[0].weight.numpy()), module.reduce[1]) + x
    assert len(wide) == 64
    np.testing.assert_allclose(run_module(module, x), expected, atol=1e-9)


def test_new_auxiliary_encoder_matches_timm_swin(monkeypatch):
    """The larger patches and the SBMs must not change the function of the pretrained weights."""
    size = {"embed_dim": 8, "depths": (2, 2, 4, 2), "num_heads": (1, 2, 2, 4), "img_size": (448, 672)}
    swin = randomise_weights(timm.create_model(SWIN_T, **size))
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: swin)
    actual = SwinEncoder(SWIN_T, pretrained=False, sbm=True).double().eval()
    x = torch.tensor(make_features(1, 3, 448, 672))
    expected = swin.forward_intermediates(x, intermediates_only=True)
    torch.testing.assert_close(actual(x), expected, atol=1e-4, rtol=1e-4)


def test_loss_follows_equations_11_to_13_on_valid_pixels():
    logits = make_features(2, 3, 4, 5)
    label = np.random.default_rng(0).choice([0, 1, 2, NO_DATA], (2, 4, 5)).astype(np.uint8)
    losses = []
    for index in range(3):
        p, y = expit(logits[:, index])[label != NO_DATA], (label == index)[label != NO_DATA]
        dice = 1 - (2 * (y * p).sum() + 1) / ((y * y).sum() + (p * p).sum() + 1)
        losses.append(0.7 * dice - 0.3 * np.mean(y * np.log(p) + ~y * np.log(1 - p)))
    actual = compute_label_loss(
        torch.tensor(logits), torch.tensor(label)[:, None], load_recipe("cityscapes").loss
    )
    assert actual.item() == pytest.approx(np.mean(losses))


def test_dscnet_parameter_count_matches_paper():
    with torch.device("meta"):
        assert count_parameters(build_network("dscnet", classes=19)) == pytest.approx(133.08e6, rel=0.003)
