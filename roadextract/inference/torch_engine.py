"""The engine for GPUs. A window is uploaded once, as uint8, and only the mean of its views is downloaded."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from roadextract.errors import RoadExtractError
from roadextract.inference.base_engine import Engine
from roadextract.inference.views import VIEWS, View
from roadextract.model.store import Model

log = logging.getLogger(__name__)

BYTES_PER_PX = 1000  # The full DSWFNet takes about two thirds of this in float32.
MAX_BATCH_PX = 32 * 512**2  # This leaves most of a large GPU's memory to others.


class TorchEngine(Engine):
    def __init__(self, model: Model, device: str, *, half: bool = True) -> None:
        """`half` lets a CUDA device work in float16."""
        self._device = torch.device(device)
        self._cuda = self._device.type == "cuda"
        self.batch = 1 if device == "cpu" else 16
        self._half = half and self._cuda
        layout = torch.channels_last if self._cuda else torch.contiguous_format
        self._network = model.to_torch(all_outputs=True).to(device, memory_format=layout)  # type: ignore[call-overload]
        free_bytes = torch.cuda.mem_get_info(device)[0] if self._cuda else 0
        self._batch_px = min(free_bytes // BYTES_PER_PX, MAX_BATCH_PX) if self._cuda else self.batch * 512**2
        # One thread launches everything: cuDNN caches its convolution plans per thread.
        self._launcher = ThreadPoolExecutor(1)

    def predict_windows(
        self, rgb: NDArray[np.uint8], views: Sequence[View] = VIEWS["none"]
    ) -> list[NDArray[np.float32]]:
        half = self._half
        means = self._average_views(rgb, views)
        if half and any(np.isnan(mean.max()) for mean in means):
            log.info("This model overflows in float16, so it runs in float32.")
            self._half = False
            return self._average_views(rgb, views)
        return means

    def _average_views(self, rgb: NDArray[np.uint8], views: Sequence[View]) -> list[NDArray[np.float32]]:
        windows = torch.from_numpy(rgb).pin_memory() if self._cuda else torch.from_numpy(rgb)
        means, copy_event = self._launcher.submit(self._launch_kernels, windows, views).result()
        if copy_event:  # While this thread waits, the next one's windows are queued.
            copy_event.synchronize()
        return [mean.numpy() for mean in means]

    @torch.inference_mode()
    def _launch_kernels(
        self, windows: Tensor, views: Sequence[View]
    ) -> tuple[list[Tensor], torch.cuda.Event | None]:
        # TF32 has a 10-bit mantissa, which would make float32 on a GPU differ from a CPU's.
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            planes = windows.to(self._device, non_blocking=self._cuda).permute(0, 3, 1, 2) / 255
            groups = groupby(views, lambda view: (view.scale, view.transpose))
            sums = [self._sum_flipped_views(planes, list(group)) for _, group in groups]
        totals = [torch.stack(parts).sum(0) for parts in zip(*sums, strict=True)]
        means = [(total / len(views)).contiguous().to("cpu", non_blocking=self._cuda) for total in totals]
        return means, torch.cuda.current_stream(self._device).record_event() if self._cuda else None

    def _sum_flipped_views(self, planes: Tensor, views: list[View]) -> list[Tensor]:
        """Each output's sum over views that differ only in their flips, and so can share a batch."""
        height, width = planes.shape[2:]
        inputs = _resize_planes(planes, views[0].get_scaled_size(height, width))
        inputs = inputs.transpose(2, 3) if views[0].transpose else inputs
        flips = [[2] * view.flip_rows + [3] * view.flip_columns for view in views]
        sums = []
        for output in self._compute_probabilities(torch.cat([inputs.flip(axes) for axes in flips])):
            predictions, stride = output.split(len(planes)), inputs.shape[2] // output.shape[2]
            total = torch.stack(list(map(Tensor.flip, predictions, flips))).sum(0)
            total = total.transpose(2, 3) if views[0].transpose else total
            sums.append(_resize_planes(total, (height // stride, width // stride)))
        return sums

    def _compute_probabilities(self, planes: Tensor) -> list[Tensor]:
        """Run the network, and permanently halve the batch size on each out-of-memory error."""
        window_area_px = planes[0, 0].numel()
        planes = planes.contiguous(memory_format=torch.channels_last) if self._cuda else planes
        while True:
            batch_size = min(len(planes), max(1, self._batch_px // window_area_px))
            try:
                with torch.autocast("cuda", torch.float16, enabled=self._half):
                    logits = [self._network(part) for part in planes.split(batch_size)]
                by_output = zip(*logits, strict=True) if isinstance(logits[0], tuple) else [logits]
                return [torch.cat(parts).float().sigmoid() for parts in by_output]
            except RuntimeError as error:
                if "out of memory" not in str(error):  # Only CUDA has an exception class for it.
                    raise
                if batch_size == 1:
                    raise RoadExtractError(
                        "The GPU's memory is full. Use a smaller --window, or --device cpu."
                    ) from None
                self._batch_px = batch_size // 2 * window_area_px


def _resize_planes(planes: Tensor, size: tuple[int, int]) -> Tensor:
    return planes if planes.shape[2:] == size else functional.interpolate(planes, size, mode="bilinear")
