"""Error images that colour a proposal's true positives, false positives and false negatives."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.outputs.staging import stage_outputs

Painter = Callable[[Box, NDArray[np.bool_], NDArray[np.bool_]], None]
"""Writes one box of the image, given the truth and proposal road masks for it."""

# Indexed by 2 * truth + proposal: true negative, false positive, false negative, true positive.
_COLOURS = np.array([(0, 0, 0), (0, 0, 255), (255, 0, 0), (255, 255, 255)], np.uint8)


@dataclass(frozen=True)
class ErrorImages:
    """Writes one error image per tile to `directory`, or none if that is None."""

    directory: Path | None = None
    overwrite: bool = False

    @contextmanager
    def open_painter(self, name: str, grid: Grid) -> Iterator[Painter | None]:
        """Yield a `Painter` for `<name>.errors.png`."""
        if self.directory is None:
            yield None
            return
        path = self.directory / f"{name}.errors.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        with stage_outputs([path], inputs=[], overwrite=self.overwrite) as stage:
            # A PNG must be written sequentially, so the blocks are first assembled in a tiled GeoTIFF.
            tiff_path = stage.scratch / "errors.tif"
            profile = {"dtype": "uint8", "tiled": True, "compress": "packbits", "bigtiff": "if_safer"}
            with rasterio.open(tiff_path, "w", "GTiff", grid.width, grid.height, 3, **profile) as file:
                yield lambda box, truth, proposed: file.write(
                    _COLOURS[2 * truth.view(np.uint8) + proposed].transpose(2, 0, 1), window=box.window
                )
            rasterio.shutil.copy(tiff_path, stage.get_staged_path(path), driver="PNG")
