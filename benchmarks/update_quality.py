"""How well `compare` and `update` repair a real map, and detect changes between two dates.

drawn    A tenth of a town's roads are taken out of its map, which is then shifted by 10 m. It is updated from
         a mask drawn from the full map, and scored against the full map under the same shift.
imagery  The same from the town's imagery. A candidate is real if 70 % of it lies within 5 m of the full map.
         The top 20 are drawn in benchmarks/work/, since the map lacks some real roads too.
dates    Tiles against themselves, shifted by 2.5 m, blurred and recoloured, then with opaque cuts of 30 m.
osm      The map as an extract, updated from the imagery and checked by osmium, Routino and JOSM.
"""

import json
import logging
import os
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import cv2
import geopandas
import numpy as np
import osmium
import rasterio
import shapely
from affine import Affine
from matplotlib.figure import Figure
from measuring import WORK, make_parser
from rasterio.features import rasterize
from rasterio.merge import merge
from shapely.ops import substring

import roadextract
from roadextract.io.maps import read_map
from roadextract.metrics.apls import compute_apls
from roadextract.metrics.linegraph import LineGraph

SHIFT_M, TOP, CUT_M = 10, 20, 30
CUT_COLOURS = [(110, 90, 60), (30, 50, 70), (240, 240, 240)]  # These are mud, water and cloud.


def save_raster(path, bands, transform, crs):
    with rasterio.open(
        path, "w", "GTiff", *bands.shape[:0:-1], len(bands), crs, transform, "uint8", tiled=True
    ) as file:
        file.write(bands)
    return path


def make_old_map(town, directory, seed):
    """Save the full map and one without a tenth of its roads, shifted. Return the first and the shift."""
    rng = np.random.default_rng(seed)
    full = geopandas.read_file(town / "map.geojson")
    full = full.to_crs(full.estimate_utm_crs())
    shift = SHIFT_M * np.array([np.cos(angle := rng.uniform(0, 2 * np.pi)), np.sin(angle)])
    full.geometry = full.translate(*shift)
    full.to_crs(4326).to_file(directory / "full.gpkg")
    full[rng.random(len(full)) >= 0.1].to_crs(4326).to_file(directory / "old.gpkg")
    return full, shift


def run_compare(roads, mapped, directory, shift):
    result = roadextract.compare(roads, mapped, directory / "diff.gpkg", overwrite=True)
    error_m = np.hypot(*shift - [result.summary()[f"offset_{way}_m"] for way in ("east", "north")])
    print(f"  {result}; the offset is {error_m:.2f} m from the shift")
    return result


def read_graph(path, crs):
    return LineGraph.from_lines(read_map(path).transform_geometries(crs))


def drawn(town, directory, seeds):
    lines = geopandas.read_file(town / "map.geojson")
    lines = lines.to_crs(lines.estimate_utm_crs())
    left, bottom, right, top = lines.total_bounds + np.array([-20, -20, 20, 20])
    transform = Affine(1, 0, left, 0, -1, top)
    mask = rasterize(
        lines.buffer(3), (int(top - bottom), int(right - left)), transform=transform, dtype="uint8"
    )
    roads = roadextract.vectorize(save_raster(directory / "mask.tif", mask[None], transform, lines.crs))
    for seed in range(seeds):
        run_compare(roads, directory / "old.gpkg", directory, make_old_map(town, directory, seed)[1])
        roadextract.update(
            directory / "old.gpkg",
            directory / "diff.gpkg",
            directory / "updated.gpkg",
            accept="rank > 0",
            overwrite=True,
        )
        full, old, new = (
            read_graph(directory / f"{name}.gpkg", lines.crs) for name in ("full", "old", "updated")
        )
        pieces = [len(set(graph.component)) for graph in (full, old, new)]
        print(f"  APLS {compute_apls(full, new).apls:.3f}; components (full, old, updated): {pieces}")


def predicted(town, directory):
    if not (path := directory / "roads.gpkg").exists():
        roadextract.predict(sorted(town.glob("*/images/*.tif")), path)
    return path


def imagery(town, directory, seeds):
    for seed in range(seeds):
        full, shift = make_old_map(town, directory, seed)
        top = (
            run_compare(predicted(town, directory), directory / "old.gpkg", directory, shift)
            .new[:TOP]
            .to_crs(full.crs)
        )
        points = shapely.line_interpolate_point(
            top.geometry.to_numpy()[:, None], np.linspace(0, 1, 50), normalized=True
        )
        real = shapely.dwithin(shapely.multilinestrings(full.geometry), points, 5).mean(axis=1) >= 0.7
        print(f"  {real.sum()} of the top {TOP} are mapped; look at ranks {top['rank'][~real].tolist()}")
        draw_figure(top.translate(*-shift), real, town, WORK / f"top-{town.name}-{seed}.png")


def draw_figure(lines, real, town, path):
    figure = Figure(figsize=(20, 16), layout="constrained")
    squares = lines.minimum_bounding_circle().buffer(25).envelope.to_crs(4326)
    for index, axes in enumerate(figure.subplots(4, 5).ravel()[: len(lines)]):
        left, bottom, right, top = bounds = squares.iloc[index].bounds
        pixels, _ = merge(sorted(town.glob("*/images/*.tif")), bounds)
        axes.imshow(pixels.transpose(1, 2, 0), extent=(left, right, bottom, top), aspect="auto")
        xy = shapely.get_coordinates(lines.to_crs(4326).iloc[index])
        axes.plot(*xy.T, color="lime" if real[index] else "red", linewidth=1, linestyle=(0, (3, 6)))
        axes.set(title=index + 1, xticks=[], yticks=[])
    WORK.mkdir(exist_ok=True)
    figure.savefig(path, dpi=100)


def dates(tiles, directory):
    total = Counter()
    for tile in tiles:
        with rasterio.open(tile) as file:
            pixels, transform, crs = file.read(), file.transform, file.crs
        later = cv2.warpAffine(
            pixels.transpose(1, 2, 0),
            np.float32([[1, 0, 2], [0, 1, 1.5]]),
            pixels.shape[:0:-1],
            borderMode=cv2.BORDER_REFLECT,
        )
        later = 255 * (cv2.GaussianBlur(later, (0, 0), 0.8) / 255) ** 0.8 * (1, 0.95, 0.88) + 8
        later = later.clip(1, 254).astype("uint8").transpose(2, 0, 1)

        def predict_date(name, bands):
            scene = save_raster(directory / f"{name}.tif", bands, transform, crs)  # noqa: B023
            return roadextract.predict(scene, directory / f"{name}.gpkg", overwrite=True)

        earlier = predict_date("earlier", pixels)
        result = roadextract.compare(predict_date("later", later), earlier)
        changed_km = result.summary()["new_km"] + result.summary()["missing_km"]
        main = earlier.roads[earlier.roads.length > 120].nlargest(6, "confidence").geometry
        cuts = [substring(road, (road.length - CUT_M) / 2, (road.length + CUT_M) / 2) for road in main]
        for index, cut in enumerate(cuts):
            # Half of the cuts reach far to the sides, and half hardly beyond the road.
            patch = shapely.affinity.translate(cut, 2, -1.5).buffer((20, 7)[index % 2], cap_style="flat")
            inside = rasterize([patch], later.shape[1:], transform=transform) > 0
            noise = np.random.default_rng(index).integers(-3, 4, inside.sum())
            later[:, inside] = np.array(CUT_COLOURS[index % 3])[:, None] + noise
        missing = roadextract.compare(predict_date("cut", later), earlier).missing.union_all().buffer(1)
        detected = sum(missing.intersection(cut).length > CUT_M / 2 for cut in cuts)
        print(f"  {tile.stem}: {changed_km / earlier.length_km:.2%} changed; {detected} of {len(cuts)} cuts")
        total.update(km=earlier.length_km, changed=changed_km, cuts=len(cuts), found=detected)
    print(f"  All: {total['changed'] / total['km']:.2%} changed; {total['found']} of {total['cuts']} cuts")


def save_extract(lines, path):
    nodes = {}
    ways = [
        [nodes.setdefault((round(x, 7), round(y, 7)), len(nodes) + 1) for x, y in line.coords]
        for line in lines.geometry
    ]
    with osmium.SimpleWriter(path) as writer:
        for lon_lat, number in nodes.items():
            writer.add_node(osmium.osm.mutable.Node(id=number, version=1, location=lon_lat))
        for number, (way, row) in enumerate(zip(ways, lines.itertuples(), strict=True), 1):
            tags = {"highway": row.highway} | ({"bridge": "yes", "layer": "1"} if row.bridge else {})
            writer.add_way(osmium.osm.mutable.Way(id=number, version=1, nodes=way, tags=tags))


def count_josm_findings(path):
    """Count the findings by severity and message. JOSM runs without a network, for which it needs Linux."""
    report, home = path.with_suffix(".findings.geojson"), {"JAVA_OPTS": f"-Djosm.home={path.parent}"}
    subprocess.run(
        ["unshare", "-rn", "josm", "validate", "-i", path, "-o", report],
        check=True,
        capture_output=True,
        env=os.environ | home,
    )
    findings = [json.loads(text)["features"] for text in report.read_text().split("\x1e") if text.strip()]
    first = [
        next(each["properties"] for each in finding if "message" in each["properties"])
        for finding in findings
    ]
    return Counter(f"{each['severity']}: {each['message']}" for each in first)


def measure_route_km(path, line):
    """Return the length of Routino's route between the ends of a line. It takes no negative ids."""
    subprocess.run(
        ["osmium", "renumber", path, "-O", "-o", positive := path.with_name("positive.osm")], check=True
    )
    quietly = {"cwd": path.parent, "capture_output": True, "text": True}
    subprocess.run(["planetsplitter", "--prune-none", positive], check=True, **quietly)
    (lon1, lat1), *_, (lon2, lat2) = shapely.get_coordinates(line)
    coordinates = f"--lon1={lon1}", f"--lat1={lat1}", f"--lon2={lon2}", f"--lat2={lat2}"
    route = subprocess.run(
        [
            "routino-router",
            *coordinates,
            "--transport=motorcar",
            "--shortest",
            "--output-text-all",
            "--output-stdout",
        ],
        **quietly,
    )
    return "no route" if route.returncode else route.stdout.splitlines()[-1].split("\t")[6].strip()


def osm(town, directory):
    _, shift = make_old_map(town, directory, 0)
    save_extract(geopandas.read_file(directory / "old.gpkg"), extract := directory / "old.osm")
    best = run_compare(predicted(town, directory), extract, directory, shift).new.to_crs(4326).iloc[0]
    print(
        " ",
        roadextract.update(
            extract, directory / "diff.gpkg", updated := directory / "updated.osm", accept="rank <= 100"
        ),
    )
    print(
        "  osmium check-refs exits with", subprocess.run(["osmium", "check-refs", "-r", updated]).returncode
    )
    before, after = (measure_route_km(path, best.geometry) for path in (extract, updated))
    print(f"  Routino, from end to end of rank 1 ({best.length_m:.0f} m): {before}, then {after} km")
    print("  JOSM finds more of:", dict(count_josm_findings(updated) - count_josm_findings(extract)))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("parts", nargs="*", default=["drawn", "imagery", "dates", "osm"])
    parser.add_argument("--town", default="pardubice")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--split", default="valid", help="of the Massachusetts tiles for two dates")
    parser.add_argument("--tiles", type=int, default=5)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    town = arguments.data / arguments.town
    # The largest files are those without blank fill.
    tiles = sorted(
        (arguments.data / "massachusetts" / arguments.split / "sat").glob("*"),
        key=lambda file: -file.stat().st_size,
    )
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch)
        jobs = {
            "drawn": lambda: drawn(town, directory, arguments.seeds),
            "imagery": lambda: imagery(town, directory, arguments.seeds),
            "dates": lambda: dates(tiles[: arguments.tiles], directory),
            "osm": lambda: osm(town, directory),
        }
        for part in arguments.parts:
            print(part, flush=True)
            jobs[part]()
