"""MkDocs hooks that generate the reference pages from the code and add the repository's root pages."""

import functools
import inspect
import json
import re
import typing
from pathlib import Path

import click
import griffe
from mkdocs.structure.files import File
from pydantic import BaseModel

import roadextract
from roadextract.cli import main
from roadextract.training.recipe import Recipe

ROOT = Path(__file__).parents[1]
ROOT_PAGES = ("CHANGELOG.md", "CONTRIBUTING.md")


@functools.cache
def load_package() -> griffe.Module:
    """Parse the package's source, which has the attribute docstrings that imported objects lack."""
    return griffe.load("roadextract", search_paths=[ROOT])


def render_commands() -> str:
    """Return a Markdown section with the `--help` text of each command."""
    parent = click.Context(main, info_name="roadextract", terminal_width=76, **main.context_settings)
    sections = []
    for name, command in main.commands.items():
        help_text = command.get_help(click.Context(command, info_name=name, parent=parent))
        sections.append(f"## {name}\n\n```text\n{help_text}\n```")
    return "\n\n".join(sections)


def render_api() -> str:
    """Return mkdocstrings directives for the public names and the classes that public functions return."""
    members = [load_package()[name].final_target for name in roadextract.__all__]
    functions = [member for member in members if member.is_function]
    return_paths = [function.returns.canonical_path for function in functions]
    class_paths = [member.path for member in members if member.is_class]
    class_paths += [path for path in return_paths if path.startswith("roadextract.")]
    directives = [
        "## Functions",
        *(f"::: {function.path}" for function in functions),
        "## Classes",
        *(f"::: {path}" for path in dict.fromkeys(class_paths)),
    ]
    return "\n\n".join(directives)


def render_recipe_table(table: type[BaseModel] = Recipe, title: str = "Top-level keys") -> str:
    """Return a Markdown table of the keys of `table`, followed by a section for each nested table."""
    definition = load_package().modules_collection[f"{table.__module__}.{table.__name__}"]
    rows = ["| Key | Default | Description |", "|---|---|---|"]
    nested_sections = []
    for key, field in table.model_fields.items():
        types = (field.annotation, *typing.get_args(field.annotation))
        nested_tables = [item for item in types if inspect.isclass(item) and issubclass(item, BaseModel)]
        if nested_tables:
            is_array = typing.get_origin(field.annotation) is tuple
            nested_sections.append(
                render_recipe_table(nested_tables[0], f"`[[{key}]]`" if is_array else f"`[{key}]`")
            )
            continue
        docstring = definition[key].docstring
        description = " ".join(docstring.value.split()) if docstring else ""
        if typing.get_origin(field.annotation) is typing.Literal:
            description += f" Values: {', '.join(f'`{value}`' for value in types[1:])}."
        if field.is_required():
            default = "Required"
        else:
            default = "" if field.default in (None, "", (), {}) else f"`{json.dumps(field.default)}`"
        rows.append(f"| `{key}` | {default} | {description} |")
    summary = definition.docstring.value if definition.docstring else ""
    return "\n\n".join([f"## {title}", summary, "\n".join(rows), *nested_sections])


RENDERERS = {"commands": render_commands, "api": render_api, "recipes": render_recipe_table}


def on_files(files, config):
    for name in ROOT_PAGES:
        content = (ROOT / name).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, name, content=content))
    return files


def on_page_markdown(markdown, **_):
    for name in ROOT_PAGES:
        markdown = markdown.replace(f"](../{name}", f"]({name}")
    return re.sub(r"<!-- generate: (\w+) -->", lambda match: RENDERERS[match[1]](), markdown)
