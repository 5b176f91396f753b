"""APLS of the road graph, compared with scikit-image's `skeletonize` and `sknw`.

    python benchmarks/graph_quality.py DATA

drawn      Real networks and roundabouts are drawn 7 m wide and vectorised, the networks also with gaps.
predicted  A model's probabilities for the validation tiles are traced by both tools, and scored as
           `roadextract evaluate` scores them.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine
from measuring import install_sknw, print_heading, print_row
from model_quality import GSD_BY_SOURCE, SOURCES
from rasterio.features import rasterize
from shapely.ops import substring
from skimage.morphology import skeletonize

import roadextract
from roadextract.evaluation.lines import score_lines
from roadextract.evaluation.region import compute_common_region
from roadextract.geo.probability import NO_DATA, quantise_threshold
from roadextract.inference.options import InferenceOptions
from roadextract.inference.predictor import Predictor, make_graph_settings
from roadextract.labels.centrelines import Centrelines, make_grid_layer
from roadextract.labels.layouts import find_samples
from roadextract.labels.truth import open_truth
from roadextract.masks.options import MaskOptions
from roadextract.metrics.apls import compute_apls
from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.scores import Scores
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene

WIDTH_M, GSD_M = 7.0, 0.5
GAP_M, GAPPED_FROM_M = 10.0, 60.0
STAIRCASE_PX = 1.5  # a Douglas-Peucker tolerance that removes the pixels' steps, and with them 5 % of length


def trace_with_sknw(road, transform):
    """Every edge of the plain skeleton as its true path of pixels, loops and parallel edges included."""
    import sknw

    graph = sknw.build_sknw(skeletonize(road), multi=True, iso=False, ring=True, full=True)
    paths = (data["pts"][:, ::-1] + 0.5 for *_, data in graph.edges(data=True))
    return np.array([shapely.LineString(np.column_stack(transform @ tuple(xy.T))) for xy in paths], object)


def load_networks(directory):
    """Each tile that has roads: its lines from node to node, its bounds, and its UTM zone."""
    for labels in sorted(directory.glob("labels/*.geojson")):
        if not labels.stat().st_size or (roads := geopandas.read_file(labels)).empty:
            continue
        crs = roads.estimate_utm_crs()
        with rasterio.open(directory / "images" / f"{labels.stem}.tif") as image:
            bounds = geopandas.GeoSeries([shapely.box(*image.bounds)], crs=image.crs).to_crs(crs).total_bounds
        yield LineGraph.from_lines(roads.to_crs(crs).geometry.to_numpy()).lines, bounds, crs


def draw_mask(lines, bounds, *, gaps):
    """A mask and its transform. A gap is GAP_M of background, cut square across the middle of a line."""
    west, south, east, north = bounds
    shapes = []
    for line in lines:
        band = line.buffer(WIDTH_M / 2)
        if gaps and line.length > GAPPED_FROM_M:
            gap = substring(line, (line.length - GAP_M) / 2, (line.length + GAP_M) / 2)
            band -= gap.buffer(WIDTH_M / 2 + GSD_M, cap_style="flat")
        shapes.append(band)
    transform = Affine(GSD_M, 0, west, 0, -GSD_M, north)
    shape = round((north - south) / GSD_M), round((east - west) / GSD_M)
    return rasterize(shapes, shape, transform=transform, dtype="uint8"), transform


def vectorize_mask(mask, transform, crs):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "drawn.tif"
        with rasterio.open(path, "w", "GTiff", *mask.shape[::-1], 1, crs, transform, mask.dtype) as file:
            file.write(mask, 1)
        return roadextract.vectorize(path).graph


def score_round_trips(data, split):
    print_heading("Drawn at 0.5 m", "Tiles", "roadextract", "`sknw`", "With gaps: roadextract", "`sknw`")
    for source in ("spacenet", "chateaugiron", "pardubice"):
        scores = []
        for lines, bounds, crs in load_networks(data / source / split):
            for gaps in (False, True):
                mask, transform = draw_mask(lines, bounds, gaps=gaps)
                traced = vectorize_mask(mask, transform, crs).lines, trace_with_sknw(mask > 0, transform)
                scores += [compute_apls(lines, each).apls for each in traced]
        scores = np.reshape(scores, (-1, 4))
        print_row(source, str(len(scores)), *(f"{mean:.3f}" for mean in scores.mean(axis=0)))


def score_roundabouts():
    rng, worst_m = np.random.default_rng(0), 0
    transform = Affine(1, 0, 500_000, 0, -1, 5_000_000)
    for radius_m in np.repeat(np.arange(8, 21), 4):
        centre = transform @ tuple(60 + rng.random(2))
        ring = shapely.Point(centre).buffer(radius_m, 64).exterior
        bearings = rng.uniform(0, np.pi) + np.arange(4) * np.pi / 2
        approaches = [
            shapely.LineString(centre + np.outer([radius_m, 99], [np.cos(b), np.sin(b)])) for b in bearings
        ]
        mask = rasterize(
            shapely.buffer([ring, *approaches], WIDTH_M / 2), (120, 120), transform=transform, dtype="uint8"
        )
        graph = vectorize_mask(mask, transform, "EPSG:32633")
        arcs = graph.lines[(graph.degree[graph.u] > 1) & (graph.degree[graph.v] > 1)]
        worst_m = max(worst_m, shapely.hausdorff_distance(shapely.multilinestrings(arcs), ring, 0.1))
    print(
        f"\n52 roundabouts of 8 to 20 m radius, at 1 m, stray from the circle by {worst_m:.2f} m at most.\n"
    )


def score_tile(sample, gsd_m, predictor, settings):
    """The scores of `extract_graph`, then of the plain skeleton of the same raster, and of the mask."""
    plan = plan_scene([sample.image], SceneOptions(gsd_m=gsd_m), predictor.model.card.resolution_m)
    with (
        open_truth(sample, plan.output_grid, None, MaskOptions(), None) as truth,
        predictor.predict_scene(plan, progress=False) as blend,
    ):
        grid, true = blend.grid, truth.extract_centrelines()
        extracted = Centrelines.from_raster(blend, "ours", settings.threshold, settings.max_gap_m)
        region, proposals = compute_common_region(true.coverage, extracted.coverage), [extracted.lines]
        traced = blend.read_box(grid.box) % NO_DATA >= quantise_threshold(settings.threshold)
        for road in (traced, blend.resample_mask(grid, grid.box, settings.threshold) == 1):
            lines = shapely.simplify(trace_with_sknw(road, Affine.identity()), STAIRCASE_PX)
            proposals.append(make_grid_layer(grid, shapely.transform(lines, grid.to_map), "sknw"))
        return [score_lines(true.lines, lines, region, truth) for lines in proposals]


def score_predictions(data, split, model):
    model = roadextract.load_model(model)
    predictor, settings = Predictor(model, InferenceOptions()), make_graph_settings(model, None, None)
    print_heading("Predicted", "Centreline F1", "APLS", "`sknw`, same raster", "`sknw`, the mask")
    rows = []
    for source in SOURCES:
        samples = find_samples(data / source, split)
        tiles = [score_tile(sample, GSD_BY_SOURCE.get(source), predictor, settings) for sample in samples]
        pooled = [Scores.pool_tiles(dict(enumerate(each))).summary() for each in zip(*tiles, strict=True)]
        rows.append([pooled[0]["centreline_f1"], *(each["apls"] for each in pooled)])
        print_row(source, *(f"{score:.3f}" for score in rows[-1]))
    print_row("Mean", *(f"{score:.3f}" for score in np.mean(rows, axis=0)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds spacenet/ and the other sources")
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", default="valid")
    parser.add_argument("--only", choices=["drawn", "predicted"])
    args = parser.parse_args()
    sys.path.append(str(install_sknw()))
    if args.only != "predicted":
        score_round_trips(args.data, args.split)
        score_roundabouts()
    if args.only != "drawn":
        score_predictions(args.data, args.split, args.model)


if __name__ == "__main__":
    main()
