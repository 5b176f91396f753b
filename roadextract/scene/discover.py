"""Resolution of input names (files, directories and URLs) to the sources of one scene."""

import logging
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from roadextract.errors import RoadExtractError
from roadextract.io.georeference import NotGeoreferencedError
from roadextract.io.names import is_remote, redact_name
from roadextract.io.output_names import OUTPUT_SUFFIXES
from roadextract.io.raster import (
    RASTER_SUFFIXES,
    is_generated_raster,
    is_raster_file,
    open_dataset,
    would_leak_headers,
)
from roadextract.scene.options import SceneOptions
from roadextract.scene.overlaps import check_overlaps
from roadextract.scene.services import may_be_service
from roadextract.scene.source import Source, inspect_source

log = logging.getLogger(__name__)

SIDECARS = {".xml", ".ovr", ".msk", ".aux", ".prj", ".wld", ".tfw", ".tifw", ".jgw", ".pgw", ".j2w", ".hdr"}
SIDECARS |= {".rrd", ".qml", ".rpb", ".imd", ".sdw", ".eww", ".ige", ".til"}
THUMBNAIL_SUFFIXES = {".jpg", ".jpeg", ".png", ".gif", ".bmp", ".webp"}
THUMBNAIL_NAME = re.compile("browse|preview|thumb|quicklook", re.IGNORECASE)


def find_sources(
    names: Sequence[str | Path], options: SceneOptions, resolution_m: float, earlier_tiles: Path | None = None
) -> list[Source]:
    """Return the sources in priority order: finest resolution first, then in the order of `names`."""
    sources: dict[str, Source] = {}
    for name in names:
        if may_be_service(name):
            from roadextract.scene.services.find import find_service_sources

            if matches := find_service_sources(name, options, resolution_m, earlier_tiles):
                sources |= {source.path: source for source in matches}
                continue
        if re.match(r"https?://[^?]*(?<!\.vrt)(\?|$)", str(name)) and would_leak_headers(name):
            from roadextract.io.http import Client
            from roadextract.scene.services.assets import inspect_asset

            matches = [inspect_asset(str(name), Client(str(name)), options, resolution_m)]
        elif not is_remote(name) and Path(name).is_dir():
            matches = _inspect_directory(Path(name), options, resolution_m)
        elif len(names) > 1 and not is_remote(name) and _is_generated_file(Path(name)):
            log.info("Skipping %s, which is a roadextract output.", name)  # `*.tif` matches those too.
            continue
        else:
            paths = _expand_tile_index(name)
            inspect = inspect_source if len(names) == len(paths) == 1 else _inspect_tile
            matches = [inspect(path, options, resolution_m) for path in paths]
        sources |= {source.path: source for source in matches}
    if not sources:
        raise RoadExtractError("No imagery was given.")
    ordered = _sort_by_resolution(sources.values())
    if len(names) > 1:
        check_overlaps([source for source in ordered if not source.service], from_directory=False)
    return ordered


def _sort_by_resolution(sources: Iterable[Source]) -> list[Source]:
    return sorted(sources, key=lambda source: source.acquisition[-1])


def _expand_tile_index(name: str | Path) -> Sequence[str | Path]:
    """Replace a georeferenced Maxar .TIL by its tiles, because GDAL crops it to the size in its .IMD."""
    if not str(name).lower().endswith(".til"):
        return [name]
    with open_dataset(name) as dataset:
        tiles = [file for file in dataset.files if Path(file).suffix.lower() in RASTER_SUFFIXES]
        return tiles if dataset.crs else [name]


def _inspect_tile(path: str | Path, options: SceneOptions, resolution_m: float) -> Source:
    """Call `inspect_source` for one file of a mosaic, which must have a CRS."""
    with suppress(NotGeoreferencedError):
        if (source := inspect_source(path, options, resolution_m)).grid.crs:
            return source
    raise RoadExtractError(
        f"{redact_name(path)} has no georeferencing, so it cannot be mosaicked with other files. "
        "Run each such image separately, with --gsd."
    )


def _inspect_directory(directory: Path, options: SceneOptions, resolution_m: float) -> list[Source]:
    """Inspect a directory's rasters. An unusable one is an error, unless it is a vendor's thumbnail."""
    paths = _list_directory_rasters(directory)
    inspect = inspect_source if len(paths) == 1 else _inspect_tile
    sources, errors = [], {}
    for path in paths:
        try:
            sources.append(inspect(path, options, resolution_m))
        except RoadExtractError as error:
            if path.suffix.lower() not in THUMBNAIL_SUFFIXES and not THUMBNAIL_NAME.search(path.name):
                raise
            errors[path] = error
    imagery_suffixes = {Path(source.path).suffix.lower() for source in sources}
    for path, cause in errors.items():
        if not sources or (path.suffix.lower() in imagery_suffixes and not THUMBNAIL_NAME.search(path.name)):
            raise cause
        log.warning("Skipping %s as a thumbnail.", path)
    # A VRT replaces its member files.
    members = {Path(file).resolve() for source in sources for file in source.files[1:]}
    sources = _sort_by_resolution(source for source in sources if Path(source.path).resolve() not in members)
    check_overlaps(sources, from_directory=True)
    return sources


def _list_directory_rasters(directory: Path) -> list[Path]:
    paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
    paths = [path for path in paths if path.suffix.lower() not in SIDECARS and not _is_generated_file(path)]
    rasters = list(filter(is_raster_file, paths))
    if skipped := sorted(set(paths) - set(rasters)):
        suffix = f" and {len(skipped) - 5} more" if len(skipped) > 5 else ""
        names = ", ".join(path.name + "/" * path.is_dir() for path in skipped[:5])
        log.warning("Not read as imagery, in %s: %s%s.", directory, names, suffix)
    if not rasters:
        raise RoadExtractError(
            f"{directory} contains no imagery. Give the directory that contains the files, or list them. "
            f"For a tile pyramid, give the template {directory / '{z}/{x}/{y}.png'} ({{-y}} for TMS, "
            "the default of gdal2tiles)."
        )
    return rasters


def _is_generated_file(path: Path) -> bool:
    if path.name.endswith(tuple(OUTPUT_SUFFIXES[kind] for kind in ("mask", "probability", "preview"))):
        return is_generated_raster(path)
    stem = path.name.removesuffix(".work").removesuffix(".gpkg")
    return path.name.endswith(".gpkg.work") or (
        path.suffix == ".gpkg" and path.with_name(stem + OUTPUT_SUFFIXES["mask"]).exists()
    )
