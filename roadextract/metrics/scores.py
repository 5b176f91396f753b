"""All the scores of a tile, or of a set of tiles."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from roadextract.metrics.apls import Apls
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.metrics.pixel import ClassCounts, CoverageCounts, PixelCounts
from roadextract.metrics.ratios import compute_ratio
from roadextract.metrics.topo import Topo


@dataclass(frozen=True)
class Scores:
    """Evaluation metrics, pooled over tiles. A field is None if the inputs do not support it."""

    pixels: PixelCounts | None = None
    classes: ClassCounts | None = None
    centreline: CentrelineCounts | None = None
    topo: Topo | None = None
    paths: tuple[Apls, ...] | None = None
    """The APLS of each tile whose truth has a road."""
    tiles: dict[str, Scores] = field(default_factory=dict)
    class_names: tuple[str, ...] = ()
    ground: CoverageCounts | None = None

    @classmethod
    def pool_tiles(cls, tiles: dict[str, Scores]) -> Scores:
        def sum_field(name: str) -> Any:
            parts = [part for tile in tiles.values() if (part := getattr(tile, name)) is not None]
            return sum(parts[1:], parts[0]) if parts else None

        parts = "pixels", "classes", "centreline", "topo", "paths", "ground"
        return cls(**{name: sum_field(name) for name in parts}, tiles=tiles)

    def summary(self) -> dict[str, Any]:
        """Return the dictionary that `evaluate --json` prints."""
        summary = self._collect_metrics()
        if self.class_names:
            summary["class_names"] = list(self.class_names)
        summary["tiles"] = [{"name": name, **tile._collect_metrics()} for name, tile in self.tiles.items()]
        return summary

    def _collect_metrics(self) -> dict[str, Any]:
        metrics: dict[str, Any] = {}
        for prefix, part in (("", self.pixels), ("centreline_", self.centreline), ("topo_", self.topo)):
            metrics |= {prefix + name: part and getattr(part, name) for name in ("precision", "recall", "f1")}
        metrics["iou"] = self.pixels and self.pixels.iou
        for name in ("apls", "truth_onto_proposal", "proposal_onto_truth"):
            values = [getattr(tile, name) for tile in self.paths or ()]
            metrics[name] = None if self.paths is None else compute_ratio(sum(values), len(values))
        metrics["coverage"] = self.ground and compute_ratio(self.ground.covered, self.ground.labelled)
        metrics["sampled"] = any(part and part.sampled for part in (self.topo, *(self.paths or ())))
        if self.classes:
            metrics |= {name: getattr(self.classes, name) for name in ("miou", "mean_f1", "class_iou")}
        return metrics
