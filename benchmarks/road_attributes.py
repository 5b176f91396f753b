"""Accuracy of a model's `width_m` and `highway`, on the validation tiles.

    python benchmarks/road_attributes.py DATA

A point every 2 m along each predicted road is matched to the nearest true line within 5 m. The true widths
are those that `vectorize` measures on the labels of the whole road surface.
"""

import argparse
from pathlib import Path

import geopandas
import numpy as np
import shapely
from measuring import print_heading, print_row

import roadextract
from roadextract.graph.roads import MAIN, MINOR, STREET

STEP_M, MATCH_M = 2.0, 5.0
SURFACES_GSD_M = {"japan": 0.4, "dubai": 1.0}
TOWNS = ("pardubice", "chateaugiron", "molndal")
CLASSES = {
    MAIN: ("motorway", "trunk", "primary", "secondary", "tertiary"),
    STREET: ("residential", "living_street", "unclassified"),
    MINOR: ("service", "track"),
}


def match_points(lines, true_lines):
    """For each matched point, the row of its own line and that of the true line. Both are in metres."""
    counts = np.rint(shapely.length(lines) / STEP_M).astype(int)
    own = np.repeat(np.arange(len(lines)), counts)
    along_m = (np.arange(len(own)) - (np.cumsum(counts) - counts)[own] + 0.5) * STEP_M
    points = shapely.line_interpolate_point(lines[own], along_m)
    point, true = shapely.STRtree(true_lines).query_nearest(points, MATCH_M, all_matches=False)
    return own[point], true


def score_widths(data, split, model):
    pairs = {}
    for source, gsd_m in SURFACES_GSD_M.items():
        extracted = []
        for image in sorted(data.glob(f"{source}/{split}/images/*")):
            labels = image.parent.parent / "masks" / f"{image.stem}.png"
            truth = roadextract.vectorize(labels, gsd_m=gsd_m, max_gap_m=0).graph
            graph = roadextract.predict(image, model=model, gsd_m=gsd_m).graph
            own, true = match_points(graph.lines, truth.lines)
            extracted.append(np.column_stack([graph.width_m[own], truth.width_m[true]]))
        pairs[source] = np.concatenate(extracted)
    print_heading(
        "Width",
        "Matched km",
        "Fraction measured",
        "Mean absolute error, m",
        "Of the best constant, m",
        "Ratio",
        "Bias, m",
    )
    for name, both in (pairs | {"Pooled": np.concatenate(list(pairs.values()))}).items():
        width_m, true_m = both[np.isfinite(both[:, 0])].T
        error_m, constant_m = (
            np.abs(predicted - true_m).mean() for predicted in (width_m, np.median(true_m))
        )
        metrics = (
            len(both) * STEP_M / 1000,
            len(width_m) / len(both),
            error_m,
            constant_m,
            error_m / constant_m,
            (width_m - true_m).mean(),
        )
        print_row(name, *(f"{metric:.2f}" for metric in metrics))


def score_classes(data, split, model):
    row_of = {name: row for row, names in enumerate(CLASSES.values()) for name in names}
    km = np.zeros((len(TOWNS), len(CLASSES), len(CLASSES)))
    for town, table in zip(TOWNS, km, strict=True):
        for image in sorted(data.glob(f"{town}/{split}/images/*.tif")):
            truth = geopandas.read_file(image.parent.parent / "labels" / f"{image.stem}.geojson")
            if truth.empty:
                continue
            truth = truth.assign(row=truth.highway.str.removesuffix("_link").map(row_of)).dropna(subset="row")
            roads, crs = roadextract.predict(image, model=model).roads, truth.estimate_utm_crs()
            own, true = match_points(*(each.geometry.to_crs(crs).to_numpy() for each in (roads, truth)))
            cells = truth.row.to_numpy(int)[true], roads.highway.map(row_of).to_numpy(int)[own]
            np.add.at(table, cells, STEP_M / 1000)
    print_heading("True class, km", *(f"Called `{name}`" for name in CLASSES), "Recall")
    for row, (name, cells) in enumerate(zip(CLASSES, km.sum(axis=0), strict=True)):
        print_row(f"`{name}`", *(f"{cell:.1f}" for cell in cells), f"{cells[row] / cells.sum():.2f}")
    tables = zip((*TOWNS, "all"), (*km, km.sum(axis=0)), strict=True)
    fractions = (f"{name} {table.trace() / table.sum():.1%}" for name, table in tables if table.any())
    print("\nOf the matched length, this much is right:", ", ".join(fractions))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds japan/ and the other sources")
    parser.add_argument("--model", default="default")
    parser.add_argument("--split", default="valid")
    args = parser.parse_args()
    score_widths(args.data, args.split, args.model)
    print()
    score_classes(args.data, args.split, args.model)


if __name__ == "__main__":
    main()
