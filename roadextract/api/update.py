"""`update` writes a copy of a map with the accepted roads joined in."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import shapely

from roadextract import __version__
from roadextract.api.comparison import Comparison
from roadextract.changes.area import check_same_map
from roadextract.changes.attributes import select_road_fields
from roadextract.changes.inputs import FileInput
from roadextract.changes.projection import LocalProjection
from roadextract.changes.review import get_candidate_source, read_comparison_record, select_accepted
from roadextract.changes.updated import compute_update
from roadextract.changes.writing import MapUpdate, copy_metadata_sidecars
from roadextract.errors import mark_public
from roadextract.io.features import read_features
from roadextract.io.names import make_stored_name
from roadextract.io.output_names import CHANGES, COMPARISON_LAYERS
from roadextract.io.vectors import VectorSource
from roadextract.outputs.formats import VectorOutput

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class UpdatedMap:
    """What `update` wrote. `unchanged`, `cut` and `added` count its rows."""

    unchanged: int
    cut: int
    added: int
    added_km: float
    unconnected: int
    """The number of added rows that are not connected to the map."""
    files: tuple[Path, ...]
    metadata: dict[str, Any]

    def __str__(self) -> str:
        return f"{self.added_km:.2f} km added; {self.added} rows added, {self.cut} cut, {self.unchanged} kept"

    def summary(self) -> dict[str, Any]:
        """Return the counts and the added length."""
        return {name: getattr(self, name) for name in (*CHANGES, "added_km", "unconnected")}


@mark_public
def update(
    map: VectorSource | str | Path,
    diff: Comparison | str | Path,
    output: str | Path,
    *,
    accept: str | None = None,
    overwrite: bool = False,
) -> UpdatedMap:
    """Write a copy of a map with the accepted roads of a comparison joined in, so that it routes.

    Args:
        map: The map that was compared. Its layer and filter are remembered, and it is never changed.
        diff: The file that `compare` wrote, in whose layer `new` a reviewer has set `status` to `accept`.
            A `Comparison` is read from its file, or from its frame `new` if it was not saved.
        output: The copy: .gpkg, .geojson, .fgb, .parquet, .shp or .osm.
        accept: An SQL filter, such as `"rank <= 20"`. Its rows are also added, unless they were rejected.
        overwrite: Whether to replace the output of an earlier update.

    Returns:
        How many rows of each kind were written.
    """
    with TemporaryDirectory() as directory:
        if isinstance(diff, Comparison) and not diff.files:  # GDAL applies the filter, so it needs a file.
            diff.new.to_file(path := Path(directory, "comparison.gpkg"), layer="new")
            record = diff.metadata
        else:
            path = diff.files[-1] if isinstance(diff, Comparison) else Path(diff)
            record = read_comparison_record(path)
        added = select_accepted(path, accept)
        candidates = read_features(get_candidate_source(path), raw=True)
    map_source = VectorSource.from_argument(map)
    source = replace(
        map_source,
        layer=map_source.layer
        or (record["map_layer"] if make_stored_name(map_source.path) == record["map"] else None),
        where=map_source.where or record["map_where"],
        crs=map_source.crs or record["map_crs"],
        option="--map",
    )
    projection = LocalProjection.from_record(added.path, record)
    ways = FileInput(source, record["map_bridges"]).read_ways(projection.box)
    check_same_map(projection.project_layer(ways), projection, record["map_signature"], record["map"])

    features = read_features(source, raw=True)
    added = projection.project_layer(added)
    result = compute_update(features, ways, added, projection)
    road_fields = select_road_fields(candidates, added.columns["fid"][result.road_indexes])
    names = {
        "map": make_stored_name(source.path),
        "layer": features.name,
        "diff": make_stored_name(added.path),
    }
    metadata = {"version": __version__, "command": "update", **names, "accept": accept}
    target = VectorOutput(Path(output), [features.name])
    inputs = [*VectorOutput(path, COMPARISON_LAYERS).files, *source.files]
    with target.stage_files(inputs=inputs, overwrite=overwrite) as stage:
        target.check_style_conflicts(inputs)
        target.check_crs(ways.crs)
        MapUpdate(source, features, ways, projection, result, road_fields).write_map(target, stage, metadata)
    copy_metadata_sidecars(Path(source.path), target.path)
    if result.unconnected:
        log.warning(
            "%d of the %d added roads are not connected to the map. Accept or draw the roads that link them.",
            result.unconnected,
            len(result.added),
        )
    unchanged = len(features.fid) - len({row for row, _ in result.parts})
    added_km = round(float(shapely.length(added.geometries).sum()) / 1000, 3)
    counts = unchanged, len(result.parts), len(result.added)
    return UpdatedMap(*counts, added_km, result.unconnected, target.files, metadata)
