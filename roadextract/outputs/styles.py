"""The colours and legends of each layer, which QGIS styles, plots and previews all share."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roadextract.graph.roads import MAIN, MINOR, STREET
from roadextract.io.output_names import ACCEPT, REJECT

MASK_COLOUR = "#ffd200"
CASING = "#1a1a1a"  # A dark casing keeps a line visible on imagery and on a blank canvas.


class Rule(NamedTuple):
    """A legend entry. `where` references only fixed field names, so no user text reaches a style."""

    label: str
    where: str
    colour: str
    size_mm: float
    dashed: bool = False
    to_scale: bool = False  # Draw a band `width_m` wide in map units, at least `size_mm`.


CONFIDENCES = {0.8: "#ffe93b", 0.6: "#ff9d2e", 0.0: "#f0453c"}
"""Road colours, keyed by the minimum confidence of each class."""


def get_confidence_colours(confidence: NDArray[np.float64]) -> NDArray[np.str_]:
    return np.select([~(confidence < minimum) for minimum in CONFIDENCES], list(CONFIDENCES.values()), "")


def _build_road_rules() -> list[Rule]:
    rules = []
    for bridged in (False, True):
        for maximum, (minimum, colour) in zip((None, *CONFIDENCES), CONFIDENCES.items(), strict=False):
            label = f"Confidence {minimum:g} to {maximum or 1:g}" + ", with a bridged gap" * bridged
            # A user-drawn road has null values, which count as full confidence.
            conditions = [f'coalesce("confidence", 1) >= {minimum}']
            conditions += [f'"confidence" < {maximum}'] if maximum else []
            conditions += [f'coalesce("bridged_m", 0) {">" if bridged else "<="} 0']
            rules.append(Rule(label, " AND ".join(conditions), colour, 0.6, bridged))
    return rules


# Each road's line, coloured by confidence, is drawn over a band that shows its class and width.
CLASS_RULES = [
    Rule(label, f"coalesce(\"highway\", '') {condition}", colour, size_mm, to_scale=True)
    for label, condition, colour, size_mm in (
        ("Main road", f"= '{MAIN}'", "#c8b03cff", 2.2),
        ("Street", f"= '{STREET}'", "#a0ffffff", 1.4),
        ("Minor way", f"= '{MINOR}'", "#a03cb4c8", 0),
        ("Other road", f"NOT IN ('{MAIN}', '{STREET}', '{MINOR}')", "#80a0a0a0", 0),
    )
]
_UNREVIEWED = f"coalesce(\"status\", '') NOT IN ('{ACCEPT}', '{REJECT}')"
RULES = {
    "roads": _build_road_rules(),
    "nodes": [
        Rule("Junction", "\"kind\" = 'junction'", "#ffffff", 1.6),
        Rule("Dead end", "\"kind\" = 'dead_end'", "#e0218a", 1.6),
        Rule("Leaves the imagery", "\"kind\" = 'boundary'", "#2d9cff", 1.6),
        Rule("Ring", "\"kind\" = 'ring'", "#3ddc84", 1.6),
    ],
    "coverage": [Rule("Looked at", "", "#2d9cff", 0.4, dashed=True)],
    "new": [
        Rule("To review", f"{_UNREVIEWED} AND coalesce(\"kind\", '') <> 'driveway'", "#22d3ff", 0.9),
        Rule("Likely driveway", f"{_UNREVIEWED} AND \"kind\" = 'driveway'", "#b5efff", 0.4),
        Rule("Accepted", f"\"status\" = '{ACCEPT}'", "#2bea5c", 0.9),
        Rule("Rejected", f"\"status\" = '{REJECT}'", "#a78bfa", 0.4, dashed=True),
    ],
    "missing": [Rule("Mapped, not detected", "", "#ff3b6b", 0.9)],
    "matched": [Rule("Mapped and detected", "", "#d5dbe1", 0.4)],
    "inferred": [Rule("Mapped, only inferred", "", "#ffb020", 0.9, dashed=True)],
    "unsure": [Rule("On one date, no clear change", "", "#d5dbe1", 0.4, dashed=True)],
    "mapped": [
        Rule("Detected", '"seen_share" >= 0.8', "#d5dbe1", 0.2),
        Rule("Partly detected", '"seen_share" < 0.8 AND "seen_share" >= 0.2', "#ffb020", 0.2),
        Rule("Not detected", '"seen_share" < 0.2', "#ff3b6b", 0.2),
    ],
}
