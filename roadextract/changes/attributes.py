"""The field values of the rows that an update writes."""

import logging
import re
import uuid
from contextlib import suppress
from itertools import count
from typing import Any

import numpy as np
import pyarrow
import shapely
from pyarrow import compute, types

from roadextract.changes.projection import LocalProjection
from roadextract.changes.updated import Update
from roadextract.geo.grid import get_transformer, is_on_earth
from roadextract.geo.ragged import Floats
from roadextract.io.features import Features, make_unique_name
from roadextract.io.field_rules import FieldRules, get_field_property
from roadextract.io.highways import CLASS_FIELDS, classify_ways
from roadextract.io.layer import Geometries, Layer
from roadextract.io.ogr import from_wkb
from roadextract.io.output_names import ADDED, CUT
from roadextract.outputs.editing.edits import Edits, RowEdit

log = logging.getLogger(__name__)

# These fields of the layer `new` describe the review. All others describe the road.
_REVIEW_FIELDS = {"fid", "rank", "status", "kind", "joins", "score", "confidence", "bridged_m", "length_m"}
_REVIEW_FIELDS |= {"street_id"}
_ID_NAME = re.compile(r"(?i)(id|(link|seg|segment)_?(no|nr))$")
_ID_VALUE = re.compile(r"(?i)(?=.*\d)[a-z\d]{20,}")  # A national mapping agency's key, such as IGN's.
_TOPOLOGY_NAME = re.compile(
    r"(?i)u|v|key|source|target|connector.*|n?ref_in_id"
    r"|(from|to|start|end|f|t|a|b)_?(node|junction|jnct|vertex).*|(from|to)(_?id)?"
)
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def select_road_fields(candidates: Features, fids: Any) -> pyarrow.Table:
    """Return the non-empty fields that describe the candidates `fids`, including the reviewer's own."""
    table = candidates.take_rows(candidates.find_rows(fids)).fields
    names = [name for name in table.column_names if name.lower() not in _REVIEW_FIELDS]
    return table.select([name for name in names if not all(map(_is_null, table[name].to_pylist()))])


def compute_edits(
    features: Features,
    rules: FieldRules,
    update: Update,
    road_fields: pyarrow.Table,
    ways: Layer,
    projection: LocalProjection,
) -> Edits:
    """Return the split and added rows. `road_fields` has a row for each added row."""
    rows: list[RowEdit] = []
    for row, wkb in update.parts:
        rows.append(RowEdit(row, not rows or rows[-1].source_row != row, wkb, {}))
    parts, added = rows.copy(), [RowEdit(-1, False, wkb, {}) for wkb in update.added]
    rows += added
    reserved = [*features.fields.column_names, features.info["fid_column"], features.info["geometry_name"]]
    new_fields = _set_road_values(added, road_fields, features.fields, rules, reserved)

    def measure_lengths(wkb: Geometries) -> Floats:
        """Return the lengths in metres, in the units of the map's CRS and in degrees, as three rows."""
        in_degrees = geometries = from_wkb(wkb)
        if ways.crs and is_on_earth(ways.crs):
            to_degrees = get_transformer(ways.crs.srs, "EPSG:4326").transform
            in_degrees = shapely.transform(geometries, to_degrees, interleaved=False)
        in_metres = shapely.transform(geometries, lambda xy: projection.to_metres(xy, ways.crs))
        return shapely.length([in_metres, geometries, in_degrees])

    map_rows = features.find_rows(np.unique(ways.columns["fid"]))
    map_lengths = measure_lengths(features.straight_wkb[map_rows])
    lengths = measure_lengths(np.array([edit.wkb for edit in rows], object))
    source_rows = np.array([edit.source_row for edit in parts], int)
    for field, column in zip(features.fields.schema, features.fields.columns, strict=True):
        policy = rules.split_policies.get(field.name)
        if field.name in rules.unique_fields or _is_identifier(field.name, column):
            _set_identifiers(rows, field, column)
        elif policy in ("DefaultValue", "UnsetField"):
            for edit in parts:
                edit.values.update({} if edit.replaces else {field.name: None})
        elif policy != "Duplicate" and (numbers := _to_floats(column)) is not None:
            decimals = _count_decimals(numbers)
            measure, scale = _fit_length_scale(field.name, numbers[map_rows], 10.0**-decimals, map_lengths)
            if scale or policy == "GeometryRatio":
                part_lengths, added_lengths = np.split(lengths[measure], [len(parts)])
                fractions = part_lengths / np.bincount(source_rows, part_lengths)[source_rows]
                values = np.append(numbers[source_rows] * fractions, added_lengths * (scale or np.nan))
                values = values if types.is_floating(field.type) else values.round(decimals)
                converted = pyarrow.array(values, from_pandas=True).cast(field.type, safe=False)
                for edit, value in zip(rows, converted.to_pylist(), strict=True):
                    edit.values.setdefault(field.name, value)

    topology_fields = list(filter(_TOPOLOGY_NAME.fullmatch, features.fields.column_names))
    if {name.lower() for name in topology_fields} - {"source", "key"}:  # Alone, these have other meanings.
        log.warning(
            "The topology fields %s are not valid on `cut` and `added` rows. Rebuild them before routing.",
            ", ".join(topology_fields),
        )
    change_field = make_unique_name("change", [*reserved, *new_fields])
    for edit in rows:
        edit.values[change_field] = CUT if edit.source_row >= 0 else ADDED
    return Edits(rows, new_fields | {change_field: pyarrow.string()}, change_field)


def _set_road_values(
    added: list[RowEdit], values: pyarrow.Table, fields: pyarrow.Table, rules: FieldRules, reserved: list[str]
) -> dict[str, Any]:
    """Store each of `values` in the map's field of that name if it is valid there, or else in a new field.

    Returns:
        The type of each new field.
    """
    new_fields: dict[str, Any] = {}
    names = {name.lower(): name for name in reversed(fields.column_names)}
    names["highway"] = names.get("highway") or _find_class_field(fields)
    for name, column in values.to_pydict().items():
        target = name if name in fields.column_names else names.get(name.lower())
        new_name = make_unique_name(target or name, [*reserved, *new_fields])
        for edit, value in zip(added, column, strict=True):
            if _is_null(value):
                continue
            if target and (converted := _convert_value(value, fields.field(target), rules)) is not None:
                edit.values[target] = converted
            else:
                edit.values[new_name] = value
                new_fields[new_name] = pyarrow.array([value]).type
        if target and new_name in new_fields:
            log.warning("Values that are not valid in the map's field %s are in %s.", target, new_name)
    return new_fields


def _convert_value(value: Any, field: pyarrow.Field, rules: FieldRules) -> Any:
    """Cast `value` to the type of `field`. Return None if the type, width or domain does not allow it."""
    domain = rules.domains.get(field.name, [])
    codes = {each.value for each in domain if each.constraint_type == "enum"}
    ranges = [each for each in domain if each.constraint_type == "range"]
    if types.is_boolean(field.type):
        value = {"yes": True, "no": False}.get(str(value).lower(), value)
    with suppress(pyarrow.ArrowException):
        value = pyarrow.array([value]).cast(field.type)[0].as_py()
        is_too_long = isinstance(value, str) and 0 < int(get_field_property(field, "width") or 0) < len(value)
        is_out_of_range = any(value < each.min or value > each.max for each in ranges)
        if not (is_too_long or is_out_of_range or (codes and str(value) not in codes)):
            return value
    return None


def _find_class_field(fields: pyarrow.Table) -> str | None:
    """Return the field in which a map without `highway` stores OpenStreetMap's road classes."""
    for name in (name for each in CLASS_FIELDS for name in fields.column_names if name.lower() == each):
        values = np.array(list(set(map(str, fields[name].drop_null().to_pylist()))), object)
        if classify_ways({name.lower(): values}, len(values), None)[0] is not None:
            return name
    return None


def _is_identifier(name: str, column: pyarrow.ChunkedArray) -> bool:
    """Whether a field has the name or the values of an id, and no duplicates. A foreign key has some."""
    values = column.drop_null()
    if not len(values) or types.is_nested(column.type) or types.is_boolean(column.type):
        return False
    example = str(values[0]).strip("{}")
    is_candidate = _ID_NAME.search(name) or _UUID.fullmatch(example) or _ID_VALUE.fullmatch(example)
    return bool(is_candidate) and len(compute.unique(values)) == len(values)


def _set_identifiers(rows: list[RowEdit], field: pyarrow.Field, column: pyarrow.ChunkedArray) -> None:
    """Give each appended row a new UUID, a serial number if the field is NOT NULL, and otherwise null."""
    values = column.drop_null().to_pylist()
    used, example = set(values), values[0] if values else 0 if types.is_integer(field.type) else ""
    serials = count(int(max(used, default=0)) + 1) if isinstance(example, int | float) else map(str, count(1))
    for index, edit in enumerate(edit for edit in rows if not edit.replaces):
        value = edit.values.get(field.name)
        if value is None or value in used:
            if isinstance(example, str) and _UUID.fullmatch(example.strip("{}")):
                new_uuid = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{field.name}{index}{edit.wkb.hex()}"))
                value = _UUID.sub(new_uuid.upper() if example.isupper() else new_uuid, example)
            else:
                value = None if field.nullable else next(each for each in serials if each not in used)
        edit.values[field.name] = value
        used.add(value)


def _fit_length_scale(name: str, values: Floats, step: float, lengths: Floats) -> tuple[int, float | None]:
    """Return the row of `lengths` that a field's `values` are proportional to, and the factor, or (0, None).

    At least 80 % must agree within 2 % plus half their rounding `step`: lengths from before clipping do not.
    Nearly constant values could agree by chance, so their field must also be named as a length.
    """
    is_known = np.isfinite(values) & (values > 0) & (lengths > 0).all(axis=0)
    if not is_known.any():
        return 0, None
    values, lengths = values[is_known], lengths[:, is_known]
    scales = np.quantile(values / lengths, 0.5, axis=1, method="lower")
    errors = np.abs(values - scales[:, None] * lengths)
    measure = int(np.median(errors, axis=1).argmin())
    agreeing = values[errors[measure] <= 0.02 * values + step / 2]
    is_evidence = agreeing.max() > 1.2 * agreeing.min() + 5 * step or re.search("(?<![a-z])len", name.lower())
    is_length = is_evidence and len(agreeing) >= 0.8 * len(values)
    return (measure, float(scales[measure])) if is_length else (0, None)


def _count_decimals(values: Floats) -> int:
    """Return the number of decimals to which `values` are rounded, at most 9."""
    return next((n for n in range(9) if np.allclose(values, values.round(n), 1e-7, 0, equal_nan=True)), 9)


def _to_floats(column: pyarrow.ChunkedArray) -> Floats | None:
    """Return the values of a column of numbers or numeric text, and None for any other."""
    with suppress(pyarrow.ArrowException):
        return column.cast(pyarrow.float64(), safe=False).to_numpy()
    return None


def _is_null(value: Any) -> bool:
    return value is None or value != value
