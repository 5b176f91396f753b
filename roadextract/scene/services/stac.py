"""STAC: finds each item's colour asset in an item, an item collection, a static catalogue or an API."""

import json
import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import shapely

from roadextract.errors import RoadExtractError
from roadextract.io.http import CONNECTIONS, Client, Response, RetryableError
from roadextract.io.raster import RASTER_SUFFIXES
from roadextract.io.urls import get_origin, set_parameters, to_local_path
from roadextract.runtime.parallel import map_in_threads
from roadextract.scene.area import make_extent_polygon
from roadextract.scene.limits import MAX_COARSER, TooCoarseError
from roadextract.scene.options import SceneOptions
from roadextract.scene.services.assets import inspect_asset
from roadextract.scene.source import Source

log = logging.getLogger(__name__)

MAX_DOCUMENTS = 10_000
MAX_ATTEMPTS = 8
_COLOURS = ("red", "green", "blue")
_OTHER_ROLES = {"thumbnail", "overview", "metadata", "labels", "labels-raster"}
Document = dict[str, Any]


def parse_json(response: Response) -> Document:
    """Parse a STAC document, or the description of an ArcGIS service, and add its `base_url`."""
    with suppress(ValueError, AttributeError, KeyError, TypeError):
        document = json.loads(response.body)
        features = document.get("features")
        if {"stac_version", "currentVersion"} & set(document) or features == [] or "assets" in features[0]:
            return {**document, "base_url": response.url}
    raise RetryableError("it is not a STAC item, collection or catalogue, or an accessible ArcGIS service")


def add_search_area(url: str, area: shapely.Geometry) -> str:
    return set_parameters(url, bbox=",".join(map(str, area.bounds)), limit=100)


def find_sources(
    root: Document, client: Client, area: shapely.Geometry | None, options: SceneOptions, resolution_m: float
) -> list[Source]:
    """Return the colour asset, or `options.layer`, of each item that intersects `area`, the newest first."""
    items = [item for item in _list_items(root, client, area) if _intersects_area(item.get("bbox"), area)]
    if not items:
        raise RoadExtractError(f"{client.name} has no STAC item{' in that area' * (area is not None)}.")
    items.sort(key=_get_date, reverse=True)
    assets = {}
    for item in items:
        if asset := _choose_asset(item, options.layer, MAX_COARSER * resolution_m):
            assets[client.resolve_link(item["base_url"], asset["href"])] = asset
    # A local catalogue has no origin, so credentials can only be meant for that of its assets.
    if client.is_local and len(set(map(get_origin, assets))) == 1:
        client = Client(next(iter(assets)))

    def inspect_url(url: str) -> Source | None:
        asset_options = replace(options, layer=None, bands=options.bands or _find_rgb_bands(assets[url]))
        path = str(to_local_path(url)) if url.startswith("file:") else url
        with suppress(TooCoarseError):
            return inspect_asset(path, client, asset_options, resolution_m)
        return None

    with map_in_threads(inspect_url, assets) as results:
        sources = list(filter(None, results))
    requirement = (
        f"asset {options.layer or 'of imagery'} with pixels of {MAX_COARSER * resolution_m:g} m or less"
    )
    if not sources:
        raise RoadExtractError(
            f"No STAC item of {client.name} has an {requirement}. Raise --resolution if they are too coarse, "
            f"or choose an asset with --layer: {', '.join(items[0]['assets'])}."
        )
    if len(sources) < len(items):
        log.warning("%d of %d STAC items have no %s.", len(items) - len(sources), len(items), requirement)
    return sources


def _list_items(root: Document, client: Client, area: shapely.Geometry | None) -> Iterator[Document]:
    """Yield every item in breadth-first order, with the `base_url` of its links."""
    frontier, visited = [root], {client.url}
    pool = ThreadPoolExecutor(CONNECTIONS)
    try:
        while frontier:
            urls: list[str] = []
            for document in frontier:
                if document.get("type") == "Feature":
                    yield document
                    continue
                for feature in document.get("features", []):
                    item = feature | {"base_url": document["base_url"]}
                    yield item | {"base_url": next(iter(_get_links(item, client, "self")), item["base_url"])}
                urls += _get_next_urls(document, client, area)
            urls = [url for url in dict.fromkeys(urls) if url not in visited]
            visited.update(urls)
            if len(visited) > MAX_DOCUMENTS:
                raise RoadExtractError(
                    f"{client.name} links to over {MAX_DOCUMENTS:,} STAC documents, which is the limit. "
                    "Give the URL of a smaller collection, or of a search."
                )
            frontier = list(pool.map(lambda url: client.fetch_url(url, parse_json, MAX_ATTEMPTS), urls))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _get_links(document: Document, client: Client, *relations: str) -> list[str]:
    links = document.get("links", [])
    return [
        client.resolve_link(document["base_url"], link["href"]) for link in links if link["rel"] in relations
    ]


def _get_next_urls(document: Document, client: Client, area: shapely.Geometry | None) -> list[str]:
    """Return the URLs to follow from a catalogue, a collection, or one page of items."""
    boxes = document.get("extent", {}).get("spatial", {}).get("bbox", [None])
    if not any(_intersects_area(box, area) for box in boxes):
        return []
    if any(link["rel"] == "next" and link.get("method") == "POST" for link in document.get("links", [])):
        raise RoadExtractError(
            "This is one page of a STAC search, and its next page needs a POST. Give the search as a "
            "URL with its parameters, or save all its pages in one file."
        )
    linked_urls = _get_links(document, client, "child", "item", "next")
    searches = _get_links(document, client, "items", "search")
    if linked_urls or "features" in document or not searches:
        return linked_urls
    if area is None:
        raise RoadExtractError("A STAC API needs an area. Give --bbox or --aoi.")
    return [add_search_area(searches[0], area)]


def _intersects_area(box: list[float] | None, area: shapely.Geometry | None) -> bool:
    if not box or area is None:
        return True
    (west, south), (east, north) = box[:2], box[len(box) // 2 :][:2]  # A box may have heights too.
    return bool(make_extent_polygon((west, south, east, north)).intersects(area))


def _get_date(item: Document) -> str:
    properties = item.get("properties") or {}
    return str(properties.get("datetime") or properties.get("end_datetime") or "")


def _choose_asset(item: Document, key: str | None, max_gsd_m: float) -> Document | None:
    """Return None for an item that has no such asset, or declares that it holds labels or is too coarse."""
    assets: dict[str, Document] = item["assets"]
    properties = item.get("properties") or {}
    if key or "label:type" in properties:
        return assets.get(key or "")
    rasters = [name for name, asset in assets.items() if _is_imagery(name, asset)]
    visual = [name for name in rasters if "visual" in (name, *assets[name].get("roles", []))]
    best = visual or [name for name in rasters if _find_rgb_bands(assets[name])] or rasters
    # Some providers offer one image at several resolutions.
    gsds_m = {name: assets[name].get("gsd") or assets[name].get("eo:gsd") or 0 for name in best}
    if best and all(gsds_m.values()) and len(set(gsds_m.values())) == len(best):
        best = [min(best, key=gsds_m.__getitem__)]
    if all((gsds_m[name] or properties.get("gsd") or 0) > max_gsd_m for name in best):
        return None
    if len(best) > 1:
        raise RoadExtractError(
            f"The STAC item {item.get('id')} has several assets that may be its colour image. "
            f"Choose one with --layer: {', '.join(assets)}."
        )
    return assets[best[0]]


def _is_imagery(name: str, asset: Document) -> bool:
    suffix = "." + asset["href"].partition("?")[0].rpartition(".")[2].lower()
    is_raster = asset.get("type", "").startswith("image/") or suffix in RASTER_SUFFIXES
    return is_raster and not {name, *asset.get("roles", [])} & _OTHER_ROLES


def _find_rgb_bands(asset: Document) -> tuple[int, ...] | None:
    """STAC 1.0 and 1.1 spell these fields differently."""
    bands = asset.get("eo:bands") or asset.get("bands") or []
    names = [str(b.get("common_name") or b.get("eo:common_name") or b.get("name")).lower() for b in bands]
    return tuple(names.index(colour) + 1 for colour in _COLOURS) if set(_COLOURS) <= set(names) else None
