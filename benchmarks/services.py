"""A Massachusetts mosaic through a real MapProxy and as STAC, against the file itself.

First the centreline F1 between each service's roads and the file's, also with a fifth of the responses
failing. Then a run that is killed halfway. Then the time with 50 ms added per response, against the slower of
the file and a plain download of the same tiles over eight connections.
"""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

import rasterio
import rasterio.shutil
from affine import Affine
from measuring import build_predict_command, make_parser, measure_process, print_heading, print_row
from mosaics import make_mosaic
from rasterio.vrt import WarpedVRT

import roadextract

sys.path.append(str(Path(__file__).parents[1]))
from tests import servers

KINDS = ("XYZ", "WMTS", "WMS 1.1.1", "WMS 1.3.0")
LATENCY_S = 0.05


def cache_responses(response):
    """MapProxy renders each image once, so that its own work does not take cores from the timed run."""
    responses = {}
    return lambda request: (
        responses.get(request.path) or responses.setdefault(request.path, response(request))
    )


def write_collection(file, directory):
    """The mosaic's quarters as COGs in a static STAC collection."""
    links = []
    with rasterio.open(file) as source:
        half = source.width // 2
        for number, corner in enumerate([(0, 0), (half, 0), (0, half), (half, half)]):
            cog, georeference = directory / f"{number}.tif", source.transform @ Affine.translation(*corner)
            with WarpedVRT(source, transform=georeference, width=half, height=half) as quarter:
                rasterio.shutil.copy(quarter, cog, driver="COG", compress="deflate")
            (directory / f"{number}.json").write_text(json.dumps(servers.make_stac_item(cog)))
            links.append({"rel": "item", "href": f"{number}.json"})
    collection = {"type": "Collection", "stac_version": "1.0.0", "links": links}
    (directory / "collection.json").write_text(json.dumps(collection))


def download_paths(url, paths):
    start = time.perf_counter()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda path: urlopen(url + path).read(), paths))
    return time.perf_counter() - start


def main(file, directory, parts, kinds):
    predict, output = build_predict_command(directory), directory / "r.gpkg"
    area = "--bbox", servers.format_bbox(file)
    file_s = measure_process(*predict, file, repeats=3 if "speed" in parts else 1).wall_s
    truth = output.rename(directory / "file.gpkg")
    output.with_suffix(".mask.tif").unlink()
    write_collection(file, directory)

    def compute_f1(service_url):
        measure_process(*predict, service_url, *area)
        return f"{roadextract.evaluate(truth=truth, proposal=output).centreline.f1:.3f}"

    with (
        servers.Server(cache_responses(servers.make_mapproxy_handler(file, directory))) as proxy,
        servers.Server(servers.make_file_handler(directory)) as host,
    ):
        services = {kind: (proxy, servers.list_service_urls(proxy.url)[kind]) for kind in KINDS}
        services["STAC"] = host, f"{host.url}/collection.json"
        if "roads" in parts:
            print_heading("Service", "F1 with the file", "With faults", "Faults")
            for kind in kinds:
                server, service_url = services[kind]
                fault_free, faults = compute_f1(service_url), servers.inject_faults(server)
                print_row(kind, fault_free, compute_f1(service_url), str(faults.total()))
                server.reset_state()
        if "kill" in parts:
            service_url = services["XYZ"][1]
            bbox = tuple(map(float, area[1].split(",")))
            needed = roadextract.info(service_url, bbox=bbox)["services"][0]["requests"]
            proxy.reset_state()
            proxy.response_override = lambda request: time.sleep(LATENCY_S)
            with subprocess.Popen([sys.executable, *predict, service_url, *area]) as process:
                while len(proxy.images) < needed / 2 and process.poll() is None:
                    time.sleep(0.005)
                process.kill()
            before = len(proxy.requests)
            measure_process(*predict, service_url, *area)
            after = len(proxy.requests) - before
            print(f"Of {needed} tiles, {before} were asked for before a kill, and {after} after it.")
        if "speed" in parts:
            print_heading("Service", "Requests", "Run (s)", "File (s)", "Download (s)", "Ratio")
            for kind in (kind for kind in ("XYZ", "WMS 1.3.0") if kind in kinds):
                proxy.reset_state()
                measure_process(*predict, services[kind][1], *area)
                paths = list(proxy.images)
                proxy.response_override = lambda request: time.sleep(LATENCY_S)
                run_s = measure_process(*predict, services[kind][1], *area, repeats=3).wall_s
                download_s = download_paths(proxy.url, paths)
                times = run_s, file_s, download_s, run_s / max(file_s, download_s)
                print_row(kind, str(len(paths)), *(f"{value:.2f}" for value in times))


if __name__ == "__main__":
    parser = make_parser(__doc__)
    parser.add_argument("--side", type=int, default=2, help="tiles of 1.5 km a side")
    parser.add_argument("--parts", nargs="+", default=["roads", "kill", "speed"])
    parser.add_argument("--kinds", nargs="+", default=[*KINDS, "STAC"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        main(make_mosaic(arguments.data, arguments.side), Path(name), arguments.parts, arguments.kinds)
