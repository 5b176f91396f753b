"""The `roadextract` command. Its modules import only click until a command runs."""

import click

from roadextract import __version__
from roadextract.cli.compare import compare
from roadextract.cli.evaluate import evaluate
from roadextract.cli.info import info
from roadextract.cli.predict import predict
from roadextract.cli.program import Program
from roadextract.cli.qgis_plugin import qgis_plugin
from roadextract.cli.train import train
from roadextract.cli.update import update
from roadextract.cli.vectorize import vectorize


@click.group(
    cls=Program,
    commands=[predict, vectorize, compare, update, train, evaluate, info, qgis_plugin],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="roadextract")
def main() -> None:
    """Turn aerial and satellite imagery into a routable road network."""
