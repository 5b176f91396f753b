"""Every command and public function on edge-case scenes, at one and ten times the size.

    python benchmarks/sweep.py DATA [--scenes city ...] [--jobs predict ...]

Each job runs in a process of its own, and is timed after its imports, which would hide its growth.
"""

import tempfile
import warnings
from itertools import product

import numpy as np
import rasterio
from affine import Affine
from measuring import WORK, call_in_subprocess, make_parser, measure_process, print_heading, print_row
from mosaics import CRS, TILED, TRANSFORM, load_full_tiles, write_atomically

warnings.filterwarnings("ignore", category=rasterio.errors.NotGeoreferencedWarning)

# Rows and columns at the smaller size; the larger has ten times the columns.
SCENES = {
    "city": (3000, 1500),
    "desert": (3000, 1500),
    "files": (2000, 2000),
    "corridor": (300, 15_000),
    "diagonal": (500, 10_000),
}
# Cut into 100 or 1,000 files; or into squares down a slope, whose extent grows a hundredfold.
FILE_PX = {"files": 200, "diagonal": 500}
DROP_PX = {"diagonal": 400}
FORMATS = "gpkg", "geojson", "fgb", "parquet", "shp"

# The untimed setup, and the timed job.
JOBS = {
    "predict": ("rx.predict", "rx.predict(scene, 'roads.gpkg', device='cpu')"),
    "preview": ("rx.predict", "rx.predict(scene, 'p.gpkg', device='cpu', preview=True, probability=True)"),
    "info": ("rx.predict", "rx.info(scene)"),
    **{f"vectorize {form}": ("rx.vectorize", f"rx.vectorize(labels, 'map.{form}')") for form in FORMATS},
    "vectorize probability": ("rx.vectorize", "rx.vectorize('p.probability.tif', 'v.gpkg')"),
    "evaluate lines": ("rx.evaluate", "rx.evaluate(truth='map.gpkg', proposal='roads.gpkg')"),
    "evaluate masks": ("rx.evaluate", "rx.evaluate(truth=labels, proposal='roads.mask.tif')"),
    "evaluate model": ("rx.evaluate", "rx.evaluate(folder, model='default', device='cpu')"),
    "compare": ("rx.compare", "rx.compare('roads.gpkg', 'map.gpkg', 'diff.gpkg')"),
    "open": ("rx.vectorize", "rx.RoadNetwork.open('map.gpkg')"),
    "to_networkx": ("import networkx; net = rx.RoadNetwork.open('map.gpkg')", "net.to_networkx()"),
    "plot": (
        "import matplotlib; matplotlib.use('agg'); import matplotlib.pyplot; "
        "net = rx.RoadNetwork.open('map.gpkg')",
        "net.plot().figure.savefig('plot.png')",
    ),
}
MAKE_INPUTS = "predict", "preview", "vectorize gpkg"
# One raster of labels over a diagonal's whole extent would itself grow a hundredfold.
ONLY = {"diagonal": ("predict", "preview", "info")}
PROGRAM = """
import logging, os, sys, time, roadextract as rx
logging.disable()
folder, scene, labels, output = sys.argv[1:]
os.chdir(output)
{}
start = time.perf_counter(), time.process_time()
{}
print(time.perf_counter() - start[0], time.process_time() - start[1])
"""


def _read_tile(image, labels):
    with rasterio.open(image) as rgb, rasterio.open(labels) as road:
        return np.concatenate([rgb.read(), road.read()[:1]])


def _load_source_tile(data, name):
    """Red, green, blue and road, of the tile with the least road for the desert, or else with the most."""
    if name == "desert":
        masks = data.glob("dubai/train/masks/*.png")
        pairs = [(mask.parents[1] / "images" / f"{mask.stem}.jpg", mask) for mask in sorted(masks)]
    else:
        pairs = load_full_tiles(data)

    def compute_road_fraction(pair):
        with rasterio.open(pair[1]) as file:
            return np.mean(file.read(1) > 0)

    return _read_tile(
        *(min if name == "desert" else max)(filter(compute_road_fraction, pairs), key=compute_road_fraction)
    )


def make_scene(data, name, times):
    """A dataset's directory, imagery and labels as one file. Mirrored, a tile's roads all join up."""
    directory = WORK / "sweep" / f"{name}-{times}"
    labels = directory.with_suffix(".labels.tif")
    if not labels.exists():
        height, width = SCENES[name][0], SCENES[name][1] * times
        tile = _load_source_tile(data, name)[:, :height, :width]
        pixels = np.pad(tile, ((0, 0), (0, height - tile.shape[1]), (0, width - tile.shape[2])), "symmetric")
        rows, columns = FILE_PX.get(name, height), FILE_PX.get(name, width)
        for top, left in product(range(0, height, rows), range(0, width, columns)):
            part = pixels[:, top : top + rows, left : left + columns]
            shift = Affine.translation(left, top + left // columns * DROP_PX.get(name, 0))
            for kind, bands in (("images", part[:3]), ("masks", part[3:])):
                _write_raster(directory / kind / f"{top}-{left}.tif", bands, shift)
        _write_raster(labels, pixels[3:], Affine.identity())
    return directory, directory / "images", labels


def _write_raster(path, bands, shift):
    profile = *bands.shape[::-1], CRS, TRANSFORM @ shift, "uint8"
    with write_atomically(path) as part, rasterio.open(part, "w", "GTiff", *profile, **TILED) as file:
        file.write(bands)


def run_job(job, inputs, output):
    """Wall seconds, CPU seconds and peak MB."""
    cost = measure_process("-c", PROGRAM.format(*JOBS[job]), *inputs, output)
    return *map(float, cost.stdout.split()), cost.peak_mb


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--scenes", nargs="+", choices=SCENES, default=list(SCENES))
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    args = parser.parse_args()
    print_heading("Scene", "Job", "Wall s", "CPU s", "Peak MB", "CPU time grows", "Memory grows")
    for name in args.scenes:
        inputs = [call_in_subprocess(make_scene, args.data, name, times) for times in (1, 10)]
        with tempfile.TemporaryDirectory(dir=WORK) as small, tempfile.TemporaryDirectory(dir=WORK) as large:
            for job in (job for job in ONLY.get(name, JOBS) if job in args.jobs or job in MAKE_INPUTS):
                one, ten = (run_job(job, *size) for size in zip(inputs, (small, large), strict=True))
                pairs = [f"{a:.{n}f}, {b:.{n}f}" for a, b, n in zip(one, ten, (2, 2, 0), strict=True)]
                print_row(name, job, *pairs, f"{ten[1] / one[1]:.1f}x", f"{ten[2] / one[2]:.1f}x")


if __name__ == "__main__":
    main()
