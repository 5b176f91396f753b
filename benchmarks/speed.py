"""Every speed target as one Markdown table: whole processes, side by side.

    python benchmarks/speed.py DATA [--rows geoai engine ...]

Inputs and peers are made once, in benchmarks/work/. docs/benchmarks.md gives the method.
"""

import json
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import peers
from measuring import (
    WORK,
    build_command,
    build_predict_command,
    call_in_subprocess,
    make_parser,
    measure_process,
    print_heading,
    print_row,
)
from mosaics import TILE_PX, TOWN_MPX, convert_mosaic, make_mosaic, make_town_mask
from streets import write_pair

from roadextract.runtime.devices import choose_device

ONE_VIEW = "--tta", "none", "--overlap", 128


class Row(NamedTuple):
    job: str
    actual: str
    reference: str
    ratio: str
    target: str
    met: bool | None
    km2_per_hour: float | None = None

    def format_cells(self):
        status = {True: "met", False: "**missed**", None: "not measured"}[self.met]
        return *self[:5], status, f"{self.km2_per_hour:,.0f}" if self.km2_per_hour else ""


def compute_area_km2(side):
    return (side * TILE_PX) ** 2 / 1e6


def compute_rate(side, cost):
    return compute_area_km2(side) / cost.wall_s * 3600


def compare_with_peer(job, area_km2, own, name, baseline):
    """The row of a job that should be six times as fast as a peer, in a quarter of its memory."""
    speed, memory = baseline.wall_s / own.wall_s, baseline.peak_mb / own.peak_mb
    return Row(
        job,
        f"{own.wall_s:.1f} s, {own.peak_mb:,.0f} MB",
        f"{name}: {baseline.wall_s:.1f} s, {baseline.peak_mb:,.0f} MB",
        f"{speed:.2f}x as fast, 1/{memory:.1f} of the memory",
        "6x, 1/4",
        speed >= 6 and memory >= 4,
        area_km2 / own.wall_s * 3600,
    )


class Bench:
    """A method for each choice of `--rows`, which yields its rows."""

    def __init__(self, data, directory, repeats):
        self.data, self.directory = data, directory
        self.measure = cache(lambda *arguments: measure_process(*arguments, repeats=repeats))

    def make_scene(self, side, labels=False):
        return call_in_subprocess(make_mosaic, self.data, side, labels)

    def measure_predict(self, scene, *options):
        return self.measure(*build_predict_command(self.directory), scene, *options)

    def measure_peer(self, name, *arguments):
        if name in peers.INSTALL:
            peers.INSTALL[name]()
        return self.measure(peers.__file__, name, *arguments)

    def geoai(self, side=6):
        scene = self.make_scene(side)
        own, baseline = (
            self.measure_predict(scene, *ONE_VIEW),
            self.measure_peer("geoai", scene, self.directory / "geoai.tif"),
        )
        job = f"`predict --tta none --overlap 128`, {compute_area_km2(side):.0f} Mpx"
        yield compare_with_peer(job, compute_area_km2(side), own, "geoai 0.43.1", baseline)

    def int8(self):
        scoring = build_command(
            "evaluate", self.data / "massachusetts", *ONE_VIEW, "--device", "cpu", "--json"
        )
        own, exact = (
            json.loads(measure_process(*scoring, *option).stdout)["centreline_f1"]
            for option in ((), ("--float32",))
        )
        yield Row(
            "Centreline F1 with those options",
            f"{own:.4f}",
            f"`--float32`: {exact:.4f}",
            f"{own - exact:+.4f}",
            "-0.005",
            own >= exact - 0.005,
        )

    def pipeline(self, side=4):
        own_s, bare_s = (
            float(self.measure_peer(name, self.make_scene(side), self.directory / file).stdout)
            for name, file in (("free_network", "free.gpkg"), ("bare_mask", "bare.tif"))
        )
        yield Row(
            f"`predict` with a network that costs nothing, {compute_area_km2(side):.0f} Mpx",
            f"{own_s:.2f} s, {compute_area_km2(side) / own_s:.0f} Mpx/s",
            f"decoding and writing a mask: {bare_s:.2f} s",
            f"{own_s / bare_s:.1f}x the time",
            "1.5x, or 70 Mpx/s",
            own_s <= 1.5 * bare_s or compute_area_km2(side) / own_s >= 70,
            compute_area_km2(side) / own_s * 3600,
        )

    def engine(self, side=6):
        scene = self.make_scene(side)
        windows = json.loads(measure_process(*build_command("info", scene, *ONE_VIEW, "--json")).stdout)[
            "windows"
        ]
        own, bare = self.measure_predict(scene, *ONE_VIEW), self.measure_peer("engine", scene, windows)
        fraction = bare.wall_s / own.wall_s
        yield Row(
            f"`predict --tta none --overlap 128`, {windows} windows",
            f"{own.wall_s:.1f} s",
            f"the bare engine: {bare.wall_s:.1f} s",
            f"{fraction:.0%} of its rate",
            "80%",
            fraction >= 0.8,
            compute_rate(side, own),
        )

    def degrees(self):
        yield self._measure_form("degrees", "in degrees", 6)

    def fine(self):
        yield self._measure_form("15cm", "at 15 cm", 2)

    def striped(self):
        yield self._measure_form("striped", "striped", 6)

    def _measure_form(self, form, tokens, side):
        tiled = self.make_scene(side)
        scene = call_in_subprocess(convert_mosaic, tiled, form)
        plain, own, read_s = (
            self.measure_predict(tiled),
            self.measure_predict(scene),
            float(self.measure_peer("read", scene).stdout),
        )
        ratio = own.wall_s / (plain.wall_s + read_s)
        return Row(
            f"`predict`, {compute_area_km2(side):.0f} km² {tokens}",
            f"{own.wall_s:.1f} s",
            f"tiled at 1 m: {plain.wall_s:.1f} s, and a read: {read_s:.1f} s",
            f"{ratio:.2f}x the time",
            "1.3x",
            ratio <= 1.3,
            compute_rate(side, own),
        )

    def vectorize(self):
        for name, area_km2, mask in (
            ("Massachusetts", compute_area_km2(10), self.make_scene(10, labels=True)),
            ("Pardubice", TOWN_MPX, call_in_subprocess(make_town_mask, self.data)),
        ):
            # A new name each time, since checking an old output before replacing it is no part of the job.
            output = self.directory / f"{name}.gpkg"
            own = measure_process(*build_command("vectorize", mask, "-o", output))
            baseline = self.measure_peer("sknw", mask, self.directory / "sknw.gpkg")
            job = f"`vectorize`, {name}, {area_km2:.0f} Mpx"
            yield compare_with_peer(job, area_km2, own, "`skeletonize` + `sknw`", baseline)

    def apls(self):
        truth, proposal = call_in_subprocess(write_pair, "town", 28)
        own = self.measure(*build_command("evaluate", "--truth", truth, "--proposal", proposal, "--json"))
        baseline = self.measure_peer("apls", truth, proposal)
        shown = [
            f"{cost.wall_s:.1f} s, APLS {json.loads(cost.stdout)['apls']:.3f}" for cost in (own, baseline)
        ]
        speed = baseline.wall_s / own.wall_s
        yield Row(
            "`evaluate`, a generated town",
            shown[0],
            f"`apls` 0.1.0: {shown[1]}",
            f"{speed:.0f}x as fast",
            "20x",
            speed >= 20,
        )

    def start(self):
        for job, cost, limit_s in (
            ("`--help`", self.measure("-m", "roadextract", "--help"), 0.2),
            (
                "`predict`, one window",
                self.measure_predict(call_in_subprocess(convert_mosaic, self.make_scene(1), "window")),
                1.5,
            ),
        ):
            yield Row(job, f"{cost.wall_s:.2f} s", "", "", f"{limit_s} s", cost.wall_s <= limit_s)

    def cuda(self):
        measured = (
            call_in_subprocess(_measure_cuda_ms)
            if call_in_subprocess(choose_device, "auto").startswith("cuda")
            else {}
        )
        for views in (1, 24):
            job = f"DSWFNet on CUDA, {views} view{'s' * (views > 1)}"
            if views not in measured:
                yield Row(job, "", "", "", "4x", None)
                continue
            eager_ms, engine_ms = measured[views]
            yield Row(
                job,
                f"{engine_ms:.2f} ms a window",
                f"eager float32: {eager_ms:.2f} ms",
                f"{eager_ms / engine_ms:.2f}x as fast",
                "4x",
                eager_ms / engine_ms >= 4,
                512**2 / 1e6 / engine_ms * 3.6e6,
            )


ROWS = (
    "geoai",
    "int8",
    "pipeline",
    "engine",
    "degrees",
    "fine",
    "striped",
    "vectorize",
    "apls",
    "start",
    "cuda",
)


def _measure_cuda_ms():
    import cuda_speed

    return cuda_speed.measure_speeds()


def main():
    parser = make_parser(__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--repeats", type=int, default=3, help="runs of which the median is taken")
    args = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        bench = Bench(args.data, Path(directory), args.repeats)
        print_heading("Job", "Ours", "Beside", "Ratio", "Target", "Result", "km² an hour")
        for name in args.rows:
            for row in getattr(bench, name)():
                print_row(*row.format_cells())


if __name__ == "__main__":
    main()
