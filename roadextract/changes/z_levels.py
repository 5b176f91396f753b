"""Classifies a map's lines as tunnel, at grade or bridge, from common attribute fields."""

import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roadextract.geo.ragged import Ints
from roadextract.io.highways import TAG_FIELDS, is_true_flag, parse_tags

TUNNEL, AT_GRADE, BRIDGE = -1, 0, 1


def _parse_tags_z_level(text: str) -> int:
    """Return the z-level from a field that holds several OpenStreetMap tags."""
    tags = parse_tags(text)
    keys = (key for key in ("bridge", "tunnel", "layer") if key in tags)
    return next(filter(None, (_Z_LEVEL_BY_FIELD[key](str(tags[key]).lower()) for key in keys)), AT_GRADE)


_Z_LEVEL_BY_FIELD: dict[str, Callable[[str], int]] = {
    "bridge": lambda text: BRIDGE * is_true_flag(text),
    "tunnel": lambda text: TUNNEL * is_true_flag(text),
    "layer": lambda text: int(np.sign(float(text))) if re.fullmatch(r"-?[0-5](\.0)?", text) else AT_GRADE,
    **dict.fromkeys(TAG_FIELDS, _parse_tags_z_level),
    "road_flags": lambda text: BRIDGE * ("is_bridge" in text) or TUNNEL * ("is_tunnel" in text),  # Overture
    "bridge_typ": lambda text: BRIDGE * (text in ("1", "1.0")),  # SpaceNet
}
Z_LEVEL_FIELDS = tuple(_Z_LEVEL_BY_FIELD)


def compute_z_levels(columns: Mapping[str, NDArray[Any]], row_count: int) -> Ints:
    """Return TUNNEL, AT_GRADE or BRIDGE for each line."""
    z_level = np.full(row_count, AT_GRADE)
    # `layer` is a common field name, so it is read as OpenStreetMap's tag only with another such tag.
    has_osm_tags = columns.keys() & {"highway", "bridge", "tunnel"}
    for name in (name for name in Z_LEVEL_FIELDS if name in columns and (has_osm_tags or name != "layer")):
        texts = [str(value).lower() for value in columns[name].tolist()]
        z_level_by_text = {text: _Z_LEVEL_BY_FIELD[name](text) for text in set(texts)}
        z_level = np.where(z_level, z_level, np.array([z_level_by_text[text] for text in texts], np.intp))
    return z_level
