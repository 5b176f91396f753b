"""Pixel and class counts."""

import numpy as np
import pytest

from roadextract.metrics.pixel import ClassCounts, PixelCounts


def test_pixel_counts_pool():
    first = PixelCounts.from_arrays(np.array([1, 1, 1, 0, 0]), np.array([255, 255, 0, 255, 0]))
    second = PixelCounts.from_arrays(np.array([1, 1]), np.array([1, 0]))
    total = first + second
    assert total == PixelCounts(true_positives=3, false_positives=1, false_negatives=2)
    assert (total.precision, total.recall, total.f1, total.iou) == (3 / 4, 3 / 5, 6 / 9, 3 / 6)
    assert PixelCounts().f1 == 0


def test_miou_excludes_ignored_pixels_and_absent_classes():
    truth, proposal = np.array([0, 0, 1, 1, 2, 255]), np.array([0, 1, 1, 1, 255, 3])
    counts = ClassCounts() + ClassCounts.from_arrays(truth, proposal, classes=4, ignore=255)
    assert counts.class_iou == [1 / 2, 2 / 3, 0, None]
    assert counts.miou == pytest.approx(7 / 18)
    assert (counts + ClassCounts.from_arrays(np.array([2]), np.array([2]), 4)).class_iou[2] == 1 / 2
