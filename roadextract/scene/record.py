"""Scene metadata of a run, from which `compare` locates the imagery without a stored path."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from roadextract.io.names import hash_path_components, is_local_file, make_stored_name
from roadextract.scene.plan import Plan

MAX_NAMED_FILES = 100


def build_scene_record(plan: Plan) -> dict[str, Any]:
    sources = plan.sources_in_area
    files = [str(source.name) for source in sources]
    record: dict[str, Any] = {
        "scene": list(map(make_stored_name, files[:MAX_NAMED_FILES])),
        "bands": list(sources[0].bands.indexes),
    }
    if members := [member for source in sources for member in source.members]:
        record["scene_members"] = list(map(make_stored_name, members[:MAX_NAMED_FILES]))
    if sources[0].layer:
        record["scene_layer"] = sources[0].layer
    if len(files) >= MAX_NAMED_FILES:  # `compare` then reads all files in their directories.
        files = [str(source.name) for source in plan.sources]
    if not all(map(is_local_file, files)):
        return record
    one_file_per_directory = list({Path(file).parent: file for file in files}.values())[:MAX_NAMED_FILES]
    return record | {
        "scene_trails": list(map(hash_path_components, one_file_per_directory)),
        "scene_digest": _hash_file_samples(files),
    }


def _hash_file_samples(files: Sequence[str]) -> str:
    """Hash a sample from the middle of some files, since two dates of one tile have the same header."""
    digest = hashlib.sha256()
    for file in sorted(map(Path, files), key=lambda file: file.name)[:: 1 + len(files) // MAX_NAMED_FILES]:
        with file.open("rb") as data:
            data.seek(file.stat().st_size // 2)
            digest.update(data.read(1 << 14))
    return digest.hexdigest()[:12]
