"""Timing whole processes, and installing the peers that they are timed against. Linux and macOS."""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

WORK = Path(__file__).parent / "work"
LONG_S = 15
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # An installed program does not compile itself at each start.


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float
    stdout: str


def make_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that holds massachusetts/")
    return parser


def measure_process(*arguments, repeats=1):
    """The Python process with the median time. A long one has low variance, and runs once."""
    costs = [_measure_once(arguments)]
    if costs[0].wall_s < LONG_S:
        costs += [_measure_once(arguments) for _ in range(repeats - 1)]
    return sorted(costs)[len(costs) // 2]


def call_in_subprocess(function, *arguments):
    """Call it in another process. A child's peak memory starts at its parent's, so this one stays small."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def build_command(*arguments):
    """Python's arguments for a quiet run of the program."""
    return "-m", "roadextract", *arguments, "-q"


def build_predict_command(directory):
    """A `predict` on the CPU into `directory`, without the scene argument."""
    return build_command("predict", "-o", f"{directory}/r.gpkg", "--overwrite", "--device", "cpu")


def _measure_once(arguments):
    start = time.perf_counter()
    with subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True
    ) as process:
        stdout = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("A measured command failed.")
    peak_mb = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, peak_mb, stdout)


def print_costs(costs):
    print(f"{'':36}{'wall s':>9}{'CPU s':>9}{'peak MB':>9}")
    for name, cost in costs.items():
        print(f"{name:36}{cost.wall_s:9.2f}{cost.cpu_s:9.2f}{cost.peak_mb:9.0f}")


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading(*cells):
    """Print one line of a Markdown table."""
    print_row(*cells)
    print("|" + "---|" * len(cells), flush=True)


def install_peer(name, *requirements):
    """Return a directory for `sys.path`, isolated from the project's environment."""
    directory = WORK / "peers" / name
    if not directory.is_dir():
        options = "-q", "--no-deps", "--ignore-requires-python", "--target", directory
        subprocess.run([sys.executable, "-m", "pip", "install", *options, *requirements], check=True)
    return directory


def install_sknw():
    return install_peer("sknw", "sknw==0.15", "numba==0.68.1", "llvmlite==0.50.0")
