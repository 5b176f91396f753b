"""`roadextract qgis-plugin`."""

from pathlib import Path

import click

from roadextract.cli import options
from roadextract.cli.program import Command, Report


@click.command("qgis-plugin", cls=Command)
@options.declare_output("The zip file to write.")
@options.overwrite
def qgis_plugin(output: Path, overwrite: bool = False) -> Report:
    """Write the QGIS Processing plugin as a zip.

    \b
    Example:
      roadextract qgis-plugin -o roadextract.zip
    """
    from roadextract.cli.plugin_zip import NAME, find_own_executable, write_plugin

    program = find_own_executable()
    write_plugin(output, program, overwrite=overwrite)
    return Report(
        {"files": [output], "plugin": NAME, "program": program},
        f"Wrote {output}. In QGIS: Plugins > Manage and Install Plugins > Install from ZIP.",
    )
