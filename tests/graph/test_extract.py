"""Graph validity for arbitrary rasters and block sizes."""

import cv2
import numpy as np
import pytest
import shapely

from roadextract import RoadExtractError
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.graph import GraphSettings
from tests.graph.drawings import Drawing, make_random_drawing


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (150, 150)])
@pytest.mark.parametrize("density", [0, 0.1, 0.4, 0.5, 1])
def test_empty_full_and_noisy_rasters_give_valid_graph(shape, density):
    drawing = Drawing(gsd_m=1, size_m=shape)
    drawing.probability_u8[np.random.default_rng(0).random(drawing.probability_u8.shape) < density] = (
        MAX_PROBABILITY_U8
    )
    assert density or not len(drawing.extract_graph().lines)
    drawing.extract_graph()


@pytest.mark.parametrize("seed", range(24))
def test_graph_is_independent_of_block_size(seed):
    drawing = make_random_drawing(seed)
    single_block, tiled = drawing.extract_graph(), drawing.extract_graph(block_px=53 + seed)
    assert list(shapely.to_wkb(single_block.lines)) == list(shapely.to_wkb(tiled.lines))
    for name, column in (single_block.road_columns | single_block.node_columns).items():
        np.testing.assert_array_equal(column, getattr(tiled, name), name)
    assert single_block.coverage.equals(tiled.coverage)


@pytest.mark.parametrize("seed", [50, 59, 83, 92, 109, 208])
def test_dense_drawings_give_valid_graph(seed):
    """In these, straightening pushes one line across or onto another."""
    assert len(make_random_drawing(seed).extract_graph().lines)


@pytest.mark.parametrize("seed", range(40))
def test_extraction_preserves_connectivity(seed):
    drawing = make_random_drawing(seed)
    graph = drawing.extract_graph(max_gap_m=0)
    road = (drawing.probability_u8 >= MAX_PROBABILITY_U8 // 2) & (drawing.probability_u8 != NO_DATA)
    patches = cv2.connectedComponents(road.astype(np.uint8))[1]
    xy, line = shapely.get_coordinates(shapely.segmentize(graph.lines, 1), return_index=True)
    col, row = np.minimum(xy // drawing.grid.gsd_m, np.array(road.shape[::-1]) - 1).astype(int).T
    patch, component = patches[row, col], graph.component[line]
    main_patches = [
        np.bincount(patch[(component == n) & (patch > 0)]).argmax() for n in set(component[patch > 0])
    ]
    assert len(set(main_patches)) == len(main_patches)


@pytest.mark.parametrize(
    "settings", [{"threshold": 0}, {"threshold": np.nan}, {"max_gap_m": -1}, {"block_px": 0}]
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(RoadExtractError):
        GraphSettings(**settings)
