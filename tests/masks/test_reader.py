"""`roadextract vectorize` on mask files."""

import cv2
import numpy as np
import pyogrio
import pytest

from tests.mask_files import make_binary_mask, make_soft_mask, save_mask_file, vectorize_layers
from tests.support import run_command, run_failing_command


def test_image_without_georeferencing_requires_gsd(tmp_path):
    cv2.imwrite(str(tmp_path / "mask.png"), make_binary_mask(0, 255))
    assert "--gsd" in run_failing_command("vectorize", tmp_path / "mask.png", "-o", tmp_path / "roads.gpkg")
    roads, _, _ = vectorize_layers(tmp_path / "mask.png", "--gsd", 0.5)
    assert roads.crs is None
    assert roads.length_m.sum() == pytest.approx(250, abs=1)


def test_threshold_and_max_gap_control_gap_bridging(tmp_path):
    pixels = make_binary_mask(0.02, 0.9, "float32")
    pixels[96:104, 40:70] = 0.35
    mask = save_mask_file(tmp_path / "mask.tif", pixels)
    assert vectorize_layers(mask)[0].bridged_m.sum() == pytest.approx(30, abs=1.5)
    assert vectorize_layers(mask, "--max-gap", 0)[0].component.nunique() == 2
    roads = vectorize_layers(mask, "--threshold", 0.3)[0]
    assert (len(roads), roads.bridged_m.sum()) == (4, 0)
    assert roads.confidence.max() == pytest.approx(0.9, abs=0.01)
    assert "--threshold" in run_failing_command(
        "vectorize", mask, "-o", tmp_path / "x.gpkg", "--threshold", 128
    )


def test_stored_threshold_and_label_kind_are_used(tmp_path):
    tags = {"threshold": 0.3, "label_kind": "centreline"}
    roads = vectorize_layers(
        save_mask_file(tmp_path / "low-confidence.tif", make_soft_mask() * 0.4, tags=tags)
    )[0]
    assert len(roads) == 4
    assert roads.width_m.isna().all()
    roads, _, coverage = vectorize_layers(
        save_mask_file(tmp_path / "no-roads.tif", make_binary_mask(0, 255), nodata=255, tags=tags)
    )
    assert (len(roads), len(coverage)) == (0, 4)


@pytest.mark.parametrize(("value", "profile"), [(0, {}), (0, {"nodata": 0}), (255, {"nodata": 255})])
def test_empty_mask_gives_typed_empty_layers(tmp_path, value, profile):
    roads = vectorize_layers(
        save_mask_file(tmp_path / "mask.tif", make_binary_mask(value, value), **profile)
    )[0]
    assert roads.empty
    assert roads.crs == "EPSG:32633"
    kinds = dict(pyogrio.list_layers(tmp_path / "mask.gpkg"))
    assert [kinds[name] for name in ("roads", "nodes", "coverage")] == ["LineString", "Point", "Polygon"]


@pytest.mark.parametrize("name", ["mask.tif", "mask.png", "mask.jpg"])
def test_truncated_file_is_rejected(tmp_path, name):
    mask = save_mask_file(tmp_path / name, np.tile(make_binary_mask(0, 255), (4, 4)))
    mask.write_bytes(mask.read_bytes()[: mask.stat().st_size * 2 // 3])
    assert "truncated" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg").replace(
        str(mask), ""
    )


def test_output_requires_known_suffix_and_overwrite_option(tmp_path):
    mask = save_mask_file(tmp_path / "mask.tif", make_binary_mask(0, 1))
    assert ".gpkg" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.txt")
    assert run_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")["roads"] == 4
    assert "--overwrite" in run_failing_command("vectorize", mask, "-o", tmp_path / "roads.gpkg")
