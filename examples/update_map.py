"""Saves a copy of a map with its missing roads added, and flagged in the field `review`.

python examples/update_map.py demo/roads.gpkg demo/map.gpkg demo/unreviewed.gpkg [MAP_LAYER]
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import geopandas

import roadextract

if len(sys.argv) not in (4, 5):
    sys.exit(__doc__)
roads, map_file, output, *chosen = sys.argv[1:]
if Path(output).exists():
    sys.exit(f"{output} already exists. Give the copy a new name.")
layers = chosen or list(geopandas.list_layers(map_file).dropna().name)
if len(layers) != 1:
    sys.exit(f"Name the map's layer last: one of {', '.join(layers)}.")

old = roadextract.VectorSource(map_file, layers[0])
comparison = roadextract.compare(roads, old)
print(comparison)
with TemporaryDirectory() as scratch:
    # These kinds connect to the map, and are not driveways.
    print(roadextract.update(old, comparison, Path(scratch, "map.gpkg"), accept="kind IN ('link', 'branch')"))
    updated = geopandas.read_file(Path(scratch, "map.gpkg"), layer=layers[0])
updated.assign(review=updated["change"] == "added").to_file(output)
