"""The QGIS Processing plugin. It runs the `roadextract` program and imports none of the library.

This code runs in QGIS's own Python, which may be as old as 3.8.
"""

from typing import Any


def classFactory(iface: Any) -> Any:
    from .plugin import Plugin

    return Plugin()
