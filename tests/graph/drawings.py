"""Synthetic road rasters with known geometry, and the graph invariants."""

import cv2
import numpy as np
import shapely
from affine import Affine
from rasterio.features import rasterize
from shapely import LineString, Point

from roadextract.geo.grid import Grid
from roadextract.geo.probability import MAX_PROBABILITY_U8, NO_DATA
from roadextract.graph import GraphSettings, extract_graph


class Drawing:
    """A raster in metres, with y running down. Roads end flat, so that a gap is as long as it is drawn."""

    def __init__(self, *roads, width_m=7.0, gsd_m=0.5, size_m=(200, 200), binary=True):
        self.grid = Grid(None, Affine.scale(gsd_m), *(round(side / gsd_m) for side in size_m))
        self.binary = binary
        self.probability_u8 = np.zeros(self.grid.box.shape, np.uint8)
        for road in roads:
            self.draw_road(road, width_m)

    def paint_shape(self, shape, probability_u8=MAX_PROBABILITY_U8):
        rasterize(
            [(shape, probability_u8)],
            out=self.probability_u8,
            transform=self.grid.transform @ Affine.translation(1e-6, 1e-6),
        )
        return self

    def draw_road(self, line, width_m=7.0, probability_u8=MAX_PROBABILITY_U8):
        return self.paint_shape(LineString(line).buffer(width_m / 2, cap_style="flat"), probability_u8)

    def apply_blur(self, sigma_px=1.2):
        self.probability_u8 = cv2.GaussianBlur(self.probability_u8, (0, 0), sigma_px)
        return self

    def read_box(self, box):
        assert box.clip_to(self.grid.box) == box
        return self.probability_u8[box.get_slices(self.grid.box)]

    def extract_graph(self, **settings):
        graph = extract_graph(self, GraphSettings(**settings))
        assert_valid_graph(graph)
        return graph


def assert_valid_graph(graph):
    np.testing.assert_array_equal(graph.node_id, np.arange(len(graph.node_xy)))
    for end, nodes in ((0, graph.u), (-1, graph.v)):
        ends = shapely.get_coordinates(shapely.get_point(graph.lines, end))
        np.testing.assert_array_equal(ends, graph.node_xy[nodes])
    degree = np.bincount(np.r_[graph.u, graph.v], minlength=len(graph.degree))
    np.testing.assert_array_equal(graph.degree, degree)
    allowed = {"dead_end": (1, 1), "boundary": (1, 1), "ring": (2, 2), "junction": (3, 99)}
    assert all(allowed[kind][0] <= n <= allowed[kind][1] for kind, n in zip(graph.kind, degree, strict=True))
    assert len(np.unique(graph.node_xy, axis=0)) == len(graph.node_xy)
    assert shapely.is_valid(graph.lines).all()
    assert (graph.length_m > 0).all()
    assert len(set(shapely.to_wkb(shapely.normalize(graph.lines)))) == len(graph.lines)
    assert shapely.is_simple(graph.lines).all()
    a, b = shapely.STRtree(graph.lines).query(graph.lines, "intersects")
    shared = shapely.intersection(graph.lines[a[a < b]], graph.lines[b[a < b]])
    assert not shapely.length(shared).any()
    for side in (a[a < b], b[a < b]):  # lines meet only at their own nodes
        own = shapely.multipoints(graph.node_xy[np.column_stack([graph.u, graph.v])[side]])
        assert shapely.is_empty(shapely.difference(shared, own)).all()
    assert ((graph.confidence >= 0) & (graph.confidence <= 1)).all()
    assert ((graph.bridged_m >= 0) & (graph.bridged_m <= graph.length_m)).all()
    if len(graph.lines):
        outline = graph.coverage.boundary
        assert (
            shapely.distance(shapely.points(graph.node_xy[graph.kind == "boundary"]), outline) < 1e-6
        ).all()


def make_ray(degrees, through=(100.2, 100.1), start_m=-300, stop_m=300):
    heading = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    return [through + heading * start_m, through + heading * stop_m]


def measure_max_deviation_m(graph, *roads):
    """Return the maximum distance from the extracted lines to the reference `roads`."""
    points = shapely.points(shapely.get_coordinates(shapely.segmentize(graph.lines, 1)))
    return shapely.distance(points, shapely.MultiLineString([LineString(road) for road in roads])).max()


def draw_gapped_road(gap_m, degrees=20, **options):
    return Drawing(make_ray(degrees, stop_m=-gap_m / 2), make_ray(degrees, start_m=gap_m / 2), **options)


def make_random_drawing(seed):
    rng = np.random.default_rng(seed)
    drawing = Drawing(
        gsd_m=rng.choice([0.6, 1.0, 2.0]), size_m=rng.uniform(150, 300, 2), binary=bool(seed % 2)
    )
    for _ in range(rng.integers(2, 12)):
        drawing.draw_road(rng.uniform(-30, 330, (rng.integers(2, 4), 2)), rng.uniform(2, 14))
    for _ in range(rng.integers(4)):
        drawing.draw_road(
            Point(rng.uniform(0, 250, 2)).buffer(rng.uniform(6, 50)).exterior.coords, rng.uniform(3, 8)
        )
    for probability_u8, count, radius_m in (
        (MAX_PROBABILITY_U8, 2, 40),
        (0 if drawing.binary else 90, 40, 7),
        (NO_DATA, 2, 30),
    ):
        for _ in range(rng.integers(count + 1)):
            drawing.paint_shape(
                Point(rng.uniform(0, 250, 2)).buffer(rng.uniform(1, radius_m)), probability_u8
            )
    speckle = (rng.random(drawing.probability_u8.shape) < rng.choice([0, 0.03])) & (
        drawing.probability_u8 != NO_DATA
    )
    drawing.probability_u8[speckle] = MAX_PROBABILITY_U8 - drawing.probability_u8[speckle]
    return drawing
