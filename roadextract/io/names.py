"""Classification of paths and URLs, and their redacted forms for logs and metadata."""

import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from roadextract.redaction import redact_name


def is_remote(path: str | Path) -> bool:
    """Whether this is a URL or one of GDAL's virtual paths."""
    return "://" in str(path) or str(path).startswith("/vsi")


def is_local_file(path: str | Path) -> bool:
    """Whether `path` is an existing file. `Path.is_file` raises for a name as long as a signed URL."""
    return os.path.isfile(path)  # noqa: PTH113


def is_os_metadata_file(path: Path) -> bool:
    """Whether Finder or Explorer created this file by displaying its directory."""
    return path.name in (".DS_Store", "Thumbs.db", "desktop.ini") or path.name.startswith("._")


def make_stored_name(path: str | Path) -> str:
    """Return a name for published metadata: redacted, and without local directories."""
    name = redact_name(path)
    if "://" in name and not name.startswith("file:"):
        return name
    return re.split(r"[/\\]", name.rstrip("/\\"))[-1]


def hash_path_components(path: str | Path) -> list[str]:
    """Return a short hash of each parent directory's name, to locate a file without revealing its path."""
    return (
        [_hash_component(name) for name in Path(path).resolve().parent.parts[1:]]
        if is_local_file(path)
        else []
    )


def find_by_path_hashes(name: str, hashes: Sequence[str], start: Path) -> list[Path]:
    """Return the files `name` whose `hash_path_components` are `hashes`, on the drive of `start`."""
    parents = [Path(start.resolve().anchor)]
    for digest in hashes:
        children = (child for parent in parents for child in parent.glob("*"))
        parents = [child for child in children if _hash_component(child.name) == digest]
    return [parent / name for parent in parents if is_local_file(parent / name)]


def _hash_component(name: str) -> str:
    """Return a 16-bit hash: enough to distinguish sibling directories, too short to recover the name."""
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:4]
