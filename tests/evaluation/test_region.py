"""Every score is computed on the region where the truth is labelled and the proposal has data."""

import geopandas
import numpy as np
import pyproj
import pytest
import shapely
from affine import Affine

from tests.scored_files import draw_road, save_lines, save_mask, score_files
from tests.support import run_command

LINE_SCORES = ("centreline_precision", "centreline_recall", "apls", "topo_f1")
SIDE_ROAD = [[(0, 0), (125, 0), (150, 0)], [(125, 0), (125, 50)]]


def draw_side_road():
    pixels = draw_road(1)
    pixels[:50, 122:129] = 1
    return pixels


@pytest.fixture
def partial(tmp_path):
    """A mask that is NoData over the side road."""
    pixels = draw_road(1)
    pixels[:, 100:] = 255
    return save_mask(tmp_path / "partial.tif", pixels, nodata=255)


@pytest.mark.parametrize("partial_form", [".tif", ".gpkg", ".geojson", ".shp"])
@pytest.mark.parametrize("full_form", ["mask", "map"])
def test_roads_in_nodata_of_either_side_are_not_scored(tmp_path, partial, partial_form, full_form):
    if full_form == "mask":
        full = save_mask(tmp_path / "whole.tif", draw_side_road())
    else:
        full = save_lines(tmp_path / "whole.geojson", [*SIDE_ROAD, [(0, 900), (500, 900)]], 4326)
    if partial_form != ".tif":
        run_command("vectorize", partial, "-o", partial := partial.with_suffix(partial_form))
    for scores in (score_files(full, partial), score_files(partial, full)):
        assert [scores[key] for key in LINE_SCORES] == pytest.approx([1] * 4, abs=0.03)
        assert scores["iou"] in (1, None)


def test_covered_fraction_is_reported_and_can_be_ignored(tmp_path, partial):
    full = save_mask(tmp_path / "whole.tif", draw_road())
    assert (score_files(full, partial)["coverage"], score_files(partial, full)["coverage"]) == (2 / 3, 1)
    published = score_files(full, partial, "--ignore-coverage")
    assert published["recall"] == 2 / 3
    assert published["centreline_recall"] == pytest.approx(0.71, abs=0.02)


@pytest.mark.parametrize("unlabelled", [-1, -100, 255])
def test_false_negatives_in_labelled_region_count(tmp_path, unlabelled):
    labels = draw_road(1).astype(np.int16)
    labels[:, 100:] = unlabelled
    truth = save_mask(tmp_path / "a.tif", labels, nodata=255)
    scores = score_files(truth, save_mask(tmp_path / "b.tif", draw_road(gap=slice(50))))
    assert (scores["precision"], scores["recall"], scores["centreline_precision"]) == (1, 0.5, 1)
    assert scores["centreline_recall"] == pytest.approx(0.55, abs=0.04)


def test_all_nodata_proposal_scores_zero(tmp_path):
    blank = save_mask(tmp_path / "blank.tif", draw_road(0) + 255, nodata=255)
    scores = score_files(save_mask(tmp_path / "a.tif", draw_road()), blank)
    assert [scores[key] for key in ("iou", "coverage", *LINE_SCORES)] == [0] * 6


def test_clipping_self_crossing_ramp_adds_no_junction(tmp_path):
    ramp = [(-20, 0), (100, 0), (100, 40), (60, 40), (60, -40)]
    run_command("vectorize", save_mask(tmp_path / "a.tif", draw_road()), "-o", tmp_path / "run.gpkg")
    save_lines(tmp_path / "run.gpkg", [ramp[:3], ramp[2:]], layer="roads")
    assert score_files(save_lines(tmp_path / "map.gpkg", [ramp]), tmp_path / "run.gpkg")[
        "apls"
    ] == pytest.approx(1)


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson"])
def test_region_may_cross_antimeridian(tmp_path, suffix):
    east, north = pyproj.Transformer.from_crs(4326, 32760, always_xy=True).transform(180, -16.8)
    georeference = {"crs": "EPSG:32760", "transform": Affine(1, 0, east - 70, 0, -1, north + 50.5)}
    mask = save_mask(tmp_path / "mask.tif", draw_road(), **georeference)
    run_command("vectorize", mask, "-o", extracted := mask.with_suffix(suffix))
    line = shapely.LineString([(east - 900, north), (east + 900, north)]).segmentize(100)
    geopandas.GeoSeries([line], crs=32760).to_crs(4326).to_file(full := tmp_path / "map.shp")
    for pair in ((full, extracted), (full, mask), (extracted, mask)):
        scores = score_files(*pair)
        assert [scores[key] for key in LINE_SCORES] == pytest.approx([1] * 4, abs=0.03)
