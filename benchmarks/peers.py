"""Baselines for timing. Each runs as a process of its own, and imports only what it needs.

python benchmarks/peers.py NAME ARGUMENT...
"""

import contextlib
import json
import sys
import time
import types

from measuring import install_peer, install_sknw

INSTALL = {
    "geoai": lambda: install_peer("geoai", "geoai-py==0.43.1"),
    "sknw": install_sknw,
    "apls": lambda: install_peer("apls", "apls==0.1.0", "utm"),
}


def geoai(scene, output, model="default", device="cpu"):
    """A roadextract network, 512 px windows, 128 px overlap, one view. Skips geoai's other imports."""
    import torch

    from roadextract import load_model

    package, helpers = types.ModuleType("geoai"), types.ModuleType("geoai.utils")
    package.__path__, helpers.get_device = [str(INSTALL["geoai"]() / "geoai")], None
    sys.modules.update({"geoai": package, "geoai.utils": helpers})
    from geoai.inference import predict_geotiff

    network = torch.nn.Sequential(load_model(model).to_torch(), torch.nn.Sigmoid())
    predict_geotiff(network, scene, output, tile_size=512, overlap=128, device=device, verbose=False)


def engine(scene, windows):
    """The engine alone, as `predict` runs it: one window per core. One real window is repeated."""
    from concurrent.futures import ThreadPoolExecutor

    import rasterio

    from roadextract import load_model
    from roadextract.inference.engines import OnnxEngine
    from roadextract.runtime.parallel import count_cpus

    with rasterio.open(scene) as file:
        window = file.read(window=((0, 512), (0, 512))).transpose(1, 2, 0)[None].copy()
    run = OnnxEngine(load_model("default"), int8=True)
    with ThreadPoolExecutor(count_cpus()) as pool:
        for _ in pool.map(run, [window] * int(windows)):
            pass


def free_network(scene, output):
    """Prints the seconds of a `predict` whose network replays cached predictions."""
    import logging
    import zlib

    import roadextract
    from roadextract.inference.engines import OnnxEngine

    predictions, network = {}, OnnxEngine.predict_windows

    def repeated(engine, rgb, views):
        if (key := zlib.crc32(rgb[:, ::32].tobytes())) not in predictions:
            predictions[key] = network(engine, rgb, views)
        return predictions[key]

    OnnxEngine.predict_windows = repeated
    logging.disable()
    for _ in range(2):
        start = time.perf_counter()
        roadextract.predict(scene, output, tta="none", device="cpu", overwrite=True)
    print(time.perf_counter() - start)


def bare_mask(scene, output):
    """Prints the seconds that decoding a file and writing a threshold of it take, on all cores."""
    import rasterio

    start = time.perf_counter()
    with rasterio.Env(GDAL_NUM_THREADS="ALL_CPUS"), rasterio.open(scene) as file:
        profile = file.profile | {"count": 1, "zlevel": 1, "num_threads": "all_cpus"}
        with rasterio.open(output, "w", **profile) as mask:
            for top in range(0, file.height, 1024):
                window = (top, min(top + 1024, file.height)), (0, file.width)
                mask.write((file.read(window=window)[1] > 200).view("uint8"), 1, window=window)
    print(time.perf_counter() - start)


def read(scene):
    """Every block once. Prints the seconds, as starting Python is no part of a read."""
    import rasterio

    start = time.perf_counter()
    with rasterio.Env(GDAL_CACHEMAX=32 << 20), rasterio.open(scene) as file:
        rows = max(256, file.block_shapes[0][0])
        columns = max(2048, file.block_shapes[0][1])
        for top in range(0, file.height, rows):
            for left in range(0, file.width, columns):
                file.read(window=((top, top + rows), (left, left + columns)))
    print(time.perf_counter() - start)


def sknw(mask, output):
    """scikit-image's `skeletonize`, `sknw` and writing."""
    sys.path.append(str(INSTALL["sknw"]()))
    import geopandas
    import rasterio
    import shapely
    from skimage.morphology import skeletonize
    from sknw import build_sknw

    with rasterio.open(mask) as file:
        road, to_map, crs = file.read(1) > 0, file.transform, file.crs
    graph = build_sknw(skeletonize(road), multi=True, iso=False)
    paths = (edge["pts"][:, ::-1] + 0.5 for *_, edge in graph.edges(data=True))
    lines = [shapely.LineString(xy * (to_map.a, to_map.e) + (to_map.c, to_map.f)) for xy in paths]
    geopandas.GeoDataFrame(geometry=lines, crs=crs).to_file(output, layer="roads")


def apls(truth, proposal):
    """CosmiQ's scorer with the same settings. Its reader needs 2019 libraries, so it is passed a graph."""
    from unittest.mock import MagicMock

    import geopandas
    import networkx

    from roadextract.io.vectors import read_geometries
    from roadextract.metrics.linegraph import LineGraph

    sys.modules.update(osgeo=MagicMock(), fiona=MagicMock())  # imported, but not used in scoring
    directory = INSTALL["apls"]()
    sys.path[:0] = [str(directory / "apls"), str(directory)]
    with contextlib.redirect_stdout(None):
        import apls as peer

    def graph(path, first_id):
        line_graph, peer_graph = (
            LineGraph.from_lines(read_geometries(path, crs, "lines")),
            networkx.MultiGraph(),
        )
        for line, u, v in zip(
            line_graph.lines,
            (line_graph.u + first_id).tolist(),
            (line_graph.v + first_id).tolist(),
            strict=True,
        ):
            for node, (x, y) in ((u, line.coords[0]), (v, line.coords[-1])):
                peer_graph.add_node(node, x=x, y=y)
            peer_graph.add_edge(u, v, geometry=line, length=line.length)
        return peer.add_travel_time(peer_graph)

    crs = geopandas.read_file(truth).estimate_utm_crs()
    settings = {"linestring_delta": 50, "is_curved_eps": -1, "max_snap_dist": 4, "allow_renaming": True}
    with contextlib.redirect_stdout(None):
        made = peer.make_graphs(graph(truth, 0), graph(proposal, 10**7), **settings)
        score = peer.compute_apls_metric(*made[6:], *made[4:6], min_path_length=0.001)[0]
    print(json.dumps({"apls": float(score)}))


if __name__ == "__main__":
    {peer.__name__: peer for peer in (geoai, engine, free_network, bare_mask, read, sknw, apls)}[sys.argv[1]](
        *sys.argv[2:]
    )
