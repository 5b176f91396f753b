"""Scoring a proposal file against a truth file."""

import json

import geopandas as gpd
import numpy as np
import pytest
import rasterio
from affine import Affine
from click.testing import CliRunner
from PIL import Image
from rasterio.vrt import WarpedVRT

import roadextract
from roadextract.cli import main
from roadextract.evaluation import pixels as evaluate_pixels
from tests.mask_files import save_mask_file
from tests.scored_files import (
    BROKEN,
    COMPLETE,
    EAST,
    NORTH,
    UTM,
    draw_road,
    get_evaluate_error,
    save_lines,
    save_mask,
    score_files,
)
from tests.support import run_failing_command


@pytest.mark.parametrize(("truth_crs", "proposal_crs"), [(UTM, UTM), (4326, 3857), (3857, 3035)])
def test_line_layers_in_any_crs(tmp_path, truth_crs, proposal_crs):
    truth = save_lines(tmp_path / "a.geojson", COMPLETE, truth_crs)
    scores = score_files(truth, save_lines(tmp_path / "b.shp", [[(0, 1), (70, 1)]], proposal_crs))
    assert scores["centreline_precision"] == pytest.approx(1)
    assert scores["centreline_recall"] == pytest.approx((70 + 8**0.5) / 150, abs=1e-4)
    assert scores["proposal_onto_truth"] == pytest.approx(1, abs=1e-4)
    assert 0 < scores["topo_recall"] < scores["topo_precision"]
    assert scores["iou"] is None


def test_cli_table_and_api_agree(tmp_path):
    truth, proposal = save_lines(tmp_path / "a.gpkg", COMPLETE), save_lines(tmp_path / "b.gpkg", BROKEN)
    table = CliRunner().invoke(main, ["evaluate", "--truth", str(truth), "--proposal", str(proposal)]).stdout
    assert "APLS 0.5000 (truth onto proposal 0.3333, proposal onto truth 1.0000)" in table
    assert "pixels" not in table
    assert roadextract.evaluate(truth=truth, proposal=proposal).summary() == score_files(truth, proposal)


def test_layers_and_filters(tmp_path):
    path = save_lines(tmp_path / "map.gpkg", COMPLETE, layer="old")
    save_lines(path, [*BROKEN, [(0, 40), (90, 40)]], layer="new")
    assert "--truth-layer" in get_evaluate_error(path, path)
    assert "--proposal-layer" in get_evaluate_error(path, path, "--truth-layer", "old")
    layers = "--truth-layer", "old", "--proposal-layer", "new"
    assert score_files(path, path, *layers, "--proposal-where", "number < 2")["apls"] == pytest.approx(0.5)
    assert score_files(path, path, *layers)["apls"] < 0.5


def test_lines_without_crs(tmp_path):
    truth, no_crs = save_lines(tmp_path / "a.shp", COMPLETE), save_lines(tmp_path / "b.shp", BROKEN)
    degrees = save_lines(tmp_path / "c.shp", BROKEN, 4326)
    for path in (no_crs, degrees):
        path.with_suffix(".prj").unlink()
    assert "--crs" in get_evaluate_error(truth, no_crs)
    assert "--crs EPSG:4326" in get_evaluate_error(degrees, degrees)
    assert score_files(no_crs, no_crs)["apls"] == pytest.approx(1)
    assert score_files(truth, no_crs, "--crs", UTM)["apls"] == pytest.approx(0.5)
    metres = tmp_path / "d.geojson"
    metres.write_text(json.dumps(gpd.read_file(no_crs).__geo_interface__))
    assert "no longitude" in get_evaluate_error(truth, metres)
    assert score_files(truth, metres, "--crs", UTM)["apls"] == pytest.approx(0.5)


@pytest.mark.parametrize("scale", [1, 255, np.float32(0.9)])
def test_class_map_against_binary_mask(tmp_path, scale):
    classes = draw_road(3)
    classes[47:54, 75:], classes[:20] = 4, 1
    pair = (
        save_mask(tmp_path / "classes.tif", classes),
        save_mask(tmp_path / "plain.tif", draw_road(1, slice(30)) * scale),
    )
    for files in (pair, pair[::-1]):
        assert score_files(*files, "--road-value", "3,4")["iou"] == pytest.approx(0.8)


def test_truth_tile_without_road_class_has_no_road(tmp_path):
    for side, tiles in {
        "truth": (draw_road(3), draw_road(1)),
        "proposal": (draw_road(1), draw_road(0)),
    }.items():
        (tmp_path / side).mkdir()
        for name, pixels in zip("ab", tiles, strict=True):
            save_mask(tmp_path / side / f"{name}.tif", pixels)
    assert score_files(tmp_path / "truth", tmp_path / "proposal", "--road-value", 3)["iou"] == 1


def test_roads_rasterised_on_nodata_have_background(tmp_path):
    truth = save_mask(tmp_path / "burnt.tif", np.where(draw_road(), 1, 255).astype("uint8"), nodata=255)
    assert score_files(truth, save_mask(tmp_path / "full.tif", draw_road(0) + 1))["iou"] == pytest.approx(
        0.07
    )


def test_softmax_is_scored_by_road_band(tmp_path):
    probability = draw_road(1, slice(30)) * np.float32(0.8) + np.float32(0.1)
    softmax = save_mask_file(
        tmp_path / "softmax.tif",
        np.stack([1 - probability, probability]),
        Affine(1, 0, EAST, 0, -1, NORTH + 50.5),
    )
    assert score_files(save_mask(tmp_path / "truth.tif", draw_road()), softmax, "--band", 2)[
        "iou"
    ] == pytest.approx(0.8)


def test_empty_truth_or_proposal_scores_zero(tmp_path):
    lines, empty = save_lines(tmp_path / "a.gpkg", COMPLETE), tmp_path / "none.geojson"
    empty.touch()
    blank, mask = (
        save_mask(tmp_path / "blank.tif", draw_road(0)),
        save_mask(tmp_path / "road.tif", draw_road()),
    )
    for pair in [
        (lines, empty),
        (empty, lines),
        (empty, empty),
        (mask, empty),
        (mask, blank),
        (blank, mask),
    ]:
        scores = score_files(*pair)
        assert (scores["apls"], scores["topo_f1"], scores["centreline_f1"]) == (0, 0, 0)


def test_ungeoreferenced_masks_and_error_image(tmp_path, monkeypatch):
    monkeypatch.setattr(evaluate_pixels, "_BLOCK_PX", 64)
    proposed = draw_road(1, gap=slice(70, 80))
    proposed[:5, :6] = 1
    truth, proposal = save_mask(tmp_path / "a.png", draw_road()), save_mask(tmp_path / "b.png", proposed)
    scores = score_files(truth, proposal, "--errors", tmp_path / "errors")
    expected = [980 / 1010, 980 / 1050, 1960 / 2060, 980 / 1080, None]
    assert [scores[key] for key in ("precision", "recall", "f1", "iou", "apls")] == expected
    (image,) = (tmp_path / "errors").iterdir()
    colours = {colour: count for count, colour in Image.open(image).getcolors()}
    assert colours == {(255, 255, 255): 980, (0, 0, 255): 30, (255, 0, 0): 70, (0, 0, 0): 15000 - 1080}
    assert Image.open(image).getpixel((75, 50)) == (255, 0, 0)
    assert "--overwrite" in get_evaluate_error(truth, proposal, "--errors", tmp_path / "errors")


def test_max_gap_bridges_only_proposal_and_is_off_by_default(tmp_path):
    complete = save_mask(tmp_path / "a.png", draw_road()[:, :140])
    broken = save_mask(tmp_path / "b.png", draw_road(gap=slice(65, 75))[:, :140])
    assert score_files(complete, broken, "--gsd", 1)["apls"] == pytest.approx(0.5, abs=0.01)
    assert score_files(complete, broken, "--gsd", 1, "--max-gap", 15)["apls"] == pytest.approx(1, abs=0.01)
    assert score_files(broken, broken, "--gsd", 1, "--max-gap", 15)["apls"] < 0.6


def test_threshold_applies_to_probability_raster(tmp_path):
    probability = draw_road(1) * np.where(np.arange(150) < 50, 0.4, 0.9).astype(np.float32)
    truth, proposal = save_mask(tmp_path / "a.tif", draw_road()), save_mask(tmp_path / "b.tif", probability)
    assert score_files(truth, proposal)["recall"] == 2 / 3
    assert score_files(truth, proposal, "--threshold", 0.3)["recall"] == 1


def test_mask_on_different_grid_is_resampled(tmp_path):
    truth = save_mask(tmp_path / "a.tif", draw_road())
    fine = Affine(0.5, 0, EAST, 0, -0.5, NORTH + 50.5)
    fine = save_mask(tmp_path / "fine.tif", draw_road().repeat(2, 0).repeat(2, 1), transform=fine)
    with rasterio.open(fine) as file, WarpedVRT(file, crs="EPSG:4326") as warped:
        degrees = save_mask(
            tmp_path / "degrees.tif", warped.read(1), crs=warped.crs, transform=warped.transform
        )
    assert score_files(truth, fine)["iou"] == 1
    scores = score_files(truth, degrees)
    assert min(scores["iou"], scores["apls"], scores["centreline_f1"]) > 0.95
    assert "are disjoint" in get_evaluate_error(
        truth, save_mask(tmp_path / "far.tif", draw_road(), crs="EPSG:32634")
    )


def test_lines_are_clipped_to_mask_extent(tmp_path):
    mask = save_mask(tmp_path / "a.tif", draw_road())
    lines = save_lines(tmp_path / "b.geojson", [[(-500, 0), (900, 0)], [(0, 300), (90, 300)]], 4326)
    for scores in (score_files(mask, lines), score_files(lines, mask)):
        assert min(scores["apls"], scores["centreline_f1"], scores["topo_f1"]) > 0.97
        assert scores["iou"] is None


def test_directories_pool_pixels_and_average_apls_over_tiles_with_roads(tmp_path):
    truth, proposal = tmp_path / "truth", tmp_path / "proposal"
    truth.mkdir(), proposal.mkdir()
    for name, true, proposed in [("found", 255, 1), ("missed", 255, 0), ("invented", 0, 1)]:
        save_mask(truth / f"{name}.png", draw_road(true))
        save_mask(proposal / f"{name}.mask.tif", draw_road(proposed))
    scores = score_files(truth, proposal)
    assert (scores["iou"], scores["apls"]) == pytest.approx((1 / 3, 1 / 2))
    assert {tile["name"]: tile["iou"] for tile in scores["tiles"]} == {"found": 1, "missed": 0, "invented": 0}
    (proposal / "missed.mask.tif").unlink()
    assert "missed.png" in get_evaluate_error(truth, proposal)


def test_invalid_inputs_are_rejected(tmp_path):
    mask, lines = save_mask(tmp_path / "a.png", draw_road()), save_lines(tmp_path / "a.gpkg", COMPLETE)
    assert "--proposal" in run_failing_command("evaluate", "--truth", mask)
    assert "either" in run_failing_command("evaluate", tmp_path, "--truth", mask, "--proposal", mask)
    assert "150 x 100" in get_evaluate_error(mask, save_mask(tmp_path / "small.png", draw_road()[:90]))
    tiles = (
        save_mask(tmp_path / f"{x}.tif", draw_road(), crs=None, transform=Affine(1, 0, x, 0, -1, 9))
        for x in (5, 50)
    )
    assert "same pixels" in get_evaluate_error(*tiles)
    assert "absent.tif" in get_evaluate_error(mask, tmp_path / "absent.tif")
    assert "absent.gpkg" in get_evaluate_error(lines, tmp_path / "absent.gpkg")
    assert "--gsd" in get_evaluate_error(mask, lines)
    assert "but none in" in get_evaluate_error(mask, lines, "--gsd", 1)
    assert "leave out: --tta" in get_evaluate_error(mask, mask, "--tta", "none")
    assert "two masks" in get_evaluate_error(lines, lines, "--errors", tmp_path)


def test_mask_options_do_not_apply_to_plain_mask(tmp_path):
    plain, labels = save_mask(tmp_path / "plain.tif", draw_road()), draw_road(1)
    labels[45:55, 60:70] = 255
    assert score_files(save_mask(tmp_path / "void.tif", labels), plain, "--nodata", 255)["iou"] == 1
    assert (
        score_files(save_mask(tmp_path / "inverted.tif", 255 - draw_road()), plain, "--road-value", 0)["iou"]
        == 1
    )
    percent = save_mask(tmp_path / "percent.tif", draw_road(80, slice(30)) + np.uint8(10))
    assert score_files(save_mask(tmp_path / "ones.tif", draw_road(1)), percent, "--scale", 100)["iou"] == 0.8
