"""The names of the layers and files that the commands write."""

from pathlib import Path

NETWORK_LAYERS = ("roads", "nodes", "coverage")
COMPARISON_LAYERS = ("new", "missing", "matched", "inferred", "unsure", "mapped")
UNREVIEWED, ACCEPT, REJECT = STATUSES = ("unreviewed", "accept", "reject")
UNCHANGED, CUT, ADDED = CHANGES = ("unchanged", "cut", "added")

VECTOR_DRIVERS = {
    ".gpkg": "GPKG",
    ".geojson": "GeoJSON",
    ".fgb": "FlatGeobuf",
    ".parquet": "Parquet",
    ".shp": "ESRI Shapefile",
    ".osm": "OSM",
}
SHAPEFILE_PARTS = (".shx", ".dbf", ".prj", ".cpg")
OUTPUT_SUFFIXES = {
    "mask": ".mask.tif",
    "probability": ".probability.tif",
    "preview": ".preview.png",
    "errors": ".errors.png",
    "overlay": ".overlay.png",
}


def get_raster_path(output: Path, kind: str) -> Path:
    """Return the path of the raster `kind` of `output`: `roads.mask.tif` for `roads.gpkg`."""
    return output.with_suffix(OUTPUT_SUFFIXES[kind])


def get_layer_path(output: Path, layer: str) -> Path:
    """Return the path of an additional layer in a single-layer format: `roads.nodes.shp` for `roads.shp`."""
    return output.with_suffix(f".{layer}{output.suffix}")


def get_record_path(shapefile: Path) -> Path:
    """Return the path of a Shapefile's run metadata, which the format itself cannot store."""
    return shapefile.with_suffix(".shp.json")
