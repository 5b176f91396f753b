"""Time and memory of `compare` and `update`, from files to a file, on synthetic networks of winding streets.

The map is in degrees and is offset by 10 m. It omits a tenth of the roads, all of which are accepted.
"""

import argparse
import json
import tempfile
from pathlib import Path

import geopandas
import numpy as np
import shapely
from measuring import build_command, call_in_subprocess, measure_process, print_costs

BLOCK_M, VERTICES, CRS = 100, 8, "EPSG:32633"


def make_streets(edges, rng):
    side = int(np.ceil(np.sqrt(edges / 2))) + 1
    nodes = np.stack(np.mgrid[:side, :side], -1) * BLOCK_M + rng.uniform(-20, 20, (side, side, 2))
    start, end = (
        np.concatenate([a.reshape(-1, 1, 2), b.reshape(-1, 1, 2)])
        for a, b in ((nodes[:-1], nodes[:, :-1]), (nodes[1:], nodes[:, 1:]))
    )
    t = np.linspace(0, 1, VERTICES)[:, None]
    bow = 4 * t * (1 - t) * rng.normal(0, 6, (len(start), 1, 2))
    return shapely.linestrings(start * (1 - t) + end * t + bow + (500_000, 5_000_000))


def save_networks(edges, roads, mapped):
    """The map's lines are merged at degree-2 nodes, so the new roads have to split them."""
    rng = np.random.default_rng(0)
    lines = rng.permutation(make_streets(edges * 1.1, rng))
    reference = shapely.get_parts(shapely.line_merge(shapely.multilinestrings(lines[-edges:])))
    geopandas.GeoSeries(lines[:edges], crs=CRS).to_file(roads, layer="roads")
    geopandas.GeoSeries([shapely.box(*shapely.total_bounds(lines))], crs=CRS).to_file(roads, layer="coverage")
    fields = {"highway": "residential", "name": [f"Street {number}" for number in range(len(reference))]}
    geopandas.GeoDataFrame(fields, geometry=geopandas.GeoSeries(reference, crs=CRS).translate(6, 8)).to_crs(
        4326
    ).to_file(mapped)
    return shapely.length(lines[:-edges]).sum() / 1000


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--edges", type=int, nargs="+", default=[10_000, 100_000], help="in each network")
    costs = {}
    for edges in parser.parse_args().edges:
        with tempfile.TemporaryDirectory() as directory:
            roads, mapped, diff, output = (
                Path(directory, f"{name}.gpkg") for name in ("roads", "map", "diff", "updated")
            )
            missing_km = call_in_subprocess(save_networks, edges, roads, mapped)
            costs[f"compare, {edges:,} edges"] = measure_process(
                *build_command("compare", roads, mapped, "-o", diff)
            )
            cost = measure_process(
                *build_command("update", mapped, diff, "-o", output, "--accept", "rank > 0", "--json")
            )
            costs[f"update, {edges:,} edges"] = cost
        print(
            f"{edges:,} edges: {json.loads(cost.stdout)['added_km']:.1f} km added for a true {missing_km:.1f}"
        )
    print_costs(costs)
