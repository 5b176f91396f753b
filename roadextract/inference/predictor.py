"""From a planned scene to its blended probability: resuming, disk space checks and local thread pools."""

import logging
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from roadextract.errors import RoadExtractError
from roadextract.graph import GraphSettings
from roadextract.inference.blend import Blend
from roadextract.inference.blocks import Block, compute_block, plan_blocks
from roadextract.inference.engines import Engine, make_engine
from roadextract.inference.options import InferenceOptions
from roadextract.inference.resuming import collect_job_options, compute_job_key, prepare_block_directory
from roadextract.inference.views import VIEWS
from roadextract.model.store import Model
from roadextract.outputs.staging import Stage
from roadextract.runtime.devices import choose_device
from roadextract.runtime.parallel import count_cpus, release_freed_memory
from roadextract.runtime.progress import make_progress_bar
from roadextract.scene.decode import get_value_type
from roadextract.scene.plan import Plan
from roadextract.scene.scene import Scene, open_scene

log = logging.getLogger(__name__)

# Break-even cost: a laptop CPU computes this in about the time of importing torch and initialising a GPU.
MIN_GPU_GMAC = 500
MAX_WORKERS = 16  # Each holds a window's activations. Further cores become intra-op threads.


class Predictor:
    """A model on a device. It loads the model once, however many scenes it is given."""

    def __init__(self, model: Model, options: InferenceOptions) -> None:
        self.model, self.options = model, options
        self._engine: Engine | None = None
        # An explicit device is validated now; `auto` is resolved once the job's size is known.
        self.device = "dask" if options.scheduler else choose_device(options.device, prefer_gpu=False)

    @contextmanager
    def predict_scene(
        self, plan: Plan, stage: Stage | None = None, *, progress: bool = True, overwrite: bool = False
    ) -> Iterator[Blend]:
        """With a `stage`, finished blocks are kept in it, and those of an interrupted run are used.

        `overwrite` allows discarding those of a run with other options.
        """
        if stage is None:
            with TemporaryDirectory(prefix="roadextract-") as name:
                stage = Stage(Path(name))
                stage.scratch.mkdir()
                yield self._compute_blend(plan, stage, progress, overwrite)
        else:
            yield self._compute_blend(plan, stage, progress, overwrite)

    def release_engine(self) -> None:
        """Unload the model, to lower the peak memory of the later stages."""
        self._engine = None
        release_freed_memory()

    def _compute_blend(self, plan: Plan, stage: Stage, progress: bool, overwrite: bool) -> Blend:
        options = self.options
        _check_disk(stage, _estimate_spill_bytes(plan))
        with open_scene(plan, self.model.card.tone, stage.scratch) as scene:
            blocks = plan_blocks(scene, options, self.model.card.outputs)
            window_count = sum(len(block.windows) for block in blocks)
            if not options.scheduler and not self._engine:
                pass_count = window_count * len(VIEWS[options.tta])
                gmac = self.model.card.gmac * pass_count * (options.window_px / 512) ** 2
                self.device = choose_device(options.device, prefer_gpu=gmac > MIN_GPU_GMAC)
            job = scene.plan, self.model, options, self.device.partition(":")[0]
            key = compute_job_key(*job)
            job_options = collect_job_options(*job)
            directory = prepare_block_directory(stage.blocks, key, job_options, overwrite=overwrite)
            blend = Blend(scene.plan, blocks, directory)
            todo = [block for block in blocks if not blend.has_block(block)]
            if len(todo) < len(blocks):
                log.info("Resuming: %d of %d blocks are done already.", len(blocks) - len(todo), len(blocks))
                if key.unverified:
                    log.warning(
                        "%s has no modification time, so only a sample is verified as unchanged. "
                        "If it has changed, delete %s and run again.",
                        key.unverified[0],
                        stage.directory,
                    )
            # 2 bytes per uint16 sum, plus 10% for the output files.
            _check_disk(stage, 2.2 * sum(block.size for block in todo) * scene.plan.valid_fraction)
            km2 = scene.footprint_px.area * scene.grid.gsd_m**2 / 1e6
            remaining = sum(len(block.windows) for block in todo)
            done_km2 = km2 * (1 - remaining / max(window_count, 1))
            with make_progress_bar(
                km2, "km²", visible=progress and remaining > 0, digits=2, done=done_km2
            ) as bar:
                lock = threading.Lock()

                def advance_progress(count: int) -> None:
                    with lock:
                        bar.update(min(km2 * count / window_count, km2 - bar.n))

                if options.scheduler:
                    from roadextract.inference.cluster import run_on_cluster

                    for block, sums in run_on_cluster(todo, scene.plan, self.model, options):
                        blend.save_block(block, sums)
                        advance_progress(len(block.windows))
                elif todo:
                    self._run_locally(todo, scene, blend, advance_progress)
        return blend

    def _run_locally(
        self, blocks: Sequence[Block], scene: Scene, blend: Blend, advance: Callable[[int], None]
    ) -> None:
        options = self.options
        workers = options.workers or min(count_cpus(), MAX_WORKERS)
        workers = min(workers, sum(len(block.windows) for block in blocks))
        threads = 1 if options.workers else max(1, count_cpus() // workers)
        engine = self._engine = self._engine or make_engine(self.model, self.device, options, threads)

        def finish_block(block: Block) -> None:
            blend.save_block(block, compute_block(block, scene, engine, options, window_pool.map, advance))

        # Two blocks at a time: the next one's windows keep the cores busy while this one is written.
        window_pool, block_pool = ThreadPoolExecutor(workers), ThreadPoolExecutor(2)
        try:
            for _ in block_pool.map(finish_block, blocks):
                pass
        finally:
            block_pool.shutdown(wait=False, cancel_futures=True)
            window_pool.shutdown(cancel_futures=True)
            block_pool.shutdown()


def _estimate_spill_bytes(plan: Plan) -> float:
    """Estimate the disk space for the decoded pixels of striped sources, which are cached on disk."""
    total = 0.0
    for source in (source for source in plan.sources if source.striped):
        dtype, bands = get_value_type(source)
        rows = source.reduced.height if source.stream else min(source.reduced.height, 2 * plan.grid.height)
        total += rows * source.reduced.width * bands * dtype.itemsize
    return total


def _check_disk(stage: Stage, needed_bytes: float) -> None:
    if needed_bytes > (free_bytes := shutil.disk_usage(stage.directory).free):
        raise RoadExtractError(
            f"This run needs {needed_bytes / 1e6:,.0f} MB of working space in {stage.directory.parent}, "
            f"which has {free_bytes / 1e6:,.0f} MB free. Choose another disk with -o, or a part with --aoi."
        )


def make_graph_settings(model: Model, threshold: float | None, max_gap_m: float | None) -> GraphSettings:
    return GraphSettings(
        threshold=model.card.threshold if threshold is None else threshold,
        max_gap_m=max_gap_m,
        measure_width=model.card.label_kind == "surface",
    )
