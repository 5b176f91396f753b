"""Masks of class numbers."""

import numpy as np
import pytest
from affine import Affine

from tests.scored_files import EAST, NORTH, get_evaluate_error, save_mask, score_files


def test_class_masks(tmp_path):
    truth = save_mask(tmp_path / "a.png", np.array([[0, 0, 1], [1, 2, 11]], np.uint8))
    proposal = save_mask(tmp_path / "b.png", np.array([[0, 1, 1], [1, 0, 3]], np.uint8))
    scores = score_files(truth, proposal, "--classes", 4, "--ignore", 11)
    assert scores["class_iou"] == [1 / 3, 2 / 3, 0, None]
    assert (scores["miou"], scores["mean_f1"]) == pytest.approx((1 / 3, (1 / 2 + 4 / 5) / 3))
    assert score_files(truth, proposal, "--road-value", 1)["iou"] == 2 / 3
    assert "a.png holds 11" in get_evaluate_error(truth, proposal, "--classes", 4)
    assert "--road-value" in get_evaluate_error(truth, proposal)


def test_class_masks_require_same_grid_and_exclude_nodata(tmp_path):
    truth = save_mask(tmp_path / "a.tif", np.array([[0, 1, 255]], np.uint8), nodata=255)
    predicted = np.array([[0, 1, 1]], np.uint8)
    assert score_files(truth, save_mask(tmp_path / "b.tif", predicted), "--classes", 2)["miou"] == 1
    shifted = save_mask(tmp_path / "c.tif", predicted, transform=Affine(1, 0, EAST + 1, 0, -1, NORTH + 50.5))
    assert "same pixels" in get_evaluate_error(truth, shifted, "--classes", 2)
