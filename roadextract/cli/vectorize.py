"""`roadextract vectorize`."""

from pathlib import Path
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import LeanCommand, Report


@click.command(cls=LeanCommand)
@click.argument("mask")
@options.output
@options.overwrite
@options.graph
@options.mask_values
@options.mask_option("--nodata", **options.PIXEL_VALUE, help="NoData value of MASK.")
@options.georeference
def vectorize(**settings: Any) -> Report:
    """Turn a road mask or probability raster into a routable network.

    MASK may hold 0/1, 0/255, a palette or probabilities from 0 to 1, from any model and in any CRS.

    \b
    Examples:
      roadextract vectorize mask.tif -o roads.gpkg
      roadextract vectorize landcover.tif --road-value 3 -o roads.gpkg
    """
    from roadextract.api.vectorize import vectorize

    network = vectorize(**settings)
    data = {**network.summary(), "files": network.files, "metadata": network.metadata}
    return Report(data, format_network_summary(data, network.files))


def format_network_summary(summary: dict[str, Any], files: tuple[Path, ...]) -> str:
    counts = "Roads: {roads:,} ({length_km:,.2f} km)\nNodes: {nodes:,}\nConnected components: {components:,}"
    return f"{counts.format_map(summary)}\nFiles: {', '.join(map(str, files))}"
