"""Pixel metrics. Counts are pooled over tiles (micro-averaged), not averaged per tile."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from roadextract.metrics.ratios import Summable, compute_ratio


@dataclass(frozen=True)
class PixelCounts(Summable):
    """Confusion counts of road pixels."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0

    @classmethod
    def from_arrays(cls, truth: NDArray, proposal: NDArray) -> PixelCounts:
        """Count two arrays of the same shape, in which non-zero values are road."""
        both = int(np.count_nonzero(np.logical_and(truth, proposal)))
        return cls(both, int(np.count_nonzero(proposal)) - both, int(np.count_nonzero(truth)) - both)

    @property
    def precision(self) -> float:
        return compute_ratio(self.true_positives, self.true_positives + self.false_positives)

    @property
    def recall(self) -> float:
        return compute_ratio(self.true_positives, self.true_positives + self.false_negatives)

    @property
    def f1(self) -> float:
        errors = self.false_positives + self.false_negatives
        return compute_ratio(2 * self.true_positives, 2 * self.true_positives + errors)

    @property
    def iou(self) -> float:
        union = self.true_positives + self.false_positives + self.false_negatives
        return compute_ratio(self.true_positives, union)


@dataclass(frozen=True)
class CoverageCounts(Summable):
    """The labelled pixels in which the proposal has data, and all the labelled pixels."""

    covered: int = 0
    labelled: int = 0


@dataclass(frozen=True)
class ClassCounts:
    """One-vs-rest confusion counts for each class index."""

    classes: tuple[PixelCounts, ...] = ()

    @classmethod
    def from_arrays(
        cls, truth: NDArray, proposal: NDArray, classes: int, ignore: int | None = None
    ) -> ClassCounts:
        """Count two arrays of class indexes, excluding pixels where `truth` equals `ignore`.

        A `proposal` value that equals `ignore` or is out of range is a false negative for the true class.
        """
        counted = np.ones(truth.shape, bool) if ignore is None else truth != ignore
        truth, proposal = truth[counted].astype(np.intp), proposal[counted].astype(np.intp)
        is_valid = (proposal >= 0) & (proposal < classes) & (proposal != ignore)
        both, proposed, true = (
            np.bincount(labels, minlength=classes)
            for labels in (truth[truth == proposal], proposal[is_valid], truth)
        )
        return cls(tuple(map(PixelCounts, both.tolist(), (proposed - both).tolist(), (true - both).tolist())))

    def __add__(self, other: ClassCounts) -> ClassCounts:
        if not (self.classes and other.classes):
            return self if self.classes else other
        return ClassCounts(tuple(a + b for a, b in zip(self.classes, other.classes, strict=True)))

    @property
    def class_iou(self) -> list[float | None]:
        """None for a class that is in neither the truth nor the proposal."""
        return [None if counts == PixelCounts() else counts.iou for counts in self.classes]

    @property
    def miou(self) -> float:
        """The mean over the classes that occur."""
        present = [counts.iou for counts in self.classes if counts != PixelCounts()]
        return compute_ratio(sum(present), len(present))

    @property
    def mean_f1(self) -> float:
        present = [counts.f1 for counts in self.classes if counts != PixelCounts()]
        return compute_ratio(sum(present), len(present))
