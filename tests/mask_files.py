"""Masks as other tools write them."""

import json

import cv2
import geopandas
import numpy as np
import rasterio
from affine import Affine

from tests.support import run_command

UTM = Affine(1, 0, 500_000, 0, -1, 5_000_000)
CROSS = np.zeros((200, 300), bool)
CROSS[96:104] = CROSS[:, 146:154] = True


def save_mask_file(
    path, pixels, transform=UTM, crs="EPSG:32633", colours=None, tags=None, valid=None, **profile
):
    bands = pixels.reshape(-1, *pixels.shape[-2:])
    driver = {".png": "PNG", ".jpg": "JPEG"}.get(path.suffix, "GTiff")
    size = bands.shape[::-1]
    with rasterio.open(path, "w", driver, *size, crs, transform, bands.dtype, **profile) as file:
        file.write(bands)
        if colours:
            file.write_colormap(1, colours)
        if tags:
            file.update_tags(ROADEXTRACT=json.dumps(tags))
        if valid is not None:
            file.write_mask(valid)
    return path


def vectorize_layers(mask, *options):
    output = mask.with_suffix(".gpkg")
    run_command("vectorize", mask, "-o", output, "--overwrite", *options)
    return [geopandas.read_file(output, layer=name) for name in ("roads", "nodes", "coverage")]


def make_binary_mask(background, road, dtype="uint8", where=CROSS):
    return np.where(where, road, background).astype(dtype)


def make_soft_mask(sigma_px=1.0):
    return cv2.GaussianBlur(CROSS.astype("float32"), (0, 0), sigma_px)
