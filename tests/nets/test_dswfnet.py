"""The network's parts against PyWavelets and the paper's equations, written out with plain loops."""

import math
from functools import partial

import numpy as np
import pytest
import pywt
import torch
from scipy.special import erf, expit, softmax

from roadextract.nets.dswfnet.attention import BCAM, EFDCA, MSCCA
from roadextract.nets.dswfnet.haar import KERNEL, apply_haar, apply_standardised_haar
from tests.support import run_command
from tests.tensors import get_weight_matrix, make_features, randomise_weights, run_module


def apply_pointwise(conv, x):
    return np.einsum("oc,chw->ohw", get_weight_matrix(conv), x) + conv.bias.numpy()[:, None, None]


def test_haar_matches_pywavelets_in_sub_band_order():
    rgb = make_features(3, 8, 12)
    approximation, details = pywt.dwt2(rgb, "haar")
    expected = np.concatenate([approximation, *details])
    np.testing.assert_allclose(
        run_module(partial(apply_haar, kernel=KERNEL.double()), rgb), expected, atol=1e-6
    )
    centred = expected - expected.mean((1, 2), keepdims=True)
    standard = centred / (expected.std((1, 2), keepdims=True) + 1e-6)
    np.testing.assert_allclose(
        run_module(partial(apply_standardised_haar, kernel=KERNEL.double()), rgb), standard, atol=1e-4
    )


def test_standardised_haar_of_constant_window_is_zero():
    assert not apply_standardised_haar(torch.full((1, 3, 64, 64), 0.7123)).any()


def test_mscca_follows_equations_5_to_13():
    module, x = randomise_weights(MSCCA(8, 4)), make_features(8, 9, 17)
    base = np.stack([x.mean(0), x.max(0)])
    maps = []
    for strip in module.strips:
        for kernel in strip.weight.numpy():
            _, rows, columns = kernel.shape
            padded = np.pad(base, [(0, 0), (rows // 2,) * 2, (columns // 2,) * 2])
            maps.append(
                [
                    [(padded[:, i : i + rows, j : j + columns] * kernel).sum() for j in range(17)]
                    for i in range(9)
                ]
            )
    spatial = np.einsum("oc,chw->ohw", get_weight_matrix(module.merge), maps)
    z = np.concatenate([x.mean((1, 2)), x.max((1, 2))])
    channel = get_weight_matrix(module.channel[2]) @ np.maximum(get_weight_matrix(module.channel[0]) @ z, 0)
    expected = module.gamma.item() * (x * expit(spatial + channel[:, None, None])) + x
    assert [s.kernel_size for s in module.strips][3::4] == [(1, 15), (15, 1)]
    np.testing.assert_allclose(run_module(module, x), expected, atol=1e-9)


def test_mscca_is_initialised_as_identity():
    x = torch.randn(1, 16, 5, 5)
    assert torch.equal(MSCCA(16, 4)(x), x)


def test_efdca_follows_equations_14_to_18():
    module, x = randomise_weights(EFDCA(16, 2)), make_features(16, 4, 5)
    first, norm, _, second, _, third, _ = module.weigh
    groups = (get_weight_matrix(first) @ np.concatenate([x.mean((1, 2)), x.max((1, 2))])).reshape(2, 8)
    normed = ((groups - groups.mean(1)[:, None]) / np.sqrt(groups.var(1)[:, None] + 1e-5)).ravel()
    hidden = np.maximum(normed * norm.weight.numpy() + norm.bias.numpy(), 0)
    expected = (
        x * expit(get_weight_matrix(third) @ np.maximum(get_weight_matrix(second) @ hidden, 0))[:, None, None]
    )
    np.testing.assert_allclose(run_module(module, x), expected, atol=1e-9)

    batch = module.train()(torch.tensor(x).expand(2000, -1, -1, -1)).numpy()
    dropped = ~batch.any((1, 2, 3))
    assert dropped.mean() == pytest.approx(0.1, abs=0.03)
    np.testing.assert_allclose(batch[~dropped][0], expected / 0.9, atol=1e-9)


def test_bcam_follows_equations_19_to_25():
    module, xs, xf = (
        randomise_weights(BCAM(6, 2, 0.3)),
        make_features(6, 4, 5),
        make_features(6, 4, 5, seed=1),
    )
    fs, ff = apply_pointwise(module.project, xs), apply_pointwise(module.project, xf)

    def attend(tokens, key_value):
        for token in tokens:
            query = token / np.linalg.norm(token)
            weights = softmax([(query * key).sum() / np.linalg.norm(key) / 0.3 for key in key_value])
            yield sum(weight * value for weight, value in zip(weights, key_value, strict=True)) + query

    z_h, z_v = np.empty_like(fs), np.empty_like(fs)
    for head in (slice(0, 3), slice(3, 6)):
        for j, column in enumerate(attend(*([f[head, :, j] for j in range(5)] for f in (fs, ff)))):
            z_h[head, :, j] = column
        for i, row in enumerate(attend(*([f[head, i] for i in range(4)] for f in (ff, fs)))):
            z_v[head, i] = row
    gate = expit(module.gate.item())
    hidden = apply_pointwise(module.mlp[0], apply_pointwise(module.project, gate * z_h + (1 - gate) * z_v))
    expected = apply_pointwise(module.mlp[2], hidden * (1 + erf(hidden / math.sqrt(2))) / 2) + xs + xf
    np.testing.assert_allclose(run_module(module, xs, xf), expected, atol=1e-9)


@pytest.mark.parametrize(("architecture", "count"), [("dswfnet", 61_337_944), ("dlinknet", 31_096_129)])
def test_parameter_counts_match_papers(architecture, count):
    assert run_command("info", architecture)["parameters"] == count
