"""Reads the review of a comparison, and transfers its statuses and field values to a later one."""

import logging
import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array

from roadextract.changes.attributes import select_road_fields
from roadextract.changes.candidates import Columns
from roadextract.changes.diff import Rows
from roadextract.changes.inputs import add_road_fields, select_matching_fids
from roadextract.changes.match import find_overlaps, measure_parallel_length_m
from roadextract.changes.projection import LocalProjection
from roadextract.errors import RoadExtractError
from roadextract.geo.lines import Lines
from roadextract.geo.ragged import Floats, find_group_argmin
from roadextract.io.features import convert_to_columns, read_features
from roadextract.io.layer import Geometries, Layer
from roadextract.io.output_names import ACCEPT, REJECT, STATUSES, UNREVIEWED, get_layer_path
from roadextract.io.vectors import VectorSource, read_layer, read_record

log = logging.getLogger(__name__)

MIN_MATCH_FRACTION = 0.8  # A candidate with a smaller matched fraction is reset to `unreviewed`.
_MATCH_TOLERANCES_M = (3.0, 0.5)
_PREDICTED_FIELDS = {"highway", "width_m"}


def get_candidate_source(diff: Path | str) -> VectorSource:
    return VectorSource(diff, "new" if str(diff).lower().endswith(".gpkg") else None)


def read_comparison_record(diff: Path) -> dict[str, Any]:
    """Return the metadata of `diff`. An editor may drop it from `new`, so `matched` is also checked."""
    if not diff.is_file():
        raise RoadExtractError(f"There is no file {diff}.")
    sources = [
        (diff, get_candidate_source(diff).layer),
        (diff, "matched"),
        (get_layer_path(diff, "matched"), None),
    ]
    record = next(filter(None, (read_record(*source) for source in sources)), {})
    if record.get("command") != "compare":
        raise RoadExtractError(
            f"{diff} is not an output of compare. Give the map first, and then that output."
        )
    if "map_signature" not in record:
        raise RoadExtractError(f"{diff} is from an older version. Run compare again, with another -o.")
    return record


def read_review(diff: Path | str) -> Layer:
    """Return the candidates' lines, each with its `fid` and a `status` from STATUSES."""
    layer = add_road_fields(
        read_layer(get_candidate_source(diff), "lines", fields=("fid", "status", "highway", "width_m"))
    )
    raw_statuses = layer.columns.get("status", np.full(len(layer.geometries), None))
    status = np.array(
        [(isinstance(each, str) and each.strip().lower()) or UNREVIEWED for each in raw_statuses], object
    )
    if unknown := set(status) - set(STATUSES):
        raise RoadExtractError(
            f"A candidate in {layer.path} has the status {min(unknown)!r}. "
            f"Change it to {ACCEPT}, {REJECT} or {UNREVIEWED}."
        )
    return replace(layer, columns=layer.columns | {"status": status})


def select_accepted(diff: Path | str, where: str | None) -> Layer:
    """Return the accepted lines, and the unreviewed lines that match the SQL filter `where`."""
    layer = read_review(diff)
    status, is_selected = layer.columns["status"], np.zeros(len(layer.geometries), bool)
    if where is not None:
        is_selected = np.isin(
            layer.columns["fid"], select_matching_fids(get_candidate_source(diff), where, "--accept")
        )
    is_selected = (status == ACCEPT) | (is_selected & (status != REJECT))
    if not is_selected.any():
        advice = (
            f"Set `status` to {ACCEPT} in its layer `new` and save the layer, "
            'or give --accept a filter such as "rank <= 20".'
        )
        raise RoadExtractError(
            f"No road is accepted in {layer.path}, so there is nothing to add. "
            + (advice if len(status) else "It holds no candidates.")
        )
    return layer.take_rows(is_selected)


def inherit_statuses(candidates: Geometries, reviewed: Layer | None) -> NDArray[np.object_]:
    """Return the status of the `reviewed` lines that each candidate matches. Coordinates are in metres."""
    status = np.full(len(candidates), UNREVIEWED, object)
    if reviewed is None:
        return status
    lines = Lines.from_geometries(candidates)
    # The second, smaller tolerance resolves a candidate that is parallel to lines of several statuses.
    for tolerance_m in _MATCH_TOLERANCES_M:
        for decision in (ACCEPT, REJECT, UNREVIEWED):
            old = Lines.from_geometries(reviewed.geometries[reviewed.columns["status"] == decision])
            status[
                measure_parallel_length_m(lines, old, tolerance_m) >= MIN_MATCH_FRACTION * lines.length_m
            ] = decision
    return status


def inherit_fields(new: Rows, review: Layer, diff: Path) -> Rows:
    """Copy the reviewer's fields in `diff` to each candidate from the line of `review` that it overlaps most.

    `highway` and `width_m` may be typed or predicted, so they are copied only to accepted candidates.
    """
    geometries, columns = new
    lines, old = Lines.from_geometries(geometries), Lines.from_geometries(review.geometries)
    rows = np.full(len(lines), -1)
    for tolerance_m in _MATCH_TOLERANCES_M:
        (start_m, stop_m, _), old_index = find_overlaps(lines, old, tolerance_m)
        indexes = lines.get_line_index(start_m), old_index
        overlaps = csr_array((stop_m - start_m, indexes), (len(lines), len(old))).tocoo()
        is_match = overlaps.data >= np.minimum(lines.length_m[overlaps.row], old.length_m[overlaps.col]) / 2
        best = np.flatnonzero(is_match)[find_group_argmin(overlaps.row[is_match], -overlaps.data[is_match])]
        rows[overlaps.row[best]] = overlaps.col[best]
    fields = select_road_fields(read_features(get_candidate_source(diff)), review.columns["fid"])
    inherited = convert_to_columns(fields.take(pyarrow.array(rows, mask=rows < 0)))
    is_accepted = (inherit_statuses(geometries, review) == ACCEPT) & (rows >= 0)
    for name in inherited.keys() & _PREDICTED_FIELDS:
        inherited[name] = np.where(is_accepted, review.columns[name][rows], columns[name])
    return geometries, columns | inherited


def has_lost_values(diff: Path, columns: Columns) -> bool:
    """Whether a field that the reviewer added to `diff` has a value that `columns` does not have as often."""
    features = read_features(get_candidate_source(diff))
    fields = convert_to_columns(select_road_fields(features, features.fid))
    for name in fields.keys() - _PREDICTED_FIELDS:
        lost = Counter(fields[name].tolist()) - Counter(columns[name].tolist() if name in columns else [])
        if any(value is not None and value == value for value in lost):
            return True
    return False


def align_review(diff: Path, projection: LocalProjection, candidates: Geometries, offset_m: Floats) -> Layer:
    """Return the lines of the comparison `diff` in metres, aligned with `candidates` (shifted by `offset_m`).

    Candidates are aligned with the map. They move if the offset of the same imagery changes, but not if
    new imagery has another offset, so the alignment with the greater matched length is used.
    """
    record = read_record(diff, get_candidate_source(diff).layer)
    review = projection.project_layer(read_review(diff).select_near(projection.box))
    shift_m = offset_m - [record.get("offset_east_m", 0), record.get("offset_north_m", 0)]
    alternatives = review.geometries, shapely.transform(review.geometries, lambda xy: xy + shift_m)
    matched_m = [
        measure_parallel_length_m(
            Lines.from_geometries(candidates), Lines.from_geometries(each), _MATCH_TOLERANCES_M[0]
        ).sum()
        for each in alternatives
    ]
    return replace(review, geometries=alternatives[np.argmax(matched_m)])


def append_accepted(
    new: Rows, review: Layer, ways: Layer, area: shapely.Geometry, tolerance_m: float
) -> Rows:
    """Append the accepted lines in `area` that neither the map nor `new` has, such as hand-drawn roads."""
    geometries, columns = new
    lines = Lines.from_geometries(review.geometries)
    known = Lines.from_geometries(np.append(geometries, ways.geometries))
    is_absent = measure_parallel_length_m(lines, known, tolerance_m) < lines.length_m / 2
    added = review.take_rows(
        is_absent & (review.columns["status"] == ACCEPT) & shapely.intersects(area, review.geometries)
    )
    if not (row_count := len(added.geometries)):
        return new
    extended = {}
    for name, values in columns.items():
        if values.dtype.kind == "i":
            extended[name] = np.ma.append(values, np.ma.masked_all(row_count, values.dtype))
        else:
            extended[name] = np.append(
                values, added.columns.get(name, np.full(row_count, None, values.dtype))
            )
    return np.append(geometries, added.geometries), extended


def back_up_review(files: Sequence[Path], diff: Path) -> None:
    """Copy the `files` of the comparison `diff` to the first unused name, such as `diff-backup1.gpkg`."""
    for number in count(1):
        stem = f"{diff.stem}-backup{number}"
        copies = {file: file.with_name(stem + file.name.removeprefix(diff.stem)) for file in files}
        if not any(copy.exists() for copy in copies.values()):
            break
    for file in filter(Path.exists, files):
        shutil.copyfile(file, copies[file])
    log.warning(
        "Some review decisions or values do not apply to the new candidates. All are kept in %s.",
        copies[diff],
    )


def count_kept_decisions(candidates: Geometries, review: Layer | None) -> int:
    """Return how many decisions of `review` the candidates inherit. Two that merge into one count once."""
    if review is None:
        return 0
    kept_count, inherited = 0, inherit_statuses(candidates, review)
    for status in (ACCEPT, REJECT):
        old, new = review.geometries[review.columns["status"] == status], candidates[inherited == status]
        kept_m = measure_parallel_length_m(
            Lines.from_geometries(old), Lines.from_geometries(new), _MATCH_TOLERANCES_M[0]
        )
        kept_count += min(len(new), int(np.sum(kept_m >= MIN_MATCH_FRACTION * shapely.length(old))))
    return kept_count
