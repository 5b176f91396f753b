"""Resuming: classifies stored blocks as the current job's, another resumable job's, or stale."""

import json
import logging
import shutil
from pathlib import Path
from typing import Any

import shapely

from roadextract import __version__
from roadextract.errors import RoadExtractError
from roadextract.inference.options import InferenceOptions
from roadextract.io.atomic import write_atomically
from roadextract.io.fingerprint import Fingerprint, compute_fingerprint
from roadextract.io.names import is_local_file
from roadextract.model.store import Model
from roadextract.scene.plan import Plan

log = logging.getLogger(__name__)


def compute_job_key(plan: Plan, model: Model, options: InferenceOptions, device: str) -> Fingerprint:
    """Fingerprint all inputs of the blocks. `device` is the device type, without an index."""
    grid = plan.grid.crs and plan.grid.crs.wkt, plan.grid.transform[:6], plan.grid.box, plan.full_scene_box
    area = plan.area and shapely.to_wkb(plan.area)
    scene = grid, [source.settings for source in plan.sources], plan.sample_checksum, area
    inference_settings = (
        options.tta,
        options.window_px,
        options.effective_overlap_px,
        options.block_windows,
        options.engine,
    )
    return compute_fingerprint(
        plan.files, __version__, model.digest, *scene, inference_settings, (device, options.float32)
    )


def collect_job_options(plan: Plan, model: Model, options: InferenceOptions, device: str) -> dict[str, Any]:
    """The user's choices that the blocks depend on, by the names that an error message gives them."""
    first = plan.sources[0]
    return {
        "the first file": Path(first.name).resolve() if is_local_file(first.name) else first.name,
        "the file count": len(plan.sources),
        "the area's extent": ",".join(f"{edge:.9g}" for edge in plan.area.bounds) if plan.area else "all",
        "--model": model.name,
        "--layer": first.layer or "not set",
        "--bands": ",".join(map(str, first.bands.indexes)),
        "--nodata": "not set" if first.nodata is None else first.nodata,
        "--crs": first.given_crs or "not set",
        "--resolution": f"{plan.grid.gsd_m:.3g}",
        "--tta": options.tta,
        "--window": options.window_px,
        "--overlap": options.effective_overlap_px,
        "--device": device,
        "--float32": "on" if options.float32 else "off",
        "block_windows": options.block_windows,
    }


def prepare_block_directory(root: Path, key: str, options: dict[str, Any], *, overwrite: bool) -> Path:
    """Create and return the block directory of the job `key`. Only `overwrite` deletes another job's blocks.

    `options` are the choices that a user can change back. If an interrupted job had others, this raises, so
    that it stays resumable. If only its files, weights or version differ, this job starts alongside it.
    """
    current, previous = {name: str(value) for name, value in options.items()}, _read_options(root)
    changes = [
        f"{name} was {old}" for name, old in previous.items() if current.get(name, str(old)) != str(old)
    ]
    for other in {block.parent for block in root.glob("*/*")} - {root / key}:
        if overwrite:
            log.warning("The blocks of a stopped run do not fit this one, and are discarded.")
            shutil.rmtree(other)
        elif changes:
            raise RoadExtractError(
                f"{root.parent} holds finished work of a stopped run, in which {', '.join(changes)}. "
                "Repeat that run to finish it, choose another -o, or discard its work with --overwrite."
            )
        else:
            log.warning(
                "The files, model or version have changed since a run was stopped, so its blocks cannot be "
                "used. They are kept in %s until you delete it or give --overwrite.",
                other,
            )
    (root / key).mkdir(parents=True, exist_ok=True)
    with write_atomically(root / "options.json") as file:
        file.write(json.dumps(current | {"key": key}).encode())
    return root / key


def get_block_directory(root: Path) -> Path:
    """Return the directory that the last `prepare_block_directory` on `root` returned."""
    return root / _read_options(root)["key"]


def _read_options(root: Path) -> dict[str, Any]:
    path = root / "options.json"
    return json.loads(path.read_bytes()) if path.exists() else {}
