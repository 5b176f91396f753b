"""The click classes of the program: help layout, logging, error reporting and process settings."""

import io
import json
import logging
import os
import sys
from contextlib import nullcontext
from importlib import import_module
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

from roadextract.errors import RoadExtractError, use_cli_option_names
from roadextract.redaction import redact_text
from roadextract.runtime.supervision import JsonLogHandler, interrupt_on_stdin_close, is_supervised


class Report(NamedTuple):
    """A command's result: `data` is printed with --json, and `text` otherwise."""

    data: dict[str, Any]
    text: str


class GroupedOption(click.Option):
    """An option that --help lists under the heading `group`."""

    def __init__(self, *args: Any, group: str, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.group = group


class Program(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        # Redirected output has a narrow encoding on Windows, and an unencodable name must not raise.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        # A supervisor passes file names verbatim, but on Windows click would expand [, ~ and % in them.
        return super().main(*args, windows_expand_args=not is_supervised(), **options)

    def invoke(self, ctx: click.Context) -> Any:
        if {"PROJ_DATA", "PROJ_LIB"} & os.environ.keys():
            from roadextract.io.raster import use_bundled_proj_data

            use_bundled_proj_data()
        try:
            return super().invoke(ctx)
        except click.UsageError as error:  # It may quote an argument.
            if redact_text(error.message) == error.message:
                raise
            raise click.UsageError(redact_text(error.format_message()), error.ctx) from None


class Command(click.Command):
    """A command with -v, -q and --json, whose callback returns a `Report`.

    The callback receives only the parameters on the command line, so the API's defaults apply to the rest.
    """

    def __init__(self, *args: Any, **settings: Any) -> None:
        super().__init__(*args, **settings)
        self.params += [
            click.Option(["-v", "--verbose"], is_flag=True, help="Log debug messages and tracebacks."),
            click.Option(["-q", "--quiet"], is_flag=True, help="Print only warnings and the result."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print the result as one JSON object."),
        ]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        groups: dict[str, list[tuple[str, str]]] = {}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (record := option.get_help_record(ctx)):
                groups.setdefault(getattr(option, "group", "General"), []).append(record)
        for title, records in groups.items():
            with formatter.section(f"{title} options"):
                formatter.write_dl(records, col_max=34)

    @use_cli_option_names()
    def invoke(self, ctx: click.Context) -> None:
        verbose, quiet, as_json = map(ctx.params.pop, ("verbose", "quiet", "as_json"))
        get_source = ctx.get_parameter_source
        ctx.params = {
            key: value for key, value in ctx.params.items() if get_source(key) != ParameterSource.DEFAULT
        }
        log = logging.getLogger("roadextract")
        handler = JsonLogHandler() if is_supervised() else logging.StreamHandler(sys.stderr)
        log.addHandler(handler)
        log.setLevel(logging.DEBUG if verbose else logging.WARNING if quiet else logging.INFO)
        try:
            with interrupt_on_stdin_close() if is_supervised() else nullcontext():
                report = super().invoke(ctx)
        except (RoadExtractError, OSError) as error:
            log.debug("Traceback of the error:", exc_info=True)
            raise click.ClickException(" ".join(str(error).split())) from error
        except UnicodeEncodeError as error:
            raise click.ClickException(f"GDAL needs names in UTF-8. Rename {error.object!a}.") from error
        finally:
            log.removeHandler(handler)
            log.setLevel(logging.NOTSET)
        if report:
            click.echo(json.dumps(report.data, default=str) if as_json else report.text)


class LeanCommand(Command):
    """A command that manages its own thread pools and stores layers as NumPy arrays, without GeoPandas."""

    def invoke(self, ctx: click.Context) -> None:
        # These libraries' thread pools would oversubscribe the CPU cores.
        for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):
            os.environ.setdefault(name, "1")
        from roadextract.runtime.parallel import reuse_freed_memory

        reuse_freed_memory()
        _import_pyogrio_without_geopandas()
        super().invoke(ctx)


def _import_pyogrio_without_geopandas() -> None:
    """pyogrio imports GeoPandas if it can, for functions that we never call, and has no setting against it.

    That would add a sixth to a small scene's time, and over a tenth to a large one's memory.
    """
    blocked_modules = {"geopandas", "pandas", "pyarrow"} - sys.modules.keys()
    modules: dict[str, Any] = sys.modules
    modules.update(dict.fromkeys(blocked_modules))
    try:
        import_module("pyogrio")
    finally:
        for name in blocked_modules:
            del modules[name]
