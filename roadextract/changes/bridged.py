"""Locates the bridged gaps in a run's roads.

A road stores its `bridged_m` but not the positions of the gaps, so the source mask is sampled again.
"""

import logging

import numpy as np

from roadextract.changes.offset import Offset
from roadextract.changes.rasters import RunRasters
from roadextract.geo.lines import Lines, divide_into_steps, find_flagged_runs
from roadextract.geo.ragged import Floats

log = logging.getLogger(__name__)

_STEP_M = 1.0


def locate_bridged_gaps(lines: Lines, bridged_m: Floats, rasters: RunRasters, offset: Offset) -> Floats:
    """Return the start and stop chainage of each gap. A gap not located in the mask spans its entire road."""
    bridged = np.flatnonzero(bridged_m > 0)
    if not len(bridged):
        return np.empty((0, 2))
    if not rasters.mask:
        log.info(
            "The mask of %s was not found, so `inferred` holds entire roads, not only their gaps.",
            rasters.path,
        )
        return lines.ends_m[bridged]
    road, start_m, stop_m = divide_into_steps(lines.ends_m[bridged], _STEP_M)
    xy = offset.to_imagery(lines.interpolate_xy((start_m + stop_m) / 2))
    gaps_m = find_flagged_runs(rasters.mask(xy) < rasters.threshold, road, start_m, stop_m)
    # Ignore intervals far shorter than `bridged_m`, where a line only deviates from the mask.
    line = lines.get_line_index(gaps_m[:, 0])
    is_gap = gaps_m[:, 1] - gaps_m[:, 0] >= np.minimum(bridged_m[line] / 2, 3 * _STEP_M)
    return np.concatenate([lines.ends_m[np.setdiff1d(bridged, line[is_gap])], gaps_m[is_gap]])
