"""Running the command, and finding the optional real data."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from click.testing import CliRunner

from roadextract.cli import main

SHARED = Path(__file__).parents[2] / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the real data in ../shared")


def run_command(*args):
    """Run a command that must succeed, and return its JSON."""
    result = CliRunner().invoke(main, [*map(str, args), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def run_failing_command(*args):
    """Run a command that must fail, and return its one-line error."""
    result = CliRunner().invoke(main, [*map(str, args), "-q"], catch_exceptions=False)
    assert result.exit_code != 0, result.output
    (line,) = result.stderr.splitlines()
    return line


def build_command_line(*args):
    return [sys.executable, "-m", "roadextract", *map(str, args)]


def run_process(*args, **options):
    return subprocess.run(
        build_command_line(*args), capture_output=True, encoding="utf-8", timeout=240, **options
    )


def wait_until(condition, process):
    """Poll `condition` until it is true. Fail on timeout, or if `process` exits."""
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.005)
