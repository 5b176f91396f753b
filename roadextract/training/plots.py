"""The diagnostic images in a run directory."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import nn

from roadextract.geo.probability import NO_DATA
from roadextract.training.data.crops import Crops
from roadextract.training.data.tiles import Tile
from roadextract.training.targets import Targets
from roadextract.training.validation import predict_tile

SIDE_PX = 384


def tint_pixels(
    rgb: NDArray[Any], mask: NDArray[np.bool_], colour: tuple[int, int, int]
) -> NDArray[np.uint8]:
    return np.where(mask[..., None], rgb // 2 + np.array(colour, np.uint8) // 2, rgb)


def _overlay_label(pixels: NDArray[np.uint8], targets: Targets) -> NDArray[np.uint8]:
    """Overlay the label on its image, with unlabelled pixels in purple."""
    rgb, label = pixels[..., :3], pixels[..., 3]
    return tint_pixels(targets.draw_label(rgb, label), label == NO_DATA, (90, 0, 130))


def _write_montage(rows: Sequence[Sequence[NDArray[np.uint8]]], path: Path) -> None:
    montage = np.vstack([np.hstack([np.pad(cell, [(2, 2), (2, 2), (0, 0)]) for cell in row]) for row in rows])
    path.write_bytes(cv2.imencode(path.suffix, montage[..., ::-1])[1].tobytes())


def draw_crops(crops: Crops, path: Path) -> None:
    overlays = (
        _overlay_label(crop, crops.targets) for step in range(20) for crop in crops.get_batch_array(step)[:4]
    )
    samples = list(islice(overlays, 20))
    _write_montage([samples[start : start + 5] for start in range(0, 20, 5)], path)


def draw_predictions(
    network: nn.Module, held_out: Sequence[Tile], targets: Targets, threshold: float, path: Path
) -> None:
    """Draw validation tiles of each source in turn: the labels above, the prediction below."""
    tiles = sorted(held_out, key=lambda tile: -tile.foreground_px)
    ranks = [sum(other.source == tile.source for other in tiles[:i]) for i, tile in enumerate(tiles[:500])]
    columns = []
    for i in np.argsort(ranks, kind="stable")[:5]:
        pixels, logits = np.array(tiles[i].read_pixels()), predict_tile(network, tiles[i]).cpu()
        prediction = targets.draw_prediction(pixels[..., :3], logits, threshold)
        pair, side = (_overlay_label(pixels, targets), prediction), min(2 * SIDE_PX, *tiles[i].shape)
        columns.append(
            [cv2.resize(p[:side, :side], (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_AREA) for p in pair]
        )
    _write_montage(list(zip(*columns, strict=True)), path)


def draw_curves(rows: Sequence[dict[str, Any]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    titles = {"loss": "Training loss", "iou": "Held-out IoU"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot([row["step"] for row in rows], [row[key] for row in rows], marker=".")
        axes.set(title=title, xlabel="step")
    figure.savefig(path)
