"""Reads street-level photos: applies EXIF orientation, converts to sRGB and resizes for a model."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from roadextract.errors import RoadExtractError
from roadextract.labels.layouts import HEIF

MAX_ASPECT = 4  # A longer panorama is scaled down further.
_GEOTIFF_TAGS = {33550, 33922, 34264}  # The pixel scale, tie point and transformation tags.


@contextmanager
def open_upright(path: str | Path) -> Iterator[Image.Image]:
    """Open an image and apply its EXIF orientation, as phones store pixels in sensor order."""
    if not Path(path).is_file():
        raise RoadExtractError(f"{path} is a directory." if Path(path).is_dir() else f"No such file: {path}")
    if Path(path).suffix.lower() in HEIF:
        _register_heif(path)
    with warnings.catch_warnings(action="ignore"):  # Corrupt EXIF and 108 megapixels are both common.
        try:
            with Image.open(path) as stored:
                if _GEOTIFF_TAGS & {*getattr(stored, "tag_v2", ())}:
                    raise RoadExtractError(
                        f"{path} is a GeoTIFF, not a street-level photo. "
                        "Aerial imagery needs a road model or recipe."
                    )
                image = ImageOps.exif_transpose(stored)
        except UnidentifiedImageError:
            raise RoadExtractError(f"{path} is not a readable image. Give a JPEG or PNG.") from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise RoadExtractError(f"Cannot read {path}: {error}") from error
    with image:
        yield image


def read_photo(path: str | Path) -> NDArray[np.uint8]:
    """Read a photo as (h, w, 3) sRGB."""
    with open_upright(path) as image:
        if image.mode.startswith("I"):  # Pillow would clip 16 bits of grey, not scale them.
            return np.dstack([(np.asarray(image) >> 8).clip(0, 255).astype(np.uint8)] * 3)
        rgb = image.convert("RGB")
        if image.mode in ("RGB", "RGBA") and (profile := image.info.get("icc_profile")):
            with suppress(ImageCms.PyCMSError):  # Most phones write Display P3.
                ImageCms.profileToProfile(
                    rgb, io.BytesIO(profile), ImageCms.createProfile("sRGB"), inPlace=True
                )
        return np.asarray(rgb)


def resize_photo(rgb: NDArray[np.uint8], side_px: int) -> NDArray[np.uint8]:
    """Resize a photo so that its shorter side is `side_px`."""
    scale = side_px / max(min(rgb.shape[:2]), max(rgb.shape[:2]) / MAX_ASPECT)
    size = [max(1, round(side * scale)) for side in rgb.shape[1::-1]]
    return cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)


def _register_heif(path: str | Path) -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError:
        raise RoadExtractError(
            f"{path} is HEIC. Run `pip install pillow-heif`, or save it as JPEG."
        ) from None
    register_heif_opener()
