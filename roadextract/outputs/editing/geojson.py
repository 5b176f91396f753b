"""Edits a GeoJSON document as JSON, so that ids, foreign members and the type of every value are kept."""

import json
from itertools import count
from pathlib import Path
from typing import Any

import shapely

from roadextract.errors import RoadExtractError
from roadextract.io.output_names import UNCHANGED
from roadextract.outputs.editing.edits import Edits


def edit_geojson(source: Path, path: Path, edits: Edits, members: dict[str, Any]) -> None:
    """Write `source` with `edits` applied, and with the top-level `members` set."""
    try:
        document = json.loads(source.read_text("utf-8-sig", "surrogateescape"), strict=False)
    except json.JSONDecodeError as error:
        raise RoadExtractError(f"{source.name} is not valid JSON: {error}. Correct it.") from error
    if "features" not in document:
        feature = document if "geometry" in document else {"type": "Feature", "geometry": document}
        document = {"type": "FeatureCollection", "features": [feature]}
    originals = document.pop("features")
    features = [_set_properties(feature, {edits.change_field: UNCHANGED}) for feature in originals]
    ids = {feature["id"] for feature in originals if feature.get("id") is not None}
    new_ids = count(int(max((each for each in ids if not isinstance(each, str)), default=0)) + 1)
    has_text_ids = any(isinstance(each, str) for each in ids)
    # GDAL presents text ids as a field `id`, which is then not a property.
    has_id_property = any("id" in feature["properties"] for feature in features)
    for edit in edits.rows:
        original = originals[edit.source_row] if edit.source_row >= 0 else {"type": "Feature"}
        values = {k: v for k, v in edit.values.items() if k != "id" or has_id_property or not ids}
        geometry = shapely.from_wkb(edit.wkb)
        feature = _set_properties(original, values) | {"geometry": shapely.geometry.mapping(geometry)}
        if "bbox" in feature:
            feature["bbox"] = geometry.bounds
        if bbox := document.get("bbox"):
            for axis, maximum_index in enumerate((len(bbox) // 2, len(bbox) // 2 + 1)):
                bbox[axis] = min(bbox[axis], geometry.bounds[axis])
                bbox[maximum_index] = max(bbox[maximum_index], geometry.bounds[axis + 2])
        if edit.replaces:
            features[edit.source_row] = feature
            continue
        if ids:
            feature["id"] = next(each for each in new_ids if str(each) not in ids)
            feature["id"] = str(feature["id"]) if has_text_ids else feature["id"]
        features.append(feature)
    # GDAL identifies the format from the start of the file, so the features come last.
    text = json.dumps(document | members | {"features": features}, ensure_ascii=False, default=str)
    path.write_text(text + "\n", "utf-8", "backslashreplace")


def _set_properties(feature: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    return feature | {"properties": (feature.get("properties") or {}) | values}
