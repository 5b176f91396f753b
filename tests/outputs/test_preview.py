"""The preview image of the roads over the imagery."""

import json

import numpy as np
import pytest
from PIL import Image

from roadextract.outputs import preview
from tests.scenes import METRE_GRID, save_raster
from tests.support import run_command


@pytest.mark.parametrize(("max_side_px", "size"), [(2048, (900, 600)), (100, (100, 67))])
def test_preview_draws_road_at_correct_position(predict, tmp_path, monkeypatch, max_side_px, size):
    monkeypatch.setattr(preview, "MAX_SIDE_PX", max_side_px)
    monkeypatch.setattr(preview, "_READ_PX", 64)
    run_command(*predict, "-o", tmp_path / "r.gpkg", "--preview")
    with Image.open(tmp_path / "r.preview.png") as image:
        assert (image.size, json.loads(image.text["ROADEXTRACT"])["command"]) == (size, "predict")
        pixels = np.asarray(image).astype(int)
    yellow = pixels[..., 0] - pixels[..., 2] > 80
    assert yellow.any(axis=0).mean() > 0.95
    assert (np.nonzero(yellow)[0].mean() + 0.5) * 300 / size[0] == pytest.approx(100, abs=300 / size[0])
    assert (pixels[: size[1] // 3] == (40, 90, 40)).all()


def test_existing_preview_is_replaced_and_not_read_as_imagery(predict, tmp_path):
    output = tmp_path / "scene" / "r.gpkg"
    run_command(*predict, "-o", output, "--preview")
    save_raster(tmp_path / "scene" / "s.tif", np.full((100, 100, 3), 90, np.uint8), METRE_GRID)
    run_command(*predict, "-o", output, "--overwrite")
    with Image.open(output.with_suffix(".preview.png")) as image:
        assert image.width == image.height
