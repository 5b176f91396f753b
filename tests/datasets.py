"""Tiny labelled data sets, laid out as the public ones are."""

import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.features import rasterize

from roadextract.training.recipe import load_recipe
from tests.scenes import METRE_GRID, save_raster, town

ROADS = ("{split}/sat/{id}.tiff", "{split}/map/{id}.tif", ("train", "valid", "test"))
PLAIN = ("{split}/images/{id}.jpg", "{split}/masks/{id}.png", ("train", "valid"))
LAYOUTS = {
    "massachusetts": ROADS,
    "ablation": ROADS,
    "chn6-cug": ("{split}/images/{id}_sat.jpg", "{split}/gt/{id}_mask.png", ("train", "val")),
    "cityscapes": (
        "leftImg8bit/{split}/ulm/ulm_{id}_leftImg8bit.png",
        "gtFine/{split}/ulm/ulm_{id}_gtFine_labelIds.png",
        ("train", "val", "test"),
    ),
    "camvid": ("{split}/{id}.png", "{split}annot/{id}.png", ("train", "val", "test")),
    "blind-roads": (*PLAIN[:2], ("train", "val", "test")),
    "blind-crosswalks": ("{split}/{id}.jpg", "{split}_labels/{id}.png", ("train", "val", "test")),
}


def make_street_mask(seed, width_m=7.0):
    rgb, transform, streets = town(200, seed)
    return rasterize(shapely.buffer(streets, width_m / 2), rgb.shape[:2], transform=transform, dtype="uint8")


def write_layout(root, name):
    """Write four training images, and one in each other split."""
    photos, (image, mask, splits) = load_recipe(name).photos, LAYOUTS.get(name, PLAIN)
    for split in splits:
        for seed in range(4 if split == "train" else 1):
            paths = [root / pattern.format(split=split, id=seed) for pattern in (image, mask)]
            rgb, road = town(200, seed)[0][::3, ::3], make_street_mask(seed, 21)[::3, ::3]
            labels = road * 255
            if photos:
                labels = np.array(photos.values or range(len(photos.classes)), np.uint8)[road]
                labels[:8] = photos.ignore[0] if photos.ignore else labels[:8]
            for path, pixels in zip(paths, (rgb, labels), strict=True):
                path.parent.mkdir(parents=True, exist_ok=True)
                if "tif" in path.suffix:
                    save_raster(path, pixels, METRE_GRID @ Affine.translation(5000 * seed, 0))
                else:
                    Image.fromarray(pixels).save(path)
            if name == "cityscapes":
                Image.fromarray(rgb).save(str(paths[1]).replace("labelIds", "color"))
    return root


def save_pixels(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
    return path


def save_image(path, road_mask):
    """Save an image in which the stub model detects exactly `road_mask`."""
    noise = np.random.default_rng(0).integers(0, 20, road_mask.shape)
    pixels = (np.where(road_mask, 200, 40) + noise).astype(np.uint8)
    return save_pixels(path, pixels)
