"""`info`: describe a scene, a model or an architecture."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from roadextract.api.options import select_options
from roadextract.errors import mark_public
from roadextract.geo.grid import parse_proj_crs
from roadextract.inference.blocks import plan_blocks
from roadextract.inference.options import InferenceOptions
from roadextract.inference.views import VIEWS
from roadextract.io.names import is_local_file
from roadextract.io.vectors import VectorSource
from roadextract.model.store import CARD, INCLUDED, Model, load_model
from roadextract.nets.registry import ARCHITECTURES, build_network
from roadextract.runtime.devices import require_torch
from roadextract.scene.cells import CellCache
from roadextract.scene.options import SceneOptions
from roadextract.scene.plan import plan_scene
from roadextract.scene.scene import Scene, open_scene


@mark_public
def info(
    subject: str | Path | Sequence[str | Path],
    *,
    model: str | Path | Model = "default",
    tta: str = "auto",
    window_px: int = 512,
    overlap_px: int | None = None,
    float32: bool = False,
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
) -> dict[str, Any]:
    """Describe a scene as `predict` would read it, or a model, or an architecture.

    The keywords apply only to a scene, and mean what they do for `predict`.

    Args:
        subject: A scene; an included model's name, a model directory or a training run; or an architecture.
        model: The model that would read the scene.
        tta: Test-time augmentation: "auto", "none", "flip", "d4" or "full".
        window_px: The size of the sliding window, in pixels.
        overlap_px: The overlap of adjacent windows, in pixels.
        float32: Use float32 on CUDA. It does not affect the result.
        layer: The subdataset of a file, or the layer of a service.
        bands: The red, green and blue bands, or one band, counted from 1.
        nodata: The NoData value. It replaces the file's own, and turns collar detection off.
        crs: The CRS of a file that lacks one.
        gsd_m: The pixel size of an image without georeferencing.
        resolution_m: The pixel size of the network's input.
        aoi: Polygons of the area to process.
        bbox: The extent to process: west, south, east and north, in longitude and latitude.
        bounds: The extent to process: left, bottom, right and top, in the scene's CRS.
        exclude: Polygons to exclude.

    Returns:
        A dictionary whose "kind" is "scene", "model" or "architecture".
    """
    names = [subject] if isinstance(subject, str | Path) else list(subject)
    if len(names) == 1:
        if names[0] in ARCHITECTURES:
            return _describe_architecture(str(names[0]))
        if names[0] in INCLUDED or any(is_local_file(Path(names[0], part, CARD)) for part in ("", "model")):
            model = load_model(names[0])
            identity = {"kind": "model", "folder": str(model.folder), "digest": model.digest}
            return identity | model.card.to_dict()
    scene_options = select_options(SceneOptions, locals())
    inference_options = select_options(InferenceOptions, locals())
    return _describe_scene(names, load_model(model), scene_options, inference_options)


def _describe_architecture(name: str) -> dict[str, Any]:
    require_torch("Measuring an architecture")
    from roadextract.nets.cost import count_gmac, count_parameters

    network, ablations = build_network(name), list(ARCHITECTURES[name].parts)
    cost = {"parameters": count_parameters(network), "gmac": round(count_gmac(network), 2)}
    return {"kind": "architecture", "architecture": name, **cost, "ablations": ablations}


def _describe_scene(
    names: Sequence[str | Path], model: Model, scene_options: SceneOptions, options: InferenceOptions
) -> dict[str, Any]:
    model.check_reads_scenes()
    plan = plan_scene(names, scene_options, model.card.resolution_m)
    services = [source.service for source in plan.sources if source.service]
    # Sampling a service's statistics would send many requests before the user has seen their count.
    with nullcontext(Scene(plan, CellCache())) if services else open_scene(plan, model.card.tone) as scene:
        plan, output_grid = scene.plan, scene.plan.output_grid
        acquisitions = {
            source.acquisition: (source, stretch)
            for source, stretch in zip(plan.sources, plan.contrast_stretches, strict=False)
        }
        return {
            "kind": "scene",
            "files": len(plan.sources),
            "crs": output_grid.crs and parse_proj_crs(output_grid.crs.wkt).name,
            "size_px": [output_grid.width, output_grid.height],
            "pixel_m": [round(side, 3) for side in output_grid.pixel_m],
            "area_km2": round(scene.footprint_px.area * plan.grid.gsd_m**2 / 1e6, 4),
            "valid_share": None if services else round(plan.valid_fraction, 3),
            **({"services": services} if services else {}),
            "flights": [
                {
                    "files": sum(other.acquisition == acquisition for other in plan.sources),
                    "example": source.name,
                    "type": source.dtype,
                    "bands": list(source.bands.indexes),
                    "bands_from": source.bands.reason,
                    "overview": source.overview,
                    "black": [float(f"{value:.4g}") for value in stretch.low],
                    "white": [float(f"{value:.4g}") for value in stretch.high],
                    "gamma": round(stretch.gamma, 2),
                }
                for acquisition, (source, stretch) in acquisitions.items()
            ],
            "resolution_m": round(plan.grid.gsd_m, 3),
            "working_size_px": [plan.grid.width, plan.grid.height],
            "windows": sum(len(block.windows) for block in plan_blocks(scene, options)),
            "views": len(VIEWS[options.tta]),
        }
