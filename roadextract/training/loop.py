"""The fit loop, with its optimisation step and its checkpoints. It has no geospatial dependency."""

import copy
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from roadextract.errors import RoadExtractError
from roadextract.runtime.progress import make_progress_bar
from roadextract.training.data.crops import Crops
from roadextract.training.data.tiles import Tile
from roadextract.training.distributed import Distributed
from roadextract.training.losses import compute_batch_loss
from roadextract.training.recipe import Recipe
from roadextract.training.schedule import compute_learning_rate, plan_total_steps
from roadextract.training.soap import Soap
from roadextract.training.validation import validate_network

log = logging.getLogger(__name__)

EMA_INTERVAL_STEPS = 8  # The weights change little over fewer steps.
CHECKPOINT_INTERVAL_S = 20
MAX_SAVING_FRACTION = 0.03  # Limits the time spent on checkpoints, which can be a gigabyte each.
STEP_TIME_MARGIN = 1.04  # Safety factor for variation in the step time.


def _has_cpu_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class _Float32Conv(nn.Conv2d):
    """On a CPU, the gradient of a depthwise convolution takes ten times as long in bfloat16."""

    def forward(self, input: Tensor) -> Tensor:
        with torch.autocast("cpu", enabled=False):
            return super().forward(input.float()).to(input.dtype)


def _build_optimiser(network: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    coupled = recipe.optimiser == "adam"
    by_settings: dict[tuple[float, float], list[nn.Parameter]] = defaultdict(list)
    # The network declares its pretrained parameters, whose learning rate is scaled down.
    lr_scales = dict.fromkeys(getattr(network, "get_backbone_parameters", tuple)(), recipe.backbone_rate)
    for parameter, lr_scale in getattr(network, "get_transformer_lr_scales", dict)().items():
        lr_scales[parameter] = lr_scale * recipe.transformer_rate
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = recipe.weight_decay if coupled or parameter.ndim > 1 else 0.0
            by_settings[decay, lr_scales.get(parameter, 1)].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": decay, "share": lr_scale}
        for (decay, lr_scale), parameters in by_settings.items()
    ]
    if recipe.optimiser == "soap":
        return Soap(groups, recipe.betas)
    return (torch.optim.Adam if coupled else torch.optim.AdamW)(groups, betas=recipe.betas, fused=True)


def _get_float_tensors(module: nn.Module) -> list[Tensor]:
    return [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]


class Learner:
    def __init__(self, network: nn.Module, recipe: Recipe, distributed: Distributed) -> None:
        self.recipe, self.distributed = recipe, distributed
        device = distributed.device
        # On Apple's GPUs, batch norm's gradient has been wrong for channels-last tensors.
        self._layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        self.network = network.to(device, memory_format=self._layout)  # type: ignore[call-overload]
        network.all_outputs = True  # type: ignore[assignment]
        network.eval()  # The first step switches it to training mode.
        self.ema_model = copy.deepcopy(self.network) if recipe.average_steps else self.network
        """The exponential moving average of the weights. Without `average_steps` it is the network itself."""
        self._ema_tensors, self._tensors = map(_get_float_tensors, (self.ema_model, self.network))
        self._initial_tensors = [tensor.clone() for tensor in self._tensors] if recipe.start_share else []
        self._wrapped: nn.Module | None = None
        self._parameters = list(network.parameters())
        self._optimiser = _build_optimiser(network, recipe)
        cuda = device.type == "cuda"
        self._half_dtype = (
            torch.bfloat16 if not cuda or torch.cuda.is_bf16_supported(False) else torch.float16
        )
        self._mixed = recipe.mixed_precision and (cuda or (device.type == "cpu" and _has_cpu_bfloat16()))
        if self._mixed and not cuda:
            for module in network.modules():
                if isinstance(module, nn.Conv2d) and module.groups > 1:
                    module.__class__ = _Float32Conv
        self._scaler = torch.amp.GradScaler(
            device.type, enabled=self._mixed and self._half_dtype == torch.float16
        )

    def train_step(self, crops: Tensor, step: int, learning_rate: float) -> float:
        """Run one optimisation step and return its loss. NaN means that the weights were not updated."""
        device = self.distributed.device
        # Dropout is seeded from `step`, as the crops are, so there is no random state to save.
        (seed,) = np.random.SeedSequence([self.recipe.seed, step, self.distributed.rank]).generate_state(1)
        torch.manual_seed(int(seed))
        batch = crops.permute(0, 3, 1, 2)
        rgb, label = batch[:, :3].contiguous(memory_format=self._layout) / 255, batch[:, 3:].contiguous()
        with torch.autocast(device.type, self._half_dtype, enabled=self._mixed, cache_enabled=False):
            outputs = self._run_network(rgb)
        loss = compute_batch_loss(outputs, label, self.recipe.loss)
        self._optimiser.zero_grad()
        self._scaler.scale(loss).backward()
        self._scaler.unscale_(self._optimiser)
        foreach = device.type != "mps"
        gradients = [p.grad for p in self._parameters if p.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=foreach)
        if self.recipe.clip_norm:
            nn.utils.clip_grads_with_norm_(self._parameters, self.recipe.clip_norm, norm, foreach)
        # Gradient overflow is normal in float16: the scaler skips the step and reduces its scale.
        if not (loss.isfinite() and (norm.isfinite() or self._scaler.is_enabled())):
            return math.nan
        for group in self._optimiser.param_groups:
            group["lr"] = learning_rate * group["share"]
        self._scaler.step(self._optimiser)
        self._scaler.update()
        if self.recipe.average_steps and step % EMA_INTERVAL_STEPS == 0:
            self._update_ema(step)
        return loss.item()

    def _update_ema(self, step: int) -> None:
        """Update the EMA, including batch statistics. Its horizon starts short, to forget early weights."""
        weight = EMA_INTERVAL_STEPS / max(EMA_INTERVAL_STEPS, min(self.recipe.average_steps, step / 8))
        get_ema_multi_avg_fn(1 - weight)(self._ema_tensors, self._tensors, None)

    def _run_network(self, rgb: Tensor) -> Any:
        if not self.network.training:
            self.network.train()
            for module in self.network.modules():
                if self.recipe.freeze_batch_norm and isinstance(module, nn.BatchNorm2d):
                    module.eval()
        if self._wrapped is None:  # Every batch has the shape of the first.
            network = self._capture_cuda_graphs(rgb) if rgb.is_cuda else self.network
            self._wrapped = self.distributed.wrap_network(network)
        return self._wrapped(rgb)

    def _capture_cuda_graphs(self, rgb: Tensor) -> Any:
        """Capture CUDA graphs, because kernel launches from Python dominate a small network's step time."""
        if self.recipe.compile:
            # Without the casts, a maximum equals none of its recomputed inputs, and its gradient is 0 / 0.
            options: dict[str, Any] = {"triton.cudagraphs": True, "emulate_precision_casts": True}
            return torch.compile(self.network, dynamic=False, options=options)
        # Graph capture uses a separate CUDA stream, for which torch emits a false warning.
        torch.autograd.graph.set_warn_on_accumulate_grad_stream_mismatch(False)
        return torch.cuda.make_graphed_callables(nn.Sequential(self.network), (rgb,), allow_unused_input=True)

    def get_state(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._get_stateful_parts().items()}

    def restore_state(self, state: dict[str, Any]) -> None:
        for name, part in self._get_stateful_parts().items():
            if state[name]:
                part.load_state_dict(state[name])

    def copy_model(self) -> nn.Module:
        """Copy the model to validate and save: the EMA, with `start_share` of the initial weights."""
        model = copy.deepcopy(self.ema_model)
        for tensor, initial in zip(_get_float_tensors(model), self._initial_tensors, strict=False):
            tensor.lerp_(initial, self.recipe.start_share)
        return model

    def _get_stateful_parts(self) -> dict[str, Any]:
        parts = {"network": self.network, "optimiser": self._optimiser, "scaler": self._scaler}
        return parts if self.ema_model is self.network else parts | {"kept": self.ema_model}


@dataclass
class History:
    """Training progress. The field names are checkpoint keys, and must not change."""

    step: int = 0
    steps: int | None = None
    """Total number of steps. None until a time budget has been converted to steps."""
    spent_s: float = 0.0
    """Elapsed time of the budget, summed over all resumptions."""
    stepping_s: float = 0.0
    losses: list[float] = field(default_factory=list)
    """Training losses since the last validation."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """One row per validation. The first is for the initial weights."""
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    diverged: bool = False

    @property
    def best(self) -> dict[str, Any]:
        if self.rows[-1].get("always_kept"):
            return self.rows[-1]
        return max(self.rows, key=lambda row: row["iou"] if row["held_loss"] is None else -row["held_loss"])


class Loop:
    def __init__(
        self,
        learner: Learner,
        crops: Crops,
        held_out: Sequence[Tile],
        checkpoint: Path,
        open_output: Callable[[Path], AbstractContextManager[BinaryIO]],
    ) -> None:
        """Resume from `checkpoint` if it exists. `open_output` opens it for each write."""
        self._open_output = open_output
        self._learner, self._crops, self._held_out, self._checkpoint = learner, crops, held_out, checkpoint
        self._recipe = recipe = learner.recipe
        epoch_steps = len(crops.tiles) / (recipe.batch * learner.distributed.world_size)
        self._steps = recipe.steps or (math.ceil(recipe.epochs * epoch_steps) if recipe.epochs else None)
        self._interval = math.ceil(epoch_steps) if recipe.validate_every == "epoch" else recipe.validate_every
        self.history = History(steps=self._steps)
        if checkpoint.exists():
            try:
                state = torch.load(checkpoint, "cpu", weights_only=True)
                learner.restore_state(state["learner"])
                self.history = History(**state["history"])
            except Exception:  # A corrupt file can raise any exception, and some advise unsafe loading.
                raise RoadExtractError(
                    f"{checkpoint} is damaged. Delete it to restart from step 0, or choose another -o."
                ) from None
            log.info("Resuming at step %d.", self.history.step)

    def run_training(
        self,
        start_time: float,
        reserved_s: float,
        on_checkpoint: Callable[[History], None],
        threshold: float | None = None,
    ) -> History:
        """Train until the step count or the time budget is exhausted.

        The budget counts from the monotonic `start_time`, and `reserved_s` of it is left for finalisation.
        `on_checkpoint` is called before each checkpoint. `threshold` is that of the initial weights.
        """
        history, recipe, distributed = self.history, self._recipe, self._learner.distributed
        self._start_time = start_time - history.spent_s
        budget_s = recipe.minutes * 60 if recipe.minutes else math.inf
        if not history.rows:
            self._run_validation(threshold)
        saved_at, saving_s = time.monotonic(), 0.0
        total, unit = (self._steps, "steps") if self._steps else (round(budget_s), "s")
        with make_progress_bar(total, unit, visible=distributed.is_main) as bar:
            while True:
                remaining_s = budget_s - self._get_elapsed_s() - reserved_s - self._validation_s
                history.steps, stop = distributed.broadcast_value(self._plan_steps(remaining_s))
                if stop:
                    break
                step_start = time.monotonic()
                rate = compute_learning_rate(recipe, history.step, history.steps)
                crops = self._crops.sample_batch(history.step, distributed.rank)
                loss = self._learner.train_step(crops, history.step, rate)
                if math.isnan(loss):
                    history.diverged = True
                    return history
                history.step += 1
                history.losses.append(loss)
                history.stepping_s += time.monotonic() - step_start
                if history.step % self._interval == 0:
                    self._run_validation()
                now = time.monotonic()
                is_due = not history.losses or now - saved_at > CHECKPOINT_INTERVAL_S
                if distributed.is_main and is_due and saving_s <= MAX_SAVING_FRACTION * (now - saved_at):
                    self._save_checkpoint(on_checkpoint)
                    saved_at = time.monotonic()
                    saving_s = saved_at - now
                bar.set_postfix(loss=f"{loss:.3f}", best_iou=f"{history.best['iou']:.3f}", refresh=False)
                bar.update((history.step if self._steps else min(total, int(self._get_elapsed_s()))) - bar.n)
        if history.losses:
            self._run_validation()
        if distributed.is_main:
            self._save_checkpoint(on_checkpoint)
        return history

    @property
    def _validation_s(self) -> float:
        return self.history.rows[-1]["validation_s"]

    def _get_elapsed_s(self) -> float:
        return time.monotonic() - self._start_time

    def _plan_steps(self, remaining_s: float) -> tuple[int | None, bool]:
        """Return the total number of steps, or None if it is not yet known, and whether to stop."""
        history, steps = self.history, self.history.steps
        step_s = history.stepping_s / max(history.step, 1)
        if self._steps is None and history.step:
            seconds_per_step = STEP_TIME_MARGIN * (step_s + self._validation_s / self._interval)
            if self._recipe.cosine:
                steps = history.step + max(0, int(remaining_s / seconds_per_step))
            elif steps is None:
                steps = plan_total_steps(self._recipe, history.step, seconds_per_step, remaining_s)
        return steps, history.step == steps or (remaining_s < step_s and history.step > 0)

    def _run_validation(self, threshold: float | None = None) -> None:
        history, start_time = self.history, time.monotonic()
        losses, history.losses = history.losses, []
        if not self._learner.distributed.is_main:
            history.rows.append({"iou": 0.0, "held_loss": None, "validation_s": 0.0})
            return
        network, crops = self._learner.copy_model(), self._crops
        score = validate_network(
            network, self._held_out, crops.weights, self._recipe, crops.targets, threshold
        )
        row = {
            "step": history.step,
            "always_kept": self._recipe.keep == "last",
            "minutes": self._get_elapsed_s() / 60,
            "validation_s": time.monotonic() - start_time,
        }
        row |= {"loss": sum(losses) / len(losses) if losses else math.nan, **score._asdict()}
        history.rows.append(row)
        if history.best is row:
            history.best_weights = network.state_dict()
        log.debug("Step %d: loss %.3f, IoU %.4f", history.step, row["loss"], score.iou)

    def _save_checkpoint(self, on_checkpoint: Callable[[History], None]) -> None:
        on_checkpoint(self.history)
        self.history.spent_s = self._get_elapsed_s()
        with self._open_output(self._checkpoint) as file:
            torch.save({"learner": self._learner.get_state(), "history": vars(self.history)}, file)
