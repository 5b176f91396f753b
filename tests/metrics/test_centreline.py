"""Centreline scores."""

import numpy as np
import pytest
import shapely
from affine import Affine
from rasterio.crs import CRS
from scipy import ndimage

from roadextract.geo.grid import Grid
from roadextract.metrics import centreline
from roadextract.metrics.centreline import CentrelineCounts
from tests.line_networks import make_lines, make_town_lines


def test_centreline_between_lines():
    truth = make_lines([(0, 0), (100, 0)])
    counts = CentrelineCounts.from_lines(truth, make_lines([(0, 1.8), (50, 1.8)], [(80, -25), (80, 25)]))
    assert counts.precision == pytest.approx((50 + 6) / 100)
    assert counts.recall == pytest.approx((50 + 2.4 + 6) / 100)


@pytest.mark.parametrize("seed", range(5))
def test_centreline_between_lines_equals_a_buffer(seed):
    truth, proposal = make_town_lines(seed), make_town_lines(seed, keep=0.7, jitter_m=5)
    zone = shapely.union_all(shapely.buffer(truth, 3, quad_segs=64))
    near_m = shapely.length(shapely.intersection(proposal, zone)).sum()
    assert CentrelineCounts.from_lines(truth, proposal).proposal_near_m == pytest.approx(near_m, rel=1e-3)


@pytest.mark.parametrize(("offset_m", "precision", "recall"), [(5.5, 1, 1), (6.2, 0, 1), (6.8, 0, 0)])
def test_centreline_against_a_mask_is_in_ground_metres(offset_m, precision, recall):
    # At 60 degrees north a Web Mercator unit is half a metre. The outer pixels' centres are 3 m out.
    grid = Grid(CRS.from_epsg(3857), Affine(2, 0, 0, 0, -2, 8399738), 200, 60)
    mask = np.zeros((60, 200), np.uint8)
    mask[27:34] = 255
    line = grid.to_map(np.array([[0, 30.5 + offset_m], [200, 30.5 + offset_m]]))
    counts = CentrelineCounts.from_mask(mask, make_lines(line), grid)
    assert (counts.precision, counts.recall) == pytest.approx((precision, recall), abs=0.02)
    assert counts.proposal_m == pytest.approx(200, rel=0.01)


def test_block_edges_do_not_change_centreline_counts(monkeypatch):
    grid = Grid(None, Affine.translation(-100, -100), 420, 420)
    mask = np.zeros((420, 420), bool)
    column, row = (
        np.clip(shapely.get_coordinates(shapely.segmentize(make_town_lines(0), 0.5)) + 100, 0, 419)
        .astype(int)
        .T
    )
    mask[row, column] = True
    mask = ndimage.binary_dilation(mask, iterations=3)
    proposal = make_town_lines(0, keep=0.9, jitter_m=6)
    single_block = CentrelineCounts.from_mask(mask, proposal, grid)
    monkeypatch.setattr(centreline, "_BLOCK_PX", 100)
    assert vars(CentrelineCounts.from_mask(mask, proposal, grid)) == pytest.approx(vars(single_block))
    assert 0.5 < single_block.precision < 1
