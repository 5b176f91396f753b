"""`compare` finds unmapped roads, and mapped roads that were not detected."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import shapely

from roadextract import __version__
from roadextract.api.comparison import Comparison
from roadextract.api.network import RoadNetwork
from roadextract.changes.area import (
    compute_covered_area,
    compute_earlier_area,
    compute_map_signature,
    explain_empty_map,
)
from roadextract.changes.diff import CompareSettings, Side, diff_layers
from roadextract.changes.inputs import FileInput, Input, MemoryInput
from roadextract.changes.rasters import RunRasters
from roadextract.changes.review import (
    align_review,
    append_accepted,
    back_up_review,
    count_kept_decisions,
    has_lost_values,
    inherit_fields,
    read_review,
)
from roadextract.changes.tables import build_tables
from roadextract.errors import mark_public
from roadextract.io.layer import Layer
from roadextract.io.maps import node_ways
from roadextract.io.names import make_stored_name
from roadextract.io.osm import is_openstreetmap
from roadextract.io.output_names import COMPARISON_LAYERS, UNREVIEWED
from roadextract.io.vectors import VectorSource
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.vector import write_layers

log = logging.getLogger(__name__)


@mark_public
def compare(
    roads: RoadNetwork | VectorSource | str | Path,
    map: RoadNetwork | VectorSource | str | Path,
    output: str | Path | None = None,
    *,
    tolerance_m: float = 6.0,
    min_length_m: float | None = None,
    max_offset_m: float = 30.0,
    offset: Sequence[float] | None = None,
    mode: str = "auto",
    map_bridges: str | None = None,
    review: str | Path | None = None,
    overwrite: bool = False,
) -> Comparison:
    """Find the roads that are missing from a map, and the mapped roads that were not detected.

    Args:
        roads: What `predict` or `vectorize` returned or wrote.
        map: A line layer in any CRS, an OpenStreetMap extract or an earlier run. A `VectorSource` chooses
            one of a file's layers, or filters it.
        output: The file to save the layers to: .gpkg, .geojson, .fgb, .parquet or .shp.
        tolerance_m: How far apart two centrelines of one road may be, once they are aligned.
        min_length_m: The shortest difference to report. The default is twice the tolerance, and at least
            10, though a gap at a dead end of the map is then reported however short it is.
        max_offset_m: The maximum offset between map and imagery. With 0, nothing is aligned.
        offset: The map's displacement from the imagery in metres, east and north, instead of an estimate.
        mode: "map" reports every difference, and "dates" only clear changes between two runs. "auto" is
            "dates" for two runs of `predict` on local imagery whose pixels differ.
        map_bridges: An SQL filter that selects the map's bridges and tunnels, if its fields have
            unusual names.
        review: An earlier comparison whose decisions, field values and drawn roads are carried over.
        overwrite: Whether to replace an earlier comparison. Its review is carried over, and it is backed
            up if a decision no longer applies.

    Returns:
        The layers, in the CRS of the roads and shifted to where the map lies.
    """
    settings = CompareSettings(tolerance_m, min_length_m, max_offset_m, offset, mode)
    roads_input, map_input = _open_input(roads, "--roads"), _open_input(map, "--map", map_bridges)
    inputs = [*roads_input.files, *map_input.files, *([review] if review else [])]
    target = None if output is None else VectorOutput(Path(output), COMPARISON_LAYERS, editable=("status",))
    with ExitStack() as exit_stack:
        stage = (
            exit_stack.enter_context(target.stage_files(inputs=inputs, overwrite=overwrite))
            if target
            else None
        )
        extracted = roads_input.read_ways()
        if target:
            target.check_style_conflicts(inputs)
            target.check_crs(extracted.crs)
        projection, area = compute_covered_area(roads_input.read_coverage(), extracted, 2 * tolerance_m)
        ways = map_input.read_ways(projection.box)
        projected_ways = projection.project_layer(ways)
        earlier_area = compute_earlier_area(
            map_input.read_coverage() if map_input.is_full_run else None, projection, area
        )

        def build_side(side_input: Input, lines: Layer, coverage: shapely.Geometry | None) -> Side:
            rasters = RunRasters(
                side_input.path, side_input.record, projection, exit_stack, stage.scratch if stage else None
            )
            return Side(projection.project_layer(node_ways(lines)), coverage, rasters)

        source = map_input.source if isinstance(map_input, FileInput) else VectorSource(map_input.path)
        layers, shift = diff_layers(
            build_side(roads_input, extracted, area),
            build_side(map_input, ways, earlier_area),
            projected_ways,
            settings,
        )
        if not len(layers["mapped"][0]) and not len(layers["matched"][0]):
            log.warning(
                "%s, so every road is new.", explain_empty_map(projected_ways, area, is_openstreetmap(source))
            )
        metadata = {
            "version": __version__,
            "command": "compare",
            "roads": make_stored_name(extracted.path),
            "map": make_stored_name(ways.path),
            "tolerance_m": tolerance_m,
            "min_length_m": settings.shortest_m,
            "max_offset_m": max_offset_m,
            **shift.summarise_shifts(),
            # `update` uses the remaining keys to read the map with the same options.
            "map_layer": source.layer,
            "map_where": source.where,
            "map_crs": source.crs,
            "map_bridges": map_bridges,
            "map_signature": compute_map_signature(projected_ways, projection),
            **projection.record,
        }
        replaced = target.path if target and target.path.is_file() and target.path.stat().st_size else None
        reviewed = None
        if review_path := review or replaced:
            reviewed = align_review(Path(review_path), projection, layers["new"][0], shift.mean_m)
            layers["new"] = append_accepted(layers["new"], reviewed, projected_ways, area, tolerance_m)
            layers["new"] = inherit_fields(layers["new"], reviewed, Path(review_path))
        tables = build_tables(layers, projection, map_input, reviewed)
        if target and stage:
            write_layers(target, stage, tables, projection.box.crs, metadata)
            kept_count = 0 if review else count_kept_decisions(layers["new"][0], reviewed)
            if replaced and (
                kept_count < np.sum(read_review(replaced).columns["status"] != UNREVIEWED)
                or has_lost_values(replaced, layers["new"][1])
            ):
                back_up_review([*target.files, *target.sidecars], replaced)
    return Comparison(tables, projection.box.crs, metadata, target.files if target else ())


def _open_input(
    source: RoadNetwork | VectorSource | str | Path, option: str, bridges: str | None = None
) -> Input:
    if isinstance(source, RoadNetwork):
        return MemoryInput(source.tables, source.graph.crs, source.metadata, source.files)
    return FileInput(VectorSource.from_argument(source, option), bridges)
