"""`train`: from labelled imagery to a model."""

from __future__ import annotations

import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from roadextract.api.options import select_options
from roadextract.errors import mark_public
from roadextract.io.vectors import VectorSource
from roadextract.labels.dataset import DataSet
from roadextract.masks.options import MaskOptions
from roadextract.runtime.devices import require_torch
from roadextract.scene.options import SceneOptions

if TYPE_CHECKING:
    from roadextract.training.recipe import Recipe
    from roadextract.training.trainer import Run


@mark_public
def train(
    data: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    recipe: str | Path | Recipe | None = None,
    arch: str | None = None,
    without: Sequence[str] = (),
    init: str | Path | None = None,
    labels: VectorSource | str | Path | None = None,
    aoi: VectorSource | str | Path | None = None,
    bbox: tuple[float, ...] | None = None,
    bounds: tuple[float, ...] | None = None,
    exclude: VectorSource | str | Path | None = None,
    road_values: Sequence[float | str] | None = None,
    scale: float | None = None,
    band: int | None = None,
    mask_nodata: float | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    layer: str | None = None,
    bands: tuple[int, ...] | None = None,
    nodata: float | None = None,
    crs: str | None = None,
    gsd_m: float | None = None,
    resolution_m: float | None = None,
    device: str = "auto",
    workers: int | None = None,
    overwrite: bool = False,
) -> Run:
    """Fit a model to labelled imagery. Repeating the call resumes an interrupted run.

    Args:
        data: Directories of images with their labels, or scenes if `labels` gives their roads.
        output: The run directory, which can then be given as any function's `model`.
        recipe: The name of a bundled recipe, or a TOML file. The default is "finetune", or "scratch" with
            `arch` or `without`.
        arch: An architecture to train from scratch.
        without: Parts of the architecture to omit, for an ablation.
        init: The model to start from, "imagenet" or "random". The default is the recipe's.
        labels: The roads of the scenes, as lines or polygons.
        aoi: Polygons in which `labels` holds every road.
        bbox: The extent to use: west, south, east and north, in longitude and latitude.
        bounds: The extent to use: left, bottom, right and top, in the scene's CRS.
        exclude: Polygons to exclude, such as clouds.
        road_values: The road classes: pixel values of masks, or class names of annotations.
        scale: The masks' pixel value of probability 1. With 1, every value above 0 is road.
        band: The band of the masks that holds the roads, counted from 1. `bands` is for the imagery.
        mask_nodata: The masks' NoData (unlabelled) value.
        minutes: The time budget of the whole call. The default is the recipe's.
        steps: A number of steps, instead of a time budget.
        seed: The seed of the split, the crops and new weights.
        layer: The subdataset of a file, or the layer of a service.
        bands: The red, green and blue bands, or one band, counted from 1.
        nodata: The NoData value. It replaces the file's own, and turns collar detection off.
        crs: The CRS of files that lack one, such as "EPSG:32633".
        gsd_m: The pixel size of images without georeferencing.
        resolution_m: The pixel size of the network's input.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        workers: The cores to use. The default is all.
        overwrite: Replace an earlier run that had other data or settings.

    Returns:
        The run's `folder`, its `steps`, and in `unseen` its scores before and after training, on a test
        set that was used for neither training nor model selection.
    """
    start_time = time.monotonic()  # Importing torch takes seconds, which count towards `minutes`.
    require_torch("Training")
    from roadextract.training.job import Job, resolve_recipe
    from roadextract.training.trainer import run_job

    scene_options = select_options(SceneOptions, locals())
    masks = MaskOptions(tuple(road_values or ()), scale, mask_nodata, band, "--mask-nodata")
    paths = (data,) if isinstance(data, str | Path) else tuple(data)
    label_source = VectorSource.from_argument(labels) if labels else None
    dataset = DataSet("", paths, scene_options, label_source, masks=masks)
    resolved = resolve_recipe(
        recipe,
        architecture=arch,
        without=sorted({*without}) or None,
        init=init and str(init),
        resolution_m=resolution_m,
        minutes=minutes,
        steps=steps,
        seed=seed,
    )
    return run_job(Job(dataset, *resolved), Path(output), device, workers, overwrite, start_time)
