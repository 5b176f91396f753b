"""Scoring two line layers, clipped to a common region and projected to one metric CRS."""

import logging

import numpy as np
import shapely

from roadextract.errors import RoadExtractError
from roadextract.evaluation.region import clip_to_region, reproject_to_match
from roadextract.io.vectors import Layer
from roadextract.labels.truth import MaskTruth, VectorTruth
from roadextract.metrics.apls import compute_apls
from roadextract.metrics.centreline import CentrelineCounts
from roadextract.metrics.linegraph import LineGraph
from roadextract.metrics.scores import Scores
from roadextract.metrics.topo import choose_walk_length_m, compute_topo

log = logging.getLogger(__name__)


def score_lines(
    truth: Layer, proposal: Layer, region: Layer | None, mask: MaskTruth | VectorTruth | None = None
) -> Scores:
    """Compute centreline scores, APLS and TOPO within `region`, from `compute_common_region`.

    With the truth's `mask`, centrelines are scored against its pixels. `region` must then be in its CRS.
    """
    if region is None:
        frame = truth if len(truth.geometries) else proposal
        proposal = reproject_to_match(proposal, frame)
        _check_map_extents(truth, proposal, frame)
    else:
        frame, truth, proposal = region, clip_to_region(region, truth), clip_to_region(region, proposal)
    planar_crs, unit_m = (
        (None, 1.0) if shapely.is_empty(frame.geometries).all() else frame.choose_planar_crs()
    )

    def convert_to_metres(layer: Layer) -> np.ndarray:
        return shapely.transform(layer.transform_geometries(planar_crs), lambda xy: xy * unit_m)

    true = LineGraph.from_lines(convert_to_metres(truth))
    proposed = LineGraph.from_lines(convert_to_metres(proposal))
    if mask and region:
        centreline = CentrelineCounts.from_mask(
            lambda box: mask.read_mask(box) == 1, proposal.geometries, mask.grid, region.geometries[0]
        )
    else:
        centreline = CentrelineCounts.from_lines(true.lines, proposed.lines)
    if not len(true.lines):
        return Scores(centreline=centreline, topo=compute_topo(true, proposed), paths=())
    topo_counts = compute_topo(
        true, proposed, walk_m=choose_walk_length_m(convert_to_metres(region) if region else true.lines)
    )
    return Scores(centreline=centreline, topo=topo_counts, paths=(compute_apls(true, proposed),))


def _check_map_extents(truth: Layer, proposal: Layer, frame: Layer) -> None:
    """Check the CRS and the overlap of two layers, neither of which has a coverage layer."""
    if len(frame.geometries) and frame.crs is None:
        if frame.may_be_degrees:
            raise RoadExtractError(
                f"{frame.path} has no CRS and may be in degrees. If so, give --crs EPSG:4326."
            )
        log.warning("%s has no CRS, so coordinates are read as metres. If not, give --crs.", frame.path)
    if not len(proposal.geometries):
        log.warning("%s holds no line.", proposal.path)
    elif len(truth.geometries):
        true_box, box = (shapely.box(*shapely.total_bounds(side.geometries)) for side in (truth, proposal))
        if (true_box & box).area < true_box.area / 2:
            log.warning(
                "%s spans under half of %s and has no coverage layer, so the roads beyond it count as "
                "missed. If that is wrong, clip the truth or check their CRSs.",
                proposal.path,
                truth.path,
            )
