"""`evaluate`: the scores of a model on labelled imagery, or of one file against another."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from roadextract.errors import RoadExtractError, keyword_to_option, mark_public
from roadextract.evaluation.classes import score_classes
from roadextract.evaluation.dataset import (
    Scorer,
    choose_process_count,
    list_named_samples,
    score_dataset,
    score_tiles,
)
from roadextract.evaluation.files import FileScorer, assign_mask_options
from roadextract.evaluation.pairing import pair_files
from roadextract.io.vectors import VectorSource
from roadextract.labels.truth import resolve_mask_options
from roadextract.masks.options import MaskOptions
from roadextract.metrics.scores import Scores
from roadextract.outputs.error_images import ErrorImages
from roadextract.runtime.devices import choose_device
from roadextract.runtime.parallel import count_cpus

if TYPE_CHECKING:
    from roadextract.model.store import Model

log = logging.getLogger(__name__)


@mark_public
def evaluate(
    data: str | Path | None = None,
    *,
    truth: VectorSource | str | Path | None = None,
    proposal: VectorSource | str | Path | None = None,
    model: "str | Path | Model | None" = None,
    split: str | None = None,
    lines: bool = True,
    threshold: float | None = None,
    max_gap_m: float | None = None,
    ignore_coverage: bool = False,
    road_values: Sequence[float | str] = (),
    scale: float | None = None,
    band: int | None = None,
    nodata: float | None = None,
    mask_nodata: float | None = None,
    crs: str | None = None,
    gsd_m: float | None = None,
    bands: tuple[int, ...] | None = None,
    resolution_m: float | None = None,
    tta: str | None = None,
    window_px: int | None = None,
    overlap_px: int | None = None,
    device: str | None = None,
    engine: Literal["auto", "torch"] | None = None,
    float32: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    block_windows: int | None = None,
    classes: int | None = None,
    ignore: int | None = None,
    errors: str | Path | None = None,
    overwrite: bool = False,
) -> Scores:
    """Score a model on a labelled dataset, or a proposal against the truth.

    Give either `data`, or both `truth` and `proposal`. Scores are computed on the region where the
    truth is labelled and the proposal has data. The keywords from `bands` to `block_windows` are those of
    `predict`, with the same defaults.

    Args:
        data: A directory of labelled imagery or photos, in any layout that `train` reads.
        truth: The ground truth: a mask, a line layer, or a directory of them.
        proposal: The prediction, of the same kinds. Files in two directories are paired by name.
        model: The model to score on `data`: a name, a model directory, a training run or a loaded model.
            By default it is the one that `predict` uses.
        split: The split of `data` to score. The default is `valid`, or all of `data` if it has no splits.
        lines: Vectorise the model's prediction and score its lines. If False, only pixels are scored.
        threshold: The minimum probability of a road pixel in the proposal. The default is the model's own,
            the one in the raster's metadata, or 0.5.
        max_gap_m: The longest gap to bridge in the proposal. A mask file has none bridged by default.
        ignore_coverage: Also score labelled pixels that are NoData in the proposal, as published
            benchmarks do. Roads there count as false negatives.
        road_values: The road classes: pixel values of masks, or class names of annotations.
        scale: The pixel value of probability 1, in probability rasters: 100 for percentages.
        band: The band that holds the roads, counted from 1, in masks whose bands differ.
        nodata: The NoData value of the imagery of `data`, or of the masks `truth` and `proposal`.
        mask_nodata: The NoData (unlabelled) value of the masks of `data`.
        crs: The CRS of a file that lacks one, such as "EPSG:32633".
        gsd_m: The pixel size of files without georeferencing.
        bands: The imagery's red, green and blue bands, or its one band, counted from 1.
        resolution_m: The pixel size of the network's input.
        tta: Test-time augmentation: "auto" (the default), "none", "flip", "d4" or "full".
        window_px: The size of the sliding window, in pixels.
        overlap_px: The overlap of adjacent windows, in pixels.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        engine: "torch" runs torch on a CPU too, instead of ONNX Runtime.
        float32: On CUDA, compute in float32 and not float16.
        workers: The number of cores to use.
        scheduler: The address of a Dask scheduler to run the network on.
        block_windows: The side length of a block, in windows. It does not affect the result.
        classes: Score two masks of the class numbers 0 to `classes` - 1, by mIoU.
        ignore: With `classes`, the truth's value for unlabelled pixels.
        errors: A directory for each tile's error image: white true positive, blue false positive and red
            false negative.
        overwrite: Replace the error images of an earlier run.

    Returns:
        The pooled scores, with those of each tile in `.tiles`. `.summary()` gives them as a dictionary.

    Raises:
        RoadExtractError: If an input cannot be read, or the keywords are incompatible.
    """
    if classes is None and ignore is not None:
        raise RoadExtractError("--ignore is for masks of class numbers. Give their number with --classes.")
    if classes is not None and (data is not None or errors is not None or not 2 <= classes <= 65536):
        raise RoadExtractError(
            "--classes takes a number from 2, with --truth and --proposal and no --errors."
        )
    error_images = ErrorImages(None if errors is None else Path(errors), overwrite)
    mask_args = _select_given_options(
        road_values=tuple(road_values) or None, scale=scale, band=band, mask_nodata=mask_nodata
    )
    line_args = _select_given_options(
        threshold=threshold, max_gap_m=max_gap_m, ignore_coverage=ignore_coverage or None
    )
    georef_args = _select_given_options(crs=crs, gsd_m=gsd_m)
    imagery_args = _select_given_options(bands=bands, resolution_m=resolution_m)
    inference_args = _select_given_options(
        tta=tta, window_px=window_px, overlap_px=overlap_px, float32=float32 or None
    )
    inference_args |= _select_given_options(
        device=device, engine=engine, scheduler=scheduler, block_windows=block_windows
    )

    if data is not None and truth is None and proposal is None:
        # Imported lazily: scoring two files needs no inference module.
        from roadextract.evaluation.roads import RoadScorer
        from roadextract.inference.options import InferenceOptions
        from roadextract.model.store import load_model
        from roadextract.photos.scoring import PhotoScorer
        from roadextract.scene.options import SceneOptions

        model = load_model(model or "default")
        scene_args = georef_args | imagery_args | _select_given_options(nodata=nodata)
        inference_args |= _select_given_options(workers=workers)
        samples, process_count = list_named_samples(data, split), 1
        scorer: Scorer
        if model.card.photo_px:
            scorer = PhotoScorer(model, scene_args | inference_args | mask_args | line_args, error_images)
        else:
            mask_options = MaskOptions(tuple(road_values), scale, mask_nodata, band, "--mask-nodata")
            options = InferenceOptions(**inference_args)
            limit = 1 if errors or scheduler else choose_process_count(len(samples), workers or count_cpus())
            if limit > 1 and choose_device(options.device) == "cpu":
                process_count, options = limit, replace(options, workers=1, device="cpu")
            mask_options = resolve_mask_options(samples.values(), mask_options)
            settings = SceneOptions(**scene_args), options, mask_options
            scorer = RoadScorer(model, *settings, **line_args, lines=lines, errors=error_images)
        scores = score_dataset(samples, scorer, process_count)
    elif data is None and truth is not None and proposal is not None:
        if unused_args := _select_given_options(model=model, split=split) | imagery_args | inference_args:
            names = ", ".join(map(keyword_to_option, unused_args))
            raise RoadExtractError(f"With --truth and --proposal no model runs, so leave out: {names}.")
        pairs = pair_files(
            VectorSource.from_argument(truth, "--truth"), VectorSource.from_argument(proposal, "--proposal")
        )
        if classes:
            return score_tiles(
                pairs, lambda _, p: score_classes(p.truth.path, p.proposal.path, classes, ignore)
            )
        mask_options = MaskOptions(tuple(road_values), scale, mask_nodata if nodata is None else nodata, band)
        truth_masks, proposal_masks = assign_mask_options(pairs.values(), mask_options)
        file_scorer = FileScorer(truth_masks, proposal_masks, error_images, **line_args, **georef_args)
        scores = score_tiles(
            pairs,
            file_scorer.score_pair,
            1 if errors else choose_process_count(len(pairs), workers or count_cpus()),
        )
        if scores.paths is None:
            log.info("The masks have no georeferencing. For centreline and graph scores, give --gsd.")
    else:
        raise RoadExtractError("Give either a directory of labelled imagery, or both --truth and --proposal.")
    if scores.paths == ():
        log.warning("The truth has no road in the region that both inputs cover, so its scores are 0.")
    return scores


def _select_given_options(**keywords: Any) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if value is not None}
