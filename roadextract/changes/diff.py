"""The pipeline from two line layers to the layers of their comparison. All coordinates are in metres."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import shapely

from roadextract.changes.area import clip_layer
from roadextract.changes.bridged import locate_bridged_gaps
from roadextract.changes.candidates import Columns, find_candidates
from roadextract.changes.dates import ChangeDetector
from roadextract.changes.mapped import flag_visible_edges, measure_feature_detection, split_by_feature
from roadextract.changes.match import find_parallel_intervals
from roadextract.changes.network import MapNetwork
from roadextract.changes.offset import CELL_M, NO_OFFSET, Offset, estimate_offset
from roadextract.changes.pieces import Pieces, split_by_match
from roadextract.changes.ranking import rank_candidates
from roadextract.changes.rasters import RunRasters
from roadextract.changes.z_levels import TUNNEL
from roadextract.errors import RoadExtractError
from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Flags
from roadextract.io.layer import Geometries, Layer

log = logging.getLogger(__name__)

Rows = tuple[Geometries, Columns]

MAX_OFFSET_M = 100
_MODES = ("auto", "map", "dates")
_MIN_CHECKED_M = 1000  # Minimum length of both networks for the matched fraction to indicate an offset.


@dataclass(frozen=True)
class CompareSettings:
    tolerance_m: float
    min_length_m: float | None
    max_offset_m: float
    offset: Sequence[float] | None
    mode: str

    def __post_init__(self) -> None:
        if not 0 < self.tolerance_m <= 100:
            raise RoadExtractError(f"--tolerance must be above 0 and at most 100 m, not {self.tolerance_m}.")
        if not 0 <= self.shortest_m < np.inf:
            raise RoadExtractError(f"--min-length must be 0 or more metres, not {self.min_length_m}.")
        if not 0 <= self.max_offset_m <= MAX_OFFSET_M:
            raise RoadExtractError(f"--max-offset must be from 0 to 100 m, not {self.max_offset_m}.")
        if self.offset is not None and (len(self.offset) != 2 or not np.isfinite(self.offset).all()):
            raise RoadExtractError(f"--offset must be two numbers, metres east and north, not {self.offset}.")
        if self.mode not in _MODES:
            raise RoadExtractError(f"--mode must be one of {', '.join(_MODES)}, not {self.mode!r}.")

    @property
    def shortest_m(self) -> float:
        return max(10, 2 * self.tolerance_m) if self.min_length_m is None else self.min_length_m


@dataclass(frozen=True)
class Side:
    """One of the two networks."""

    edges: Layer
    coverage: shapely.Geometry | None
    """The coverage of a run, or None for a map, whose coverage is unbounded."""
    rasters: RunRasters


def diff_layers(
    roads: Side, map: Side, ways: Layer, settings: CompareSettings
) -> tuple[dict[str, Rows], Offset]:
    """Return the layers aligned with the map, and the offset that was applied to `roads`.

    `ways` are the map's original lines, including duplicates.
    """
    tolerance_m, shortest_m = settings.tolerance_m, settings.shortest_m
    mapped = MapNetwork(map.edges, tolerance_m)
    if settings.offset is None:
        measured = _measure_offset(roads, map, settings.max_offset_m)
        offset = NO_OFFSET if measured.is_negligible else measured
    else:
        offset = measured = Offset(np.zeros((1, 2)), np.array([settings.offset], float), np.ones(1))
    area = shapely.transform(shapely.segmentize(roads.coverage, CELL_M / 4), offset.to_map).buffer(0)
    area = area if map.coverage is None else area & map.coverage
    core = area.simplify(tolerance_m / 4).buffer(-tolerance_m)
    shapely.prepare([area, core])

    def select_differences(pieces: Pieces, differs: Flags) -> Flags:
        """Drop short components, and those at the border, whose match may lie outside the coverage."""
        group = pieces.label_components(differs)[pieces.nodes[1]]
        inner_groups = group[differs][shapely.intersects(core, pieces.build_geometries(differs))]
        group_m = np.bincount(group, pieces.length_m * differs)[group]
        return differs & np.isin(group, inner_groups) & (group_m >= shortest_m)

    aligned = replace(roads.edges, geometries=shapely.transform(roads.edges.geometries, offset.to_map))
    clipped_roads = clip_layer(aligned, area)
    clipped_map = MapNetwork(clip_layer(map.edges, area), tolerance_m)
    lines, road_columns = Lines.from_geometries(clipped_roads.geometries), clipped_roads.columns
    extracted_pieces = split_by_match(lines, mapped.lines, tolerance_m)
    map_pieces = split_by_match(clipped_map.lines, Lines.from_geometries(aligned.geometries), tolerance_m)
    if settings.offset is None and settings.max_offset_m:
        _check_alignment(
            roads,
            map,
            extracted_pieces,
            clipped_map.lines.length_m[flag_visible_edges(clipped_map)].sum(),
            settings.max_offset_m,
        )
    new = select_differences(extracted_pieces, ~extracted_pieces.matched)
    is_visible = flag_visible_edges(clipped_map)[map_pieces.line]
    missing = select_differences(map_pieces, ~map_pieces.matched & is_visible)
    gaps_m = locate_bridged_gaps(lines, road_columns["bridged_m"], roads.rasters, offset)

    unsure = {"earlier": np.empty(0, object), "later": np.empty(0, object)}
    cut_m = occluded_m = np.empty((0, 2))
    are_two_dates = settings.mode == "dates" or (
        settings.mode == "auto" and roads.rasters.has_other_imagery(map.rasters)
    )
    if are_two_dates:
        detector = ChangeDetector(map.rasters, roads.rasters, measured, map_pieces)
        confidence = road_columns["confidence"][extracted_pieces.line]
        is_added = detector.flag_added_roads(extracted_pieces, new, confidence)
        confidence = clipped_map.edges.columns["confidence"][clipped_map.get_edge_index(map_pieces.start_m)]
        is_removed = detector.flag_removed_roads(map_pieces, missing, confidence)
        map_pieces, parent_index = map_pieces.split_at(detector.cut_m.ravel())
        is_cut = map_pieces.flag_within(detector.cut_m)
        unsure = {
            "earlier": map_pieces.build_geometries((missing & ~is_removed)[parent_index] & ~is_cut),
            "later": extracted_pieces.build_geometries(new & ~is_added),
        }
        if settings.mode == "auto" and any(len(each) for each in unsure.values()):
            log.warning("The runs count as two dates, so some roads are `unsure`. For one, give --mode map.")
        new, missing = is_added, is_removed[parent_index] | is_cut
        cut_m, occluded_m = (
            np.column_stack(
                find_parallel_intervals(
                    lines, Lines.from_geometries(clipped_map.lines.cut_intervals(*each.T)), tolerance_m
                )[:2]
            )
            for each in (detector.cut_m, detector.occluded_m)
        )

    # Between two runs, a gap of a few metres is an artefact of vectorisation.
    min_gap_m = np.inf if are_two_dates else settings.min_length_m or 0
    candidates = find_candidates(
        extracted_pieces,
        new,
        road_columns,
        mapped,
        gaps_m=gaps_m,
        min_length_m=shortest_m,
        min_gap_m=min_gap_m,
    )
    parts, _ = extracted_pieces.split_at(np.concatenate([gaps_m, cut_m, occluded_m]).ravel())
    is_uncut = parts.matched & ~parts.flag_within(cut_m)
    is_inferred = parts.flag_within(gaps_m) | parts.flag_within(occluded_m)
    inferred, matched = is_uncut & is_inferred, is_uncut & ~is_inferred
    is_tunnel = clipped_map.z_level[map_pieces.line] == TUNNEL
    undetected = Lines.from_geometries(map_pieces.build_geometries(~map_pieces.matched | missing | is_tunnel))

    def build_road_rows(selected: Flags, *names: str) -> Rows:
        columns = {name: road_columns[name][parts.line[selected]] for name in names}
        return parts.build_geometries(selected), columns

    layers = {
        "new": rank_candidates(*candidates, mapped, core),
        "missing": split_by_feature(map_pieces, missing, clipped_map),
        "matched": build_road_rows(matched, "edge_id", "confidence"),
        "inferred": build_road_rows(inferred, "edge_id", "confidence", "bridged_m"),
        "unsure": (
            np.concatenate([*unsure.values()]),
            {"date": np.array([d for d in unsure for _ in unsure[d]], object)},
        ),
        "mapped": measure_feature_detection(
            clip_layer(ways, area),
            undetected,
            Lines.from_geometries(parts.build_geometries(inferred)),
            lines,
            road_columns["width_m"],
            tolerance_m,
        ),
    }
    return layers, offset


def _measure_offset(roads: Side, map: Side, max_offset_m: float) -> Offset:
    """Estimate the offset without footways, since a pavement parallel to a road would bias it."""
    streets = map.edges.take_rows(~map.edges.columns["is_path"])
    mapped_m = shapely.length(clip_layer(streets, roads.coverage).geometries).sum()
    lines = Lines.from_geometries(roads.edges.geometries)
    return estimate_offset(lines, Lines.from_geometries(streets.geometries), mapped_m, max_offset_m)


def _check_alignment(roads: Side, map: Side, pieces: Pieces, mapped_m: float, max_offset_m: float) -> None:
    """Reject a displaced map. Its roads would be reported as new, and `update` would duplicate them."""
    shorter_m = min(pieces.length_m.sum(), mapped_m)
    if shorter_m < _MIN_CHECKED_M or (fraction := pieces.length_m[pieces.matched].sum() / shorter_m) > 0.6:
        return
    message = f"Only {fraction:.0%} of the roads match {map.edges.path}"
    if (
        distance_m := _measure_offset(roads, map, MAX_OFFSET_M).summarise_shifts()["offset_m"]
    ) > max_offset_m:
        raise RoadExtractError(
            f"{message}, which lies {distance_m:.0f} m from the imagery. Check the CRS and datum of both, "
            f"or give --max-offset {min(distance_m + 10, MAX_OFFSET_M):.0f} to align them."
        )
    if fraction < 0.25:
        raise RoadExtractError(
            f"{message}, so it seems displaced. Check the CRS and datum of both. Give the displacement with "
            "--offset EAST,NORTH in metres, which is 0,0 if the map is in the right position."
        )
