"""Draws a small synthetic town as a GeoTIFF, so that there is a scene to try without a download.

With a second path, it also writes an outdated map of the town, for `compare`.

python examples/draw_town.py town.tif [map.gpkg]
"""

import sys
from pathlib import Path

import cv2
import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

PIXEL_M = 0.5
CRS = "EPSG:32619"
CORNER = (330_000, 4_690_000)
ROOFS = [(120, 112, 108), (158, 150, 142), (88, 84, 86), (150, 104, 84), (206, 204, 198)]


def plan_streets(side_m, rng):
    """Winding streets some 150 m apart, in metres from the top left corner."""
    along = np.linspace(-20, side_m + 20, 200)
    streets = []
    for vertical in (False, True):
        for offset in np.arange(75, side_m - 40, 150):
            bend = offset + rng.uniform(8, 20) * np.sin(along / rng.uniform(70, 130) + rng.uniform(0, 6))
            streets.append(shapely.LineString(np.column_stack([bend, along] if vertical else [along, bend])))
    return shapely.clip_by_rect(streets, 0, 0, side_m, side_m)


def draw_town(side_m=700, seed=0):
    """Return the (h, w, 3) image, its transform, and its streets in map coordinates."""
    rng = np.random.default_rng(seed)
    side = round(side_m / PIXEL_M)
    streets = plan_streets(side_m, rng)
    network = shapely.multilinestrings(shapely.get_parts(streets))

    def make_texture(grain_m, strength):
        coarse = rng.normal(0, strength, (max(2, int(side_m / grain_m)),) * 2).astype(np.float32)
        return cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC)[..., None]

    def paint_shape(shape, colour):
        outline = np.rint(shapely.get_coordinates(shape) / PIXEL_M * 16 - 8).astype(np.int32)
        cv2.fillPoly(image, [outline], [int(value) for value in colour], cv2.LINE_AA, 4)

    def paint_with_shadow(shape, colour):
        paint_shape(shapely.transform(shape, lambda xy: xy + np.array([1.5, -2])), (32, 40, 38))
        paint_shape(shape, colour)

    image = (
        ((98, 116, 76) + make_texture(45, 1) * (13, 7, 8) + make_texture(6, 5)).clip(0, 255).astype(np.uint8)
    )
    houses = []
    for street in streets:
        for s_m in np.arange(15, street.length - 5, 28):
            here, ahead = shapely.get_coordinates(shapely.line_interpolate_point(street, [s_m, s_m + 1]))
            for across in (np.array([1, -1]) * (ahead - here)[::-1] * sign for sign in (1, -1)):
                centre = here + across * rng.uniform(19, 24)
                if network.distance(shapely.Point(centre)) > 17 and rng.random() < 0.8:
                    ridge = shapely.LineString([centre - 7 * (ahead - here), centre + 7 * (ahead - here)])
                    paint_shape(shapely.LineString([here, centre]).buffer(1.3), (150, 147, 140))
                    houses.append(ridge.buffer(4.5, cap_style="flat"))
    for width_m, colour in ((10, (168, 164, 152)), (7.5, (132, 132, 134))):
        for street in streets:
            paint_shape(street.buffer(width_m / 2), colour)
    for house in houses:
        paint_with_shadow(house, ROOFS[rng.integers(len(ROOFS))])
    trees = shapely.points(rng.uniform(0, side_m, (side_m**2 // 130, 2)))
    for tree in trees[shapely.distance(trees, network) > rng.uniform(7, 45, len(trees))]:
        paint_with_shadow(
            tree.buffer(rng.uniform(2.5, 5), quad_segs=3), np.add((58, 80, 50), rng.normal(0, 8))
        )
    image = cv2.GaussianBlur(image + make_texture(1, 5), (3, 3), 0).clip(1, 254).astype(np.uint8)
    on_map = shapely.transform(streets, lambda xy: xy * (1, -1) + CORNER)
    return image, Affine(PIXEL_M, 0, CORNER[0], 0, -PIXEL_M, CORNER[1]), on_map


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.parent.mkdir(parents=True, exist_ok=True)
    image, transform, streets = draw_town()
    profile = {"count": 3, "dtype": "uint8", "crs": CRS, "transform": transform, "compress": "deflate"}
    with rasterio.open(path, "w", "GTiff", image.shape[1], image.shape[0], tiled=True, **profile) as file:
        file.write(image.transpose(2, 0, 1))
    if len(sys.argv) > 2:
        # The map omits one street, has one that was removed, and is offset by 3 m.
        removed = shapely.LineString(np.add([(150, -100), (150, -500)], CORNER))
        lines = shapely.get_parts(shapely.union_all([*streets[1:], removed]))  # cut where they cross
        geopandas.GeoSeries(lines, crs=CRS).translate(3, 0).to_crs(4326).to_file(sys.argv[2])
