"""`roadextract compare`."""

from functools import partial
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import GroupedOption, LeanCommand, Report

option = partial(click.option, cls=GroupedOption, group="Comparison")
length_option = partial(option, **options.METRES)


@click.command(cls=LeanCommand)
@options.make_vector_argument("roads")
@options.make_vector_argument("map")
@options.output
@options.overwrite
@length_option("--tolerance", "tolerance_m", help="Maximum distance between matching roads.  [default: 6]")
@length_option("--min-length", "min_length_m", help="Shortest difference.  [default: max(2 x tolerance, 10)]")
@length_option("--max-offset", "max_offset_m", help="Largest offset to correct, or 0.  [default: 30]")
@option("--offset", type=options.Numbers(float), metavar="EAST,NORTH", help="Known offset of MAP, in metres.")
@option(
    "--mode",
    type=click.Choice(["auto", "map", "dates"]),
    help="Report every difference (map), or only clear changes between two runs (dates).  [default: auto]",
)
@option("--review", metavar="FILE", help="Earlier comparison whose review is carried over.")
@option("--map-bridges", metavar="SQL", help="Attribute filter for the bridges and tunnels of MAP.")
def compare(**settings: Any) -> Report:
    """Find the roads that a map lacks, and those that the imagery does not show.

    ROADS is what predict or vectorize wrote. MAP is a line layer in any CRS, an OpenStreetMap extract
    (.pbf or .osm) or an earlier run. Review the layer `new` in QGIS, then run update.

    \b
    Example:
      roadextract compare roads.gpkg map.gpkg -o diff.gpkg
    """
    from roadextract.api.compare import compare

    result = compare(**settings)
    data = {**result.summary(), "files": result.files[::-1], "metadata": result.metadata}
    return Report(data, f"{settings['output']}: {result}.")
