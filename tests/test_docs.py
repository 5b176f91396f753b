"""The manual's links, source paths, command examples and version numbers match the repository."""

import re
from pathlib import Path

import click
import pytest

import roadextract
from roadextract.cli import main

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def read_text(path):
    return (ROOT / path).read_text(encoding="utf-8")


def find_anchors(page):
    if page.name == "commands.md":  # docs/hooks.py generates its headings.
        return set(main.commands)
    headings = re.findall(r"^#+ (.*)", read_text(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def list_option_names(command):
    return {name for parameter in command.get_params(click.Context(command)) for name in parameter.opts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for file_name, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", read_text(page)):
        target = page.parent / file_name if file_name else page
        assert target.exists(), file_name
        assert not anchor or anchor in find_anchors(target), f"{file_name}#{anchor}"


@pytest.mark.parametrize("page", ["docs/architecture.md", "CONTRIBUTING.md"])
def test_source_paths_exist(page):
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", read_text(page))
    assert len(paths) > 10
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "roadextract" / path).exists())
    ] == []


def test_command_examples_use_existing_options():
    text = "\n".join(map(read_text, PAGES))
    examples = re.findall(rf"(?:^|`)roadextract ({'|'.join(main.commands)}) ([^`\n]*)", text, re.MULTILINE)
    assert len(examples) > 20
    for name, arguments in examples:
        assert set(re.findall(r"--[\w-]+", arguments)) <= list_option_names(main.commands[name]), arguments


def test_citation_and_changelog_state_package_version():
    assert f"\nversion: {roadextract.__version__}\n" in read_text("CITATION.cff")
    assert f"\n## {roadextract.__version__}\n" in read_text("CHANGELOG.md")
