"""Lines and masks of one straight road, and `evaluate` on them."""

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from PIL import Image

from tests.support import run_command, run_failing_command

UTM = "EPSG:32633"
EAST, NORTH = 500_000, 5_000_000
COMPLETE = [[(0, 0), (150, 0)]]
BROKEN = [[(0, 1), (70, 1)], [(80, 1), (150, 1)]]  # APLS 0.5 against COMPLETE


def save_lines(path, paths, to=UTM, highway=None, **options):
    lines = [shapely.LineString(np.add(xy, (EAST, NORTH))) for xy in paths]
    frame = gpd.GeoDataFrame({"number": range(len(lines))}, geometry=lines, crs=UTM).to_crs(to)
    if highway:
        frame["highway"] = highway
    frame.to_file(path, **options)
    return path


def save_mask(path, pixels, **options):
    if path.suffix == ".png":
        Image.fromarray(pixels).save(path)
        return path
    profile = {"crs": UTM, "transform": Affine(1, 0, EAST, 0, -1, NORTH + 50.5), **options}
    with rasterio.open(path, "w", "GTiff", *pixels.shape[::-1], 1, dtype=pixels.dtype, **profile) as file:
        file.write(pixels, 1)
    return path


def draw_road(value=255, gap=slice(0)):
    """COMPLETE, drawn 7 pixels wide."""
    pixels = np.zeros((100, 150), np.uint8)
    pixels[47:54] = value
    pixels[:, gap] = 0
    return pixels


def score_files(truth, proposal, *options):
    return run_command("evaluate", "--truth", truth, "--proposal", proposal, *options)


def get_evaluate_error(truth, proposal, *options):
    return run_failing_command("evaluate", "--truth", truth, "--proposal", proposal, *options)
