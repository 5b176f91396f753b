"""A synthetic town whose streets are its brightest pixels, so a stub model detects them at any stretch."""

from functools import cache

import shapely
from rasterio.features import rasterize

from tests.scenes import save_raster, town


@cache
def draw_bright_streets():
    """Return a 400 m image at 0.5 m per pixel, its transform, and its streets in map coordinates."""
    image, transform, streets = town(400, 0)
    paved = rasterize(shapely.buffer(streets, 4), image.shape[:2], transform=transform) > 0
    image = image // 2 + 10
    image[paved] += 140
    return image, transform, streets


def save_streets(path):
    return save_raster(path, *draw_bright_streets()[:2])
