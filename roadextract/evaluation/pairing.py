"""Pairing proposal files with truth files."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from roadextract.errors import RoadExtractError
from roadextract.io.output_names import NETWORK_LAYERS, OUTPUT_SUFFIXES
from roadextract.io.raster import RASTER_SUFFIXES
from roadextract.io.vectors import VectorSource
from roadextract.labels.layouts import VECTOR_SUFFIXES, list_visible_files

_SIDECAR_SUFFIXES = tuple(f".{kind}" for kind in (*OUTPUT_SUFFIXES, *NETWORK_LAYERS[1:]))


class Pair(NamedTuple):
    truth: VectorSource
    proposal: VectorSource


def pair_files(truth: VectorSource, proposal: VectorSource) -> dict[str, Pair]:
    """Pair two files, or the files of two directories by stem."""
    if not (_is_directory(truth) and _is_directory(proposal)):
        return {Path(truth.name).stem: Pair(truth, proposal)}
    true, proposed = _index_files_by_name(Path(truth.path)), _index_files_by_name(Path(proposal.path))
    if missing := sorted(true.keys() - proposed.keys()):
        raise RoadExtractError(
            f"{proposal.path} has no file for {len(missing)} of the {len(true)} in {truth.path}, such as "
            f"{true[missing[0]].name}. Files pair up by name, whatever their suffix."
        )
    return {
        name: Pair(replace(truth, path=path), replace(proposal, path=proposed[name]))
        for name, path in true.items()
    }


def _is_directory(source: VectorSource) -> bool:
    return os.path.isdir(source.path) and Path(source.path).suffix.lower() != ".gdb"  # noqa: PTH112


def _index_files_by_name(directory: Path) -> dict[str, Path]:
    """Map stems to files. Of the outputs of one `predict` run, only the mask is used."""
    files = list_visible_files(directory, RASTER_SUFFIXES | VECTOR_SUFFIXES - {".json"})
    masks = {path.stem.removesuffix(".mask"): path for path in files if path.stem.endswith(".mask")}
    tiles: dict[str, Path] = {}
    for path in files:
        if path.stem in masks or path.stem.endswith(_SIDECAR_SUFFIXES):
            continue
        if tiles.setdefault(path.stem, path) != path:
            raise RoadExtractError(
                f"{directory} holds both {tiles[path.stem].name} and {path.name}. Keep one there."
            )
    if not (tiles or masks):
        raise RoadExtractError(f"{directory} holds no mask or line layer.")
    return tiles | masks
