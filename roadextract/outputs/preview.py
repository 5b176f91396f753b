"""A preview image of the roads over the imagery, whose size is bounded regardless of the scene's."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray

from roadextract.geo.box import Box
from roadextract.geo.grid import Grid
from roadextract.geo.regrid import to_pixels
from roadextract.graph.roads import RoadGraph
from roadextract.io.metadata import METADATA_KEY
from roadextract.outputs.styles import get_confidence_colours
from roadextract.runtime.parallel import map_in_threads
from roadextract.scene.contrast import StretchRule
from roadextract.scene.plan import Plan
from roadextract.scene.scene import open_scene

MAX_SIDE_PX = 2048
_READ_PX = 1024
_SUBPIXEL_BITS = 4


class Thumbnail(NamedTuple):
    rgb: NDArray[np.uint8]
    grid: Grid


def read_thumbnail(plan: Plan, rule: StretchRule, scratch: Path | None = None) -> Thumbnail:
    """Downsample the scene block by block, with its global contrast stretch. NoData is white."""
    step = math.ceil(max(plan.grid.box.shape) / MAX_SIDE_PX)
    height, width = (math.ceil(side / step) for side in plan.grid.box.shape)
    grid = Grid(plan.grid.crs, plan.grid.transform @ Affine.scale(step), width, height)
    rgb = np.full((height, width, 3), 255, np.uint8)
    with open_scene(plan, rule, scratch) as scene:

        def read_downsampled(box: Box) -> NDArray[np.uint8]:
            pixels, valid = scene.read_box(Box(*(edge * step for edge in box)), local_stretch=False)
            filled = cv2.copyTo(pixels, valid.view(np.uint8), np.full_like(pixels, 255))
            return cv2.resize(filled, box.shape[::-1], interpolation=cv2.INTER_AREA)

        shapely.prepare(scene.footprint_px)
        tiles = grid.box.split_into_tiles(max(1, _READ_PX // step))
        tiles = [t for t in tiles if scene.footprint_px.intersects(shapely.box(*np.multiply(t.bounds, step)))]
        with map_in_threads(read_downsampled, tiles) as parts:
            for tile, part in zip(tiles, parts, strict=True):
                rgb[tile.get_slices(grid.box)] = part
    return Thumbnail(rgb, grid)


def write_preview(path: Path, thumbnail: Thumbnail, graph: RoadGraph, metadata: dict[str, Any]) -> None:
    from PIL import Image, ImageColor, PngImagePlugin

    zoom = max(1, MAX_SIDE_PX // 2 // max(thumbnail.grid.box.shape))
    image = cv2.resize(thumbnail.rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
    xy, line_index = shapely.get_coordinates(graph.lines, return_index=True)
    # OpenCV's integer coordinates are pixel centres.
    points = np.rint((to_pixels(thumbnail.grid, xy) * zoom - 0.5) * (1 << _SUBPIXEL_BITS)).astype(np.int32)
    lines = np.split(points, np.flatnonzero(np.diff(line_index)) + 1) if len(points) else []

    def draw_lines(selected: NDArray[np.bool_], colour: str, width_px: int) -> None:
        paths = [lines[index] for index in np.flatnonzero(selected)]
        cv2.polylines(image, paths, False, ImageColor.getrgb(colour), width_px, cv2.LINE_AA, _SUBPIXEL_BITS)

    # At a small scale, wide lines would hide the imagery.
    is_large_scale = thumbnail.grid.gsd_m / zoom < 3
    draw_lines(np.full(len(lines), is_large_scale), "black", 4)
    colours = get_confidence_colours(graph.confidence)
    for colour in np.unique(colours):
        draw_lines(colours == colour, colour, 2 if is_large_scale else 1)
    tags = PngImagePlugin.PngInfo()
    tags.add_text(METADATA_KEY, json.dumps(metadata, default=str))
    Image.fromarray(image).save(path, "PNG", pnginfo=tags, compress_level=3)
