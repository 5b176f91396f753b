"""The loss against the paper's equations."""

import numpy as np
import pytest
import torch
from scipy.special import expit

from roadextract.training.losses import compute_segmentation_loss
from roadextract.training.recipe import Loss
from tests.tensors import make_features


def test_loss_follows_equations_26_to_28_on_valid_pixels():
    logits, road, valid = (
        make_features(2, 1, 4, 4),
        make_features(2, 1, 4, 4, seed=1) > 0.4,
        make_features(2, 1, 4, 4, seed=2) > -1,
    )
    p = expit(logits)
    p_t = np.where(road, p, 1 - p)
    focal = (-np.where(road, 0.25, 0.75) * (1 - p_t) ** 2 * np.log(p_t))[valid].mean()
    dice = [
        1 - 2 * (q * y)[c].sum() / (q[c].sum() + y[c].sum() + 1e-6)
        for q, y, c in zip(p, road, valid, strict=True)
    ]
    actual = compute_segmentation_loss(*(torch.tensor(x * 1.0) for x in (logits, road, valid)), Loss())
    assert actual.item() == pytest.approx(focal + np.mean(dice))
