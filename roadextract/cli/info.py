"""`roadextract info`."""

from collections.abc import Iterator
from typing import Any

import click

from roadextract.cli import options
from roadextract.cli.program import Command, Report
from roadextract.nets.registry import ARCHITECTURES


@click.command(cls=Command, epilog=f"ARCH is one of: {', '.join(ARCHITECTURES)}.")
@click.argument("subject", nargs=-1, required=True, metavar="SCENE...|MODEL|ARCH")
@options.inference
@options.reading
@options.scene
@options.area
def info(subject: tuple[str, ...], **settings: Any) -> Report:
    """Describe a scene, a model or an architecture.

    MODEL is 'default', a model directory or a training run.

    \b
    Examples:
      roadextract info scene.tif
      roadextract info accurate
    """
    from roadextract.api.info import info

    description = info(subject, **settings)
    return Report(description, "\n".join(_format_lines(description)))


def _format_lines(description: dict[str, Any], indent: str = "") -> Iterator[str]:
    for key, value in description.items():
        tables = [value] if isinstance(value, dict) else value if isinstance(value, list) else []
        if tables and isinstance(tables[0], dict):
            yield indent + key
            for table in tables:
                yield from _format_lines(table, indent + "  ")
        else:
            text = ", ".join(map(str, value)) if isinstance(value, list) else value
            text = "none" if text in (None, "") else text
            yield (f"{indent + key:18} {text:,}" if isinstance(text, int) else f"{indent + key:18} {text}")
