"""`roadextract update`."""

from pathlib import Path
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import Command, Report


@click.command(cls=Command)
@click.argument("map")
@click.argument("diff", type=click.Path(path_type=Path))
@options.output
@options.overwrite
@options.input_option("--accept", metavar="SQL", help='Also add these unless rejected: "rank <= 20".')
@options.input_option("--map-layer", metavar="NAME", help="Layer of MAP.  [default: the compared one]")
def update(map: str, map_layer: str | None = None, **settings: Any) -> Report:
    """Write a copy of a map with the accepted roads joined in.

    MAP is the map that was compared, and is never changed. DIFF is what compare wrote. The rows of its layer
    `new` whose status is accept are added, and the map's lines are cut where they meet them.

    \b
    Examples:
      roadextract update map.gpkg diff.gpkg -o updated.gpkg
      roadextract update map.gpkg diff.gpkg -o updated.gpkg --accept "rank <= 20"
    """
    from roadextract.api.update import VectorSource, update

    result = update(VectorSource(map, map_layer), **settings)
    data = {**result.summary(), "files": result.files[::-1], "metadata": result.metadata}
    return Report(data, f"{settings['output']}: {result}.")
