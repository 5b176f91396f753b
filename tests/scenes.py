"""Generated rasters, and stub models with known predictions."""

from functools import cache

import geopandas
import numpy as np
import onnx
import rasterio
from affine import Affine
from onnx import helper, numpy_helper
from rasterio.vrt import WarpedVRT

from examples.draw_town import CORNER, CRS, draw_town
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.model.card import Card
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene
from roadextract.scene.scene import open_scene

METRE_GRID = Affine(1, 0, CORNER[0], 0, -1, CORNER[1])
town = cache(draw_town)


def save_raster(path, pixels, transform=METRE_GRID, crs=CRS, *, tags=None, driver="GTiff", **profile):
    """`pixels` is (h, w) or (h, w, bands); `tags` are colour interpretations by name."""
    bands = np.atleast_3d(pixels).transpose(2, 0, 1)
    count, height, width = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", driver, width, height, count, crs, transform, bands.dtype, **profile
    ) as file:
        if tags:
            file.colorinterp = [rasterio.enums.ColorInterp[tag] for tag in tags]
        file.write(bands)
    return path


def save_town(path, side_m=400, seed=0, **profile):
    image, transform, _ = town(side_m, seed)
    return save_raster(path, image, transform, **profile)


def make_noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(20, 230, (height, width, 3), np.uint8)


def write_pixelwise_model(directory, gain=0.0, bias=0.0, **card):
    """logit = gain * red + bias, so that every view and every window gives a pixel the same prediction."""
    weights = np.array([gain, 0, 0], np.float32).reshape(1, 3, 1, 1)
    graph = helper.make_graph(
        [helper.make_node("Conv", ["rgb", "w", "b"], ["logits"])],
        "pixelwise",
        [helper.make_tensor_value_info("rgb", onnx.TensorProto.FLOAT, ["n", 3, "h", "w"])],
        [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, ["n", 1, "h", "w"])],
        [numpy_helper.from_array(weights, "w"), numpy_helper.from_array(np.array([bias], np.float32), "b")],
    )
    directory.mkdir()
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    onnx.save(model, directory / "model.onnx")
    (directory / "weights.safetensors").touch()
    Card("dswfnet-lite", **{"tone": "plain", **card}).write_json(directory / "card.json")
    return directory


def write_brightness_model(directory, **card):
    """A model for which a pixel is road when its red is above half."""
    return write_pixelwise_model(directory, gain=60.0, bias=-30.0, **card)


def read_band(path):
    with rasterio.open(path) as file:
        return file.read(1)


def read_roads(path):
    return geopandas.read_file(path, layer="roads")


def compute_f1(truth_lines, path):
    return CentrelineCounts.from_lines(truth_lines, read_roads(path).to_crs(CRS).geometry.to_numpy()).f1


def read_scene_pixels(*files, **options):
    with open_scene(plan_scene(files, SceneOptions(**options), 1.0), "stretch") as scene:
        return scene.read_box(scene.grid.box)


def warp_raster(source, path, crs):
    with rasterio.open(source) as file, WarpedVRT(file, crs=crs, resampling=1) as view:
        return save_raster(path, view.read().transpose(1, 2, 0), view.transform, crs)
