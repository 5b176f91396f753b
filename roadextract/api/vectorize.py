"""`vectorize`: from a mask file to a road network."""

import logging
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from roadextract import __version__
from roadextract.api.network import RoadNetwork
from roadextract.errors import mark_public
from roadextract.graph import GraphSettings, extract_graph
from roadextract.io.names import hash_path_components, make_stored_name
from roadextract.io.output_names import NETWORK_LAYERS
from roadextract.masks.options import MaskOptions
from roadextract.masks.reader import open_mask
from roadextract.outputs.formats import VectorOutput
from roadextract.outputs.vector import write_layers

log = logging.getLogger(__name__)


@mark_public
def vectorize(
    mask: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    threshold: float | None = None,
    max_gap_m: float | None = None,
    road_values: Sequence[float] = (),
    scale: float | None = None,
    nodata: float | None = None,
    band: int | None = None,
    crs: str | None = None,
    gsd_m: float | None = None,
    overwrite: bool = False,
) -> RoadNetwork:
    """Turn a road mask or a probability raster into a road network.

    Args:
        mask: A raster file or URL, from any model and in any CRS.
        output: The file for the network: .gpkg, .geojson, .fgb, .parquet, .shp or .osm. With None,
            nothing is written.
        threshold: The minimum probability of a road pixel. The default is the one that `predict` stored in
            the raster's metadata, or else 0.5.
        max_gap_m: The longest gap in a road to bridge, or 0 for none.
        road_values: The values that mean road, in a map of several classes.
        scale: The pixel value of probability 1, such as 100 for percentages. With 1, every value
            above 0 is road.
        nodata: The NoData value. It overrides the one that the file declares.
        band: The band that holds the roads, counted from 1, in a file whose bands differ.
        crs: The CRS of a file that lacks one, such as "EPSG:32633".
        gsd_m: The pixel size of an image without georeferencing.
        overwrite: Replace the outputs of an earlier run.

    Returns:
        The network, whose `roads`, `nodes` and `coverage` are GeoDataFrames.
    """
    settings = GraphSettings(threshold=0.5 if threshold is None else threshold, max_gap_m=max_gap_m)
    source, options = os.fspath(mask), MaskOptions(tuple(road_values), scale, nodata, band)
    target = None if output is None else VectorOutput(Path(output), NETWORK_LAYERS)
    with ExitStack() as stack:
        stage = (
            stack.enter_context(target.stage_files(inputs=[source], overwrite=overwrite)) if target else None
        )
        scratch_directory = stage.scratch if stage else None
        with open_mask(source, options, crs=crs, gsd_m=gsd_m, scratch=scratch_directory) as raster:
            if target:
                target.check_crs(raster.grid.crs)
            settings = replace(
                settings, threshold=threshold or raster.threshold, measure_width=raster.measure_width
            )
            grid, kind = raster.grid, "binary mask" if raster.binary else "probability raster"
            log.info("Reading a %s as %d x %d pixels of %.2g m.", kind, grid.width, grid.height, grid.gsd_m)
            if not raster.has_road(settings.threshold):
                log.warning("No pixel of %s is road.", raster.name)
            graph = extract_graph(raster, settings)
        if graph.coverage.is_empty:
            log.warning("The mask has no valid pixel.")

        metadata = {
            "version": __version__,
            "command": "vectorize",
            "mask": make_stored_name(source),
            "mask_trail": hash_path_components(source),
            "binary": raster.binary,
            "threshold": settings.threshold,
            "max_gap_m": settings.resolve_max_gap_m(binary=raster.binary),
            "road_values": list(road_values),
            "scale": scale,
            "nodata": nodata,
            "band": band,
            "resolution_m": round(grid.gsd_m, 4),
        }
        network = RoadNetwork(graph, metadata, target.files if target else ())
        if target and stage:
            write_layers(target, stage, network.tables, graph.crs, metadata)
    return network
