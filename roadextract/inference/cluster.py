"""Computing blocks on a Dask cluster. Workers read the scene and the model; only the client writes."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from uuid import uuid4

import rasterio

from roadextract import __version__
from roadextract.errors import RoadExtractError
from roadextract.inference.blocks import Block, Sums, compute_block
from roadextract.inference.engines import Engine, make_engine
from roadextract.inference.options import InferenceOptions
from roadextract.io.http import read_credentials
from roadextract.model.store import BUNDLED_DIRECTORY, Model, load_model
from roadextract.runtime.devices import choose_device
from roadextract.scene.cells import CellCache
from roadextract.scene.plan import Plan
from roadextract.scene.scene import Scene

log = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 10


@dataclass(frozen=True)
class _Job:
    """All that a worker needs to open the scene and the model for itself."""

    token: str
    plan: Plan
    model: str
    digest: str
    version: str
    options: InferenceOptions
    credentials: dict[str, str] = field(repr=False)


def run_on_cluster(
    blocks: Sequence[Block], plan: Plan, model: Model, options: InferenceOptions
) -> Iterator[tuple[Block, Sums | None]]:
    """Yield each block with its sums, in the order in which they finish."""
    try:
        import distributed
    except ImportError:
        raise RoadExtractError("--scheduler needs Dask: pip install distributed") from None
    name = model.name if model.folder.parent == BUNDLED_DIRECTORY.resolve() else str(model.folder)
    job = _Job(uuid4().hex, plan, name, model.digest, __version__, options, read_credentials())
    try:
        client = distributed.Client(options.scheduler, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RoadExtractError(
            f"No Dask scheduler responds at --scheduler {options.scheduler}: {error}"
        ) from error
    with client:
        try:
            if not client.nthreads():  # An adaptive cluster starts workers only once it has tasks.
                log.info("The Dask cluster has no worker yet. Waiting for one.")
            # The job is sent as a task, because scattered data is lost with the worker that holds it.
            job_future = client.submit(_return_job, job, key=f"job-{job.token}")
            pending, running = iter(blocks), distributed.as_completed(loop=client.loop)
            in_flight: dict[str, Block] = {}
            while True:
                # Backpressure: limit the tasks in flight, so that results do not fill the workers' memory.
                free_slots = 2 * max(1, sum(client.nthreads().values())) - len(in_flight)
                for block in islice(pending, max(free_slots, 0)):
                    key = f"block-{job.token}-{block.name}"
                    in_flight[key] = block
                    running.add(client.submit(_compute_on_worker, job_future, block, key=key))
                if not in_flight:
                    return
                future = next(running)
                yield in_flight.pop(future.key), future.result()
        except (distributed.KilledWorker, distributed.CancelledError, TimeoutError, OSError) as error:
            raise RoadExtractError(
                f"The Dask cluster failed ({error}). Finished work is kept for the same command."
            ) from error


def _return_job(job: _Job) -> _Job:
    return job


_open_jobs: OrderedDict[str, tuple[Scene, Engine]] = OrderedDict()
_lock = threading.Lock()


def _compute_on_worker(job: _Job, block: Block) -> Sums | None:
    with _lock:
        if job.token not in _open_jobs:
            model = load_model(job.model)
            if (model.digest, __version__) != (job.digest, job.version):
                raise RoadExtractError("A Dask worker has another version of roadextract or of the model.")
            engine = make_engine(model, choose_device(job.options.device), job.options)
            _open_jobs[job.token] = Scene(job.plan, CellCache()), engine
            if len(_open_jobs) > 2:  # A scene's files close when the last block that uses it ends.
                _open_jobs.popitem(last=False)
        scene, engine = _open_jobs[job.token]
    with rasterio.Env(**job.credentials):  # GDAL needs them to read a remote file.
        return compute_block(block, scene, engine, job.options)
