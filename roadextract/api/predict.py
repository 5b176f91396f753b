"""`predict`: from imagery to a mask and a road network."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, Literal

from roadextract import __version__
from roadextract.api.network import RoadNetwork
from roadextract.api.options import select_options
from roadextract.errors import RoadExtractError, mark_public
from roadextract.graph import GraphSettings, extract_graph
from roadextract.graph.roads import RoadGraph
from roadextract.inference.blend import Blend
from roadextract.inference.options import InferenceOptions
from roadextract.inference.predictor import Predictor, make_graph_settings
from roadextract.inference.resuming import get_block_directory
from roadextract.io.output_names import NETWORK_LAYERS, get_raster_path
from roadextract.io.raster import is_generated_raster
from roadextract.io.vectors import VectorSource
from roadextract.model.store import Model, load_model
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.preview import read_thumbnail, write_preview
from roadextract.outputs.qml import write_style
from roadextract.outputs.raster import Reader, write_raster
from roadextract.outputs.staging import Stage
from roadextract.outputs.vector import write_layers
from roadextract.runtime.parallel import CancelCheck, run_in_background
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import Plan, plan_scene
from roadextract.scene.record import build_scene_record

log = logging.getLogger(__name__)


@mark_public
def predict(
    scene: str | Path | Sequence[str | Path],
    output: str | Path | None = None,
    *,
    model: str | Path | Model = "default",
    tta: str = "auto",
    window_px: int = 512,
    overlap_px: int | None = None,
    threshold: float | None = None,
    max_gap_m: float | None = None,
    layer: str | None = None,
    bands: tuple[int, ...] | None = None,
    nodata: float | None = None,
    crs: str | None = None,
    gsd_m: float | None = None,
    resolution_m: float | None = None,
    aoi: VectorSource | str | Path | None = None,
    bbox: tuple[float, ...] | None = None,
    bounds: tuple[float, ...] | None = None,
    exclude: VectorSource | str | Path | None = None,
    probability: bool = False,
    preview: bool = False,
    device: str = "auto",
    engine: Literal["auto", "torch"] = "auto",
    float32: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    block_windows: int = 8,
    overwrite: bool = False,
) -> RoadNetwork:
    """Find the road network in aerial or satellite imagery.

    Args:
        scene: A raster file or URL, or a directory or list of them that is read as one mosaic.
        output: The output file: .gpkg, .geojson, .fgb, .parquet, .shp or .osm. The mask is written next to
            it, as `<stem>.mask.tif`. Repeating the call resumes an interrupted run. With None, nothing is
            written.
        model: "default", "accurate", a model directory, a training run, or what `load_model` returned.
        tta: Test-time augmentation. "none", "flip", "d4" and "full" average over 1, 2, 8 and 24 views.
            "auto" adds the second view only where the first prediction is ambiguous.
        window_px: The size of the sliding window in pixels, a multiple of 32.
        overlap_px: The overlap of adjacent windows, in pixels. The default is an eighth of a window.
        threshold: The minimum probability of a road pixel. The default is the model's own.
        max_gap_m: The longest gap in a road to bridge, or 0 for none.
        layer: The subdataset of a file, or the layer of a service.
        bands: The red, green and blue bands, or one band, counted from 1.
        nodata: The NoData value. It replaces the file's own, and turns collar detection off.
        crs: The CRS of a file that lacks one, such as "EPSG:32633".
        gsd_m: The pixel size of an image without georeferencing.
        resolution_m: The pixel size of the network's input. The default is the model's own.
        aoi: Polygons of the area to process.
        bbox: The extent to process: west, south, east and north, in longitude and latitude.
        bounds: The extent to process: left, bottom, right and top, in the scene's CRS.
        exclude: Polygons to exclude, such as clouds.
        probability: Also write `<stem>.probability.tif`.
        preview: Also write `<stem>.preview.png`, the roads over the imagery.
        device: "auto", "cpu", "cuda", "cuda:N" or "mps".
        engine: "auto" runs ONNX Runtime on a CPU and torch on a GPU. "torch" runs torch on either.
        float32: Use float32, instead of int8 on a CPU and float16 on CUDA.
        workers: The number of cores to use. The default is all of them.
        scheduler: The address of a Dask scheduler, to run the network on its cluster.
        block_windows: The side length of a block, in windows. A block is the unit of resuming and of
            Dask tasks. It does not affect the result.
        overwrite: Replace the outputs of an earlier run, and discard a different, interrupted run's blocks.

    Returns:
        The network, whose `roads`, `nodes` and `coverage` are GeoDataFrames.
    """
    scene_options = select_options(SceneOptions, locals())
    inference_options = select_options(InferenceOptions, locals())
    model = load_model(model)
    model.check_reads_scenes()
    settings = make_graph_settings(model, threshold, max_gap_m)
    predictor = Predictor(model, inference_options)
    target = _check_output(output, model, has_extras=probability or preview)
    rasters = _list_rasters(target, {"preview": preview, "probability": probability}, overwrite)
    tile_directory = Stage.from_output(target.path).tiles if target else None
    names = [scene] if isinstance(scene, str | Path) else scene
    plan = plan_scene(names, scene_options, model.card.resolution_m, tile_directory)
    with _stage_outputs(target, rasters, plan, scene_options, overwrite) as stage, ExitStack() as stack:
        for source in plan.sources:
            stack.enter_context(source.fetch_tiles(tile_directory, prefetch=not scheduler))
        blend = stack.enter_context(predictor.predict_scene(plan, stage, overwrite=overwrite))
        predictor.release_engine()
        metadata = _build_metadata(plan, predictor, settings)
        staged_rasters = {kind: stage.get_staged_path(path) for kind, path in rasters.items() if stage}
        graph = _vectorise_and_write_rasters(blend, plan, settings, staged_rasters, metadata)
        _warn_if_empty_or_small(graph, plan)
        imagery = partial(read_thumbnail, blend.plan, model.card.tone)
        network = RoadNetwork(graph, metadata, (*rasters.values(), *target.files) if target else (), imagery)
        if target and stage:
            if "preview" in rasters:
                write_preview(staged_rasters["preview"], imagery(stage.scratch), graph, metadata)
            write_layers(target, stage, network.tables, graph.crs, metadata)
            stage.consumed.extend([stage.tiles, get_block_directory(stage.blocks)])
    return network


def _check_output(output: str | Path | None, model: Model, *, has_extras: bool) -> VectorOutput | None:
    if output is None:
        if has_extras:
            raise RoadExtractError("--probability and --preview are written next to -o, which is missing.")
        return None
    if Path(output).suffix.lower() == ".png":
        raise RoadExtractError(
            f"{model.name} finds roads from above, so -o takes a file such as roads.gpkg, and --preview adds "
            "a PNG. The classes of a street-level photo need a --model that was trained on photos."
        )
    return VectorOutput(Path(output), NETWORK_LAYERS)


def _list_rasters(
    target: VectorOutput | None, requested: dict[str, bool], overwrite: bool
) -> dict[str, Path]:
    """Return the rasters to write, by kind. An earlier run's extras are rewritten, to stay consistent."""
    paths = {kind: get_raster_path(target.path, kind) for kind in (*requested, "mask") if target}
    return {
        kind: path
        for kind, path in paths.items()
        if requested.get(kind, True) or (overwrite and is_generated_raster(path))
    }


def _stage_outputs(
    target: VectorOutput | None, rasters: dict[str, Path], plan: Plan, options: SceneOptions, overwrite: bool
) -> AbstractContextManager[Stage | None]:
    if not target:
        return nullcontext()
    target.check_crs(plan.grid.crs)
    styles = [path.with_suffix(".qml") for kind, path in rasters.items() if kind != "preview"]
    areas = filter(None, (options.aoi, options.exclude))
    area_files = [file for area in areas for file in VectorSource.from_argument(area).files]
    return target.stage_files(
        (*styles, *rasters.values()), inputs=[*plan.files, *area_files], overwrite=overwrite
    )


def _vectorise_and_write_rasters(
    blend: Blend, plan: Plan, settings: GraphSettings, paths: dict[str, Path], metadata: dict[str, Any]
) -> RoadGraph:
    """Extract the graph. The GeoTIFFs in `paths` are written during its single-threaded steps."""
    grid = plan.output_grid
    readers: dict[str, Reader] = {
        "probability": partial(blend.resample_probability, grid),
        "mask": partial(blend.resample_mask, grid, threshold=settings.threshold),
    }

    def write_rasters(check_cancelled: CancelCheck) -> None:
        for kind in filter(paths.__contains__, readers):
            write_raster(
                paths[kind], kind, grid, readers[kind], blend.project_boxes(grid), metadata, check_cancelled
            )
            write_style(paths[kind].with_suffix(".qml"), kind)

    with run_in_background(write_rasters) as start_writing:
        boxes = blend.project_boxes(blend.grid)
        return extract_graph(blend, settings, blend.attributes, data_boxes=boxes, on_cores_free=start_writing)


def _warn_if_empty_or_small(graph: RoadGraph, plan: Plan) -> None:
    if graph.coverage.is_empty:
        log.warning("The scene has no valid pixel, so the layers are empty.")
    elif suggested_resolution_m := plan.suggest_resolution_m():
        log.warning(
            "The scene is only %d x %d pixels at %.2g m, which gives the model little context. "
            "If roads are missing, try --resolution %g.",
            plan.grid.width,
            plan.grid.height,
            plan.grid.gsd_m,
            suggested_resolution_m,
        )


def _build_metadata(plan: Plan, predictor: Predictor, settings: GraphSettings) -> dict[str, Any]:
    model, options = predictor.model, predictor.options
    return {
        "version": __version__,
        "command": "predict",
        **build_scene_record(plan),
        "model": model.name,
        "model_digest": model.digest,
        "architecture": model.card.architecture,
        "label_kind": model.card.label_kind,
        "device": predictor.device,
        "float32": options.float32,
        "resolution_m": round(plan.grid.gsd_m, 4),
        "tta": options.tta,
        "window_px": options.window_px,
        "overlap_px": options.effective_overlap_px,
        "threshold": settings.threshold,
        "max_gap_m": settings.resolve_max_gap_m(binary=False),
    }
