"""Classifies lines as roads, paths or neither, by the attributes of OpenStreetMap, Overture and TIGER."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Paths can match an extracted line, but are never reported as undetected.
_PATHS = {"footway", "path", "steps", "cycleway", "bridleway", "sidewalk", "crosswalk", "via_ferrata"}
_PATHS |= {"corridor", "elevator", "platform", "disused"}
_UNBUILT = {"proposed", "planned", "construction", "abandoned", "razed", "demolished", "dismantled"}
_UNBUILT |= {"destroyed", "removed", "no"}
_ROADS = {"motorway", "trunk", "primary", "secondary", "tertiary", "residential", "unclassified", "service"}
_KINDS = dict.fromkeys(_PATHS, "path") | dict.fromkeys(_UNBUILT, "none")
_TIGER_PATHS = ("S1710", "S1720", "S1820", "S1830")

_TRUE_FLAGS = {"yes", "y", "true", "t", "1", "1.0", "ja", "oui", "si", "sí", "sim", "ano", "tak", "bridge"}
# OpenStreetMap's other values of the keys `bridge` and `tunnel`.
_TRUE_FLAGS |= {"viaduct", "aqueduct", "boardwalk", "cantilever", "covered", "movable", "trestle", "tunnel"}
_TRUE_FLAGS |= {"low_water_crossing", "building_passage", "avalanche_protector", "culvert", "flooded"}

# Geofabrik calls the class `fclass`, Overture `class`, and older extracts `type`.
_CLASS_KEYS = ("highway", "fclass", "class", "type")
_NON_HIGHWAY_KEYS = ("waterway", "railway", "aerialway", "barrier", "man_made", "power")
TAG_FIELDS = ("tags", "all_tags", "other_tags")
"""Fields that hold several OpenStreetMap tags in one value."""
CLASS_FIELDS = (*_CLASS_KEYS, *_NON_HIGHWAY_KEYS, *TAG_FIELDS, "subtype", "road_flags", "mtfcc")
"""The fields that `classify_ways` reads."""

_SQL_TEXT = r"'(?:[^']|'')*'"
# The first alternative skips text literals, so that their content is not parsed as a comparison.
_SELECTION = re.compile(
    rf"""{_SQL_TEXT}|(\w+)["\s)]*(?:(?:=|\bi?like|\bin\s*\()\s*((?:{_SQL_TEXT}[\s,]*)+)|\bis\s+not\s+null)"""
)


def classify_ways(
    columns: Mapping[str, NDArray[Any]], row_count: int, where: str | None
) -> tuple[NDArray[np.object_] | None, NDArray[np.str_]]:
    """Return each line's class, if the map has classes, and its kind: "road", "path" or "none".

    A line is a road regardless of its class if the filter `where` selects that class explicitly.
    """
    texts = {
        name: _to_texts(v) for name, v in columns.items() if name in CLASS_FIELDS and v.dtype.kind in "OU"
    }
    selections = [match for match in _SELECTION.findall((where or "").lower()) if match[0] in texts]
    selected = {value for _, literals in selections for value in re.findall(r"'(\w+)'", literals)}
    kind_by_class = {value: kind for value, kind in _KINDS.items() if value not in selected}
    highway = np.full(row_count, "", object)
    for name in (name for name in _CLASS_KEYS if name in texts):
        values, inverse = np.unique(texts[name], return_inverse=True)
        classes = [_select_main_class(value, kind_by_class) for value in values]
        # `class` and `type` are generic names, so they count only if they use OpenStreetMap's values.
        if name in ("highway", "fclass") or {each.lower() for each in classes} & (_ROADS | _KINDS.keys()):
            highway = np.where(highway == "", np.array(classes, object)[inverse], highway)
    kind = np.array([kind_by_class.get(each.lower(), "road") for each in highway], "U4")
    if "highway" in texts:
        is_selected = np.zeros(row_count, bool)
        for name in texts.keys() & {*_NON_HIGHWAY_KEYS, *TAG_FIELDS}:
            for index in np.flatnonzero((highway == "") & (texts[name] != "")):
                if name in _NON_HIGHWAY_KEYS or parse_tags(columns[name][index]):
                    kind[index] = "none"
                is_selected[index] |= name in _NON_HIGHWAY_KEYS and name in dict(selections)
        kind[is_selected] = "road"
    if "subtype" in texts:
        kind[np.isin(texts["subtype"], list({"rail", "water"} - selected))] = "none"
    if "road_flags" in texts:
        # A flag that applies to only a part of the segment is followed by that part's numeric range.
        match_flag = re.compile(r"\D*is_(under_construction|abandoned)\D*").fullmatch
        kind[np.array([bool(match_flag(flags)) for flags in texts["road_flags"]], bool)] = "none"
    for row, code in enumerate(texts.get("mtfcc", ())):  # TIGER's codes for roads and paths start with S.
        if code and code.lower() not in selected and (code in _TIGER_PATHS or code[0] != "S"):
            kind[row] = "path" if code in _TIGER_PATHS else "none"
    return np.where(highway == "", np.array(None), highway) if highway.any() else None, kind


def is_true_flag(text: str) -> bool:
    """Return whether the lower-case value of a field such as `bridge` is true. OSMnx stores lists of them."""
    return not _TRUE_FLAGS.isdisjoint(word.strip("[]\"' ") for word in re.split("[,;]", text))


def parse_tags(value: Any) -> dict[str, Any]:
    """Return the tags in a JSON object, an hstore or a Parquet map. Any other value has none."""
    with suppress(ValueError, TypeError):
        if isinstance(value, str):
            value = json.loads(value) if value[:1] == "{" else re.findall(r'"([^"]*)" ?=> ?"([^"]*)"', value)
        return {key: tag for key, tag in dict(value).items() if tag is not None}
    return {}


def _to_texts(values: NDArray[Any]) -> NDArray[np.object_]:
    """Convert each value to text. A null becomes an empty string."""
    return np.array(["" if v is None or isinstance(v, float) else str(v) for v in values.tolist()], object)


def _select_main_class(text: str, kind_by_class: Mapping[str, str]) -> str:
    """Select one class from OSMnx's list for merged ways, preferring a road to a path to neither."""
    if not re.search(r"""^[\[("]|;""", text):
        return text.strip()
    order, words = ("road", "path", "none"), re.findall(r"[a-z]\w*", text.lower())
    return min(words, key=lambda word: (order.index(kind_by_class.get(word, "road")), word), default="")
