"""Scores a network on the validation tiles, and selects its threshold."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from roadextract.training.data.tiles import Tile
from roadextract.training.losses import compute_label_loss
from roadextract.training.recipe import Recipe
from roadextract.training.stitching import stitch_predictions
from roadextract.training.targets import Targets

GPU_BATCH_WINDOWS = 9


class Score(NamedTuple):
    iou: float
    """Weighted mean over the sources of the road IoU, or of the mIoU."""
    threshold: float | None
    by_source: dict[int, float]
    held_loss: float | None = None
    """Validation loss. It is computed only if the recipe's `keep` is "loss"."""


@torch.inference_mode()
def predict_tile(network: nn.Module, tile: Tile) -> Tensor:
    """Return the first output's logits without test-time augmentation, on the network's device."""
    device = next(network.eval().parameters()).device

    def predict_windows(windows: NDArray[np.uint8]) -> Tensor:
        outputs = network(torch.from_numpy(windows).to(device)[..., :3].permute(0, 3, 1, 2) / 255)
        return outputs[0] if isinstance(outputs, tuple) else outputs

    return stitch_predictions(
        np.array(tile.read_pixels()), predict_windows, GPU_BATCH_WINDOWS if device.type == "cuda" else 1
    )


@torch.inference_mode()
def validate_network(
    network: nn.Module,
    tiles: Sequence[Tile],
    weights: Sequence[float],
    recipe: Recipe,
    targets: Targets,
    threshold: float | None = None,
) -> Score:
    counts: dict[int, Any] = {}
    losses = []
    for tile in tiles:
        logits = predict_tile(network, tile)
        label = torch.from_numpy(np.array(tile.read_pixels()[..., 3])).to(logits.device)
        tile_counts = targets.count_pixels(logits, label)
        counts[tile.source] = counts[tile.source] + tile_counts if tile.source in counts else tile_counts
        if recipe.keep == "loss":
            losses.append(compute_label_loss(logits[None], label[None, None], recipe.loss).item())
    by_source, threshold = targets.score_counts(counts, weights, recipe.threshold or threshold)
    iou = np.average([*by_source.values()], weights=[weights[source] for source in by_source])
    return Score(float(iou), threshold, by_source, sum(losses) / len(losses) if losses else None)
