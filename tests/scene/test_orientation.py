"""EXIF orientation applies to images without georeferencing."""

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from tests.scene.streets import draw_bright_streets
from tests.scenes import CORNER, CRS, read_band
from tests.support import run_command, run_failing_command


def save_with_orientation(path, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(draw_bright_streets()[0][:400:2, :600:2]).save(path, exif=exif)
    return path


@pytest.mark.parametrize("orientation", [2, 3, 6, 8])
def test_jpeg_is_read_in_display_orientation(tmp_path, stub_model, orientation):
    with Image.open(save_with_orientation(tmp_path / "rotated.jpg", orientation)) as image:
        ImageOps.exif_transpose(image).save(tmp_path / "upright.png")
    for name in ("rotated.jpg", "upright.png"):
        run_command(
            "predict", tmp_path / name, "--gsd", 1, "--model", stub_model, "-o", tmp_path / f"{name}.gpkg"
        )
    actual, expected = (read_band(tmp_path / f"{name}.mask.tif") for name in ("rotated.jpg", "upright.png"))
    assert np.count_nonzero(actual != expected) < 0.02 * np.count_nonzero(expected == 1)


def test_world_file_refers_to_stored_pixels(tmp_path):
    path = save_with_orientation(tmp_path / "s.jpg", 6)
    path.with_suffix(".jgw").write_text("\n".join(map(str, (1, 0, 0, -1, *CORNER))))
    assert run_command("info", path, "--crs", CRS)["size_px"] == [300, 200]


@pytest.mark.parametrize("suffix", ["png", "tif", "webp"])
def test_other_rotated_formats_are_rejected(tmp_path, suffix):
    path = save_with_orientation(tmp_path / f"s.{suffix}", 3)
    assert "EXIF Orientation 3" in run_failing_command("info", path, "--gsd", 1)
