"""Synthetic networks, as runs and as maps, whose differences are known."""

import sqlite3
from contextlib import closing

import geopandas
import numpy as np
import pyproj
import shapely

from examples.draw_town import CORNER, CRS

MAIN = [(0, 200), (400, 200)]


def georeference_lines(lines):
    """Lines given in metres east and north of the corner."""
    return geopandas.GeoSeries([shapely.LineString(np.add(line, CORNER)) for line in lines], crs=CRS)


def save_run(path, lines, box=(0, 0, 400, 400), crs=CRS, **columns):
    geopandas.GeoDataFrame(columns, geometry=georeference_lines(lines)).to_crs(crs).to_file(
        path, layer="roads"
    )
    coverage = geopandas.GeoSeries([shapely.box(*np.add(box, CORNER * 2))], crs=CRS)
    coverage.to_crs(crs).to_file(path, layer="coverage")
    return path


def make_winding_grid(rng, side=8):
    nodes = np.stack(np.mgrid[:side, :side], -1) * 100 + 50 + rng.uniform(-20, 20, (side, side, 2))
    t = np.linspace(0, 1, 9)[:, None]
    pairs = [(nodes[:-1], nodes[1:]), (nodes[:, :-1], nodes[:, 1:])]
    start, end = (np.concatenate([pair[i].reshape(-1, 1, 2) for pair in pairs]) for i in (0, 1))
    return start * (1 - t) + end * t + 4 * t * (1 - t) * rng.normal(0, 7, (len(start), 1, 2))


def save_map(path, lines, crs=CRS, **columns):
    geopandas.GeoDataFrame(columns, geometry=georeference_lines(lines)).to_crs(crs).to_file(path)
    return path


def save_extract(path, ways):
    """Write OpenStreetMap XML for pairs of a line and its tags. Way n has the id 10 n."""
    to_degrees, nodes, text = pyproj.Transformer.from_crs(CRS, 4326, always_xy=True).transform, {}, ""
    for number, (line, tags) in enumerate(ways, 1):
        coordinates = [to_degrees(*np.add(point, CORNER)) for point in line]
        text += f'<way id="{number}0" version="3">'
        text += "".join(f'<nd ref="{nodes.setdefault(lon_lat, len(nodes) + 1)}"/>' for lon_lat in coordinates)
        text += "".join(f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()) + "</way>"
    head = "".join(f'<node id="{n}" version="2" lon="{x:.7f}" lat="{y:.7f}"/>' for (x, y), n in nodes.items())
    path.write_text(f'<?xml version="1.0"?><osm version="0.6">{head}{text}</osm>')
    return path


def set_status(diff, status_of_rank):
    """Edit the layer `new` as a reviewer would."""
    if diff.suffix == ".gpkg":
        with closing(sqlite3.connect(diff)) as database, database:
            for name in (
                "ST_IsEmpty",
                "ST_MinX",
                "ST_MaxX",
                "ST_MinY",
                "ST_MaxY",
            ):  # The index's triggers name these.
                database.create_function(name, 1, bool)
            database.executemany("UPDATE new SET status = ?2 WHERE rank = ?1", status_of_rank.items())
    else:
        new = geopandas.read_file(diff)
        new.assign(status=new["rank"].map(status_of_rank).fillna(new.status)).to_file(diff)
