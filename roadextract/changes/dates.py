"""Change detection between two dates, which separates added and removed roads from prediction noise."""

import logging
from collections.abc import Callable

import numpy as np

from roadextract.changes.appearance import STEP_M, Baseline, Windows, measure_appearance
from roadextract.changes.offset import Offset
from roadextract.changes.pieces import Pieces
from roadextract.changes.rasters import RunRasters
from roadextract.geo.lines import Lines, divide_into_steps, find_flagged_runs
from roadextract.geo.planar import rotate_left
from roadextract.geo.ragged import Flags, Floats, Ints

log = logging.getLogger(__name__)

LOW_CONFIDENCE = 0.1  # At or above this probability, a run does not exclude a road.
# Without imagery, the minimum confidence of a road whose absence counts as a change.
HIGH_CONFIDENCE = 0.8
MIN_COVERED_M = 12.0  # A shorter occlusion may be a vehicle.
_LATERAL_OFFSETS_M = (-3, 0, 3)
_MIN_BASELINE_M = 100


class ChangeDetector:
    """Lines are in the coordinates of the earlier run. `offset` maps the later imagery to them."""

    def __init__(self, earlier: RunRasters, later: RunRasters, offset: Offset, pieces: Pieces) -> None:
        """`pieces` are the earlier roads, flagged as matched where the later run also has them."""
        self._earlier, self._later, self._offset = earlier, later, offset
        self._baseline: Baseline | None = None
        self.cut_m = self.occluded_m = np.empty((0, 2))
        """Chainage intervals of road that are now under a smooth cover and a textured cover, respectively."""
        if later.record.get("command") != "predict":
            return
        if missing_paths := [run.path for run in (earlier, later) if not run.scene]:
            log.warning(
                "The imagery of %s was not found, so short obstructions of a road cannot be detected. "
                "Put it in the directory of that file, or run predict on it again.",
                missing_paths[0],
            )
            return
        interval_index, start_m, stop_m = divide_into_steps(pieces.lines.ends_m, STEP_M)
        windows = self._measure_windows(pieces.lines, (start_m + stop_m) / 2, interval_index)
        is_matched = windows.valid & pieces.matched[np.searchsorted(pieces.start_m, start_m, "right") - 1]
        if is_matched.sum() * STEP_M < _MIN_BASELINE_M:
            return
        self._baseline = Baseline(windows, is_matched)
        is_occluded = self._baseline.flag_occluded_steps(windows)
        covered_m = find_flagged_runs(is_occluded, interval_index, start_m, stop_m)
        covered_m = covered_m[np.ptp(covered_m, axis=1) >= MIN_COVERED_M]
        # The border of a cover is never smooth, so a third of its length is sufficient.
        cumulative_smooth = np.insert(np.cumsum(self._baseline.flag_smooth_steps(windows)), 0, 0)
        smooth_counts = cumulative_smooth[np.searchsorted(start_m, covered_m)]
        is_cut = np.ptp(smooth_counts, axis=1) * STEP_M > np.ptp(covered_m, axis=1) / 3
        self.cut_m, self.occluded_m = covered_m[is_cut], covered_m[~is_cut]

    def flag_added_roads(self, pieces: Pieces, selected: Flags, confidence: Floats) -> Flags:
        """Flag the `selected` pieces of the later run that are clearly absent on the earlier date."""
        return self._flag_clear_changes(pieces, selected, confidence, self._earlier, lambda xy: xy)

    def flag_removed_roads(self, pieces: Pieces, selected: Flags, confidence: Floats) -> Flags:
        """Flag the `selected` pieces of the earlier run that are clearly absent on the later date."""
        return self._flag_clear_changes(pieces, selected, confidence, self._later, self._offset.to_imagery)

    def _flag_clear_changes(
        self,
        pieces: Pieces,
        selected: Flags,
        confidence: Floats,
        other: RunRasters,
        to_other: Callable[[Floats], Floats],
    ) -> Flags:
        ends_m = np.column_stack([pieces.start_m, pieces.stop_m])[selected]
        interval_index, start_m, stop_m = divide_into_steps(ends_m, STEP_M)
        piece = np.flatnonzero(selected)[interval_index]
        chainage_m = (start_m + stop_m) / 2
        piece_count = len(selected)
        is_changed, is_covered = np.ones(len(chainage_m), bool), np.zeros(len(chainage_m), bool)
        if len(chainage_m) and other.probability:
            xy = to_other(pieces.lines.interpolate_xy(chainage_m))
            normal = rotate_left(pieces.lines.compute_heading(chainage_m, 5 * STEP_M))
            is_changed = (
                np.max(
                    [
                        other.probability(xy + lateral_offset_m * normal)
                        for lateral_offset_m in _LATERAL_OFFSETS_M
                    ],
                    axis=0,
                )
                < LOW_CONFIDENCE
            )
        if self._baseline:
            windows = self._measure_windows(pieces.lines, chainage_m, interval_index)
            is_smooth = self._baseline.flag_smooth_steps(windows)
            is_covered = self._baseline.flag_occluded_steps(windows) & is_smooth
            is_changed = (is_changed & self._baseline.flag_changed_steps(windows)) | is_covered
        else:
            is_changed &= ~(confidence[piece] < HIGH_CONFIDENCE)

        # A short piece has few samples, so its fraction is shrunk towards that of its connected component.
        group = pieces.label_components(selected)[pieces.nodes[1]]
        group_count = group.max(initial=0) + 1
        group_sizes = np.bincount(group[piece], minlength=group_count).clip(1)
        group_fraction = np.bincount(group[piece], is_changed, group_count) / group_sizes
        prior_weight = MIN_COVERED_M / STEP_M
        changed_counts = np.bincount(piece, is_changed, piece_count) + prior_weight * group_fraction[group]
        fraction = changed_counts / (np.bincount(piece, minlength=piece_count) + prior_weight)
        covered_m = np.bincount(piece, is_covered, piece_count) * STEP_M
        return selected & ((fraction > 0.5) | (covered_m >= MIN_COVERED_M / 2))

    def _measure_windows(self, lines: Lines, chainage_m: Floats, interval_index: Ints) -> Windows:
        assert self._earlier.scene and self._later.scene
        normal = rotate_left(lines.compute_heading(chainage_m, 5 * STEP_M))
        scenes = self._earlier.scene, self._later.scene
        return measure_appearance(
            scenes,
            self._offset.to_imagery,
            self._later.projection,
            lines.interpolate_xy(chainage_m),
            normal,
            interval_index,
        )
