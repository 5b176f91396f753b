"""Distributed data-parallel (DDP) training: a single process, or several launched by torchrun."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import cv2
import torch
from torch import distributed, nn

from roadextract.errors import RoadExtractError

T = TypeVar("T")


@dataclass(frozen=True)
class Distributed:
    device: torch.device
    rank: int = 0
    world_size: int = 1
    workers: int | None = None
    """Maximum number of cores per process. None means all."""

    @property
    def is_main(self) -> bool:
        """Only the main process writes files, validates and enforces the time budget."""
        return self.rank == 0

    def broadcast_value(self, value: T) -> T:
        """Return the main process's `value` in every process."""
        values = [value]
        if self.world_size > 1:
            distributed.broadcast_object_list(values, 0)
        return values[0]

    def wrap_network(self, network: nn.Module) -> nn.Module:
        """Wrap the network so that a backward pass averages its gradients over the processes."""
        if self.world_size == 1:
            return network
        # Only the main process's batch statistics are saved, so buffers need no broadcast.
        return nn.parallel.DistributedDataParallel(network, broadcast_buffers=False)


@contextmanager
def join_process_group(device: str, workers: int | None = None) -> Iterator[Distributed]:
    """Join the torchrun process group, if any, and limit this process to `workers` threads."""
    with ExitStack() as stack:
        if workers is not None:
            if workers < 1:
                raise RoadExtractError(f"--workers must be 1 or more, not {workers}.")
            for get_threads, set_threads in (
                (torch.get_num_threads, torch.set_num_threads),
                (cv2.getNumThreads, cv2.setNumThreads),
            ):
                stack.callback(set_threads, get_threads())
                set_threads(workers)
        if int(os.environ.get("WORLD_SIZE", "1")) == 1:
            yield Distributed(torch.device(device), workers=workers)
            return
        cuda = device.startswith("cuda")
        local_device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if cuda else torch.device("cpu")
        if cuda:
            torch.cuda.set_device(local_device)
        # The long timeout lets the other processes wait while the main process builds the tiles.
        distributed.init_process_group("nccl" if cuda else "gloo", timeout=timedelta(hours=12))
        stack.callback(distributed.destroy_process_group)
        yield Distributed(local_device, distributed.get_rank(), distributed.get_world_size(), workers)
