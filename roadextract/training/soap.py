"""SOAP (Vyas et al., 2024): AdamW in the eigenbasis of each convolution's gradients.

A step is slightly slower than AdamW's but converges faster, which matters with few steps, as on a CPU.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# Rotating an axis costs its length in multiplications per weight, so longer axes are not rotated.
MAX_SIDE = 600
REFRESH_INTERVAL_STEPS = 20
EPSILON = 1e-8


class Soap(torch.optim.Optimizer):
    def __init__(self, groups: Iterable[dict[str, Any]], betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": 0.0, "weight_decay": 0.0, "betas": betas})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if group["lr"] and parameter.grad is not None:
                    gradient, state = parameter.grad.reshape(len(parameter), -1), self.state[parameter]
                    if not state:
                        state |= _initialise_state(gradient, convolution=parameter.ndim == 4)
                    update = _compute_update(gradient, state, *group["betas"])
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    parameter.sub_(update.reshape(parameter.shape), alpha=group["lr"])


def _initialise_state(gradient: Tensor, *, convolution: bool) -> dict[str, Any]:
    """The first moment is stored in the original basis, and the second moment in the eigenbasis."""
    rotated = convolution and 1 not in gradient.shape
    sides = {axis: side for axis, side in enumerate(gradient.shape) if rotated and side <= MAX_SIDE}
    return {
        "count": 0,
        "mean": torch.zeros_like(gradient),
        "square": torch.zeros_like(gradient),
        "covariances": {axis: gradient.new_zeros(side, side) for axis, side in sides.items()},
        "bases": {axis: torch.eye(side).to(gradient) for axis, side in sides.items()},
    }


def _compute_update(gradient: Tensor, state: dict[str, Any], beta1: float, beta2: float) -> Tensor:
    state["count"] = count = state["count"] + 1
    bases = state["bases"]
    state["mean"].lerp_(gradient, 1 - beta1)
    state["square"].lerp_(_rotate_matrix(gradient, bases).square(), 1 - beta2)
    scale = (state["square"] / (1 - beta2**count)).sqrt_().add_(EPSILON).mul_(1 - beta1**count)
    update = _rotate_matrix(
        _rotate_matrix(state["mean"], bases) / scale, {axis: basis.T for axis, basis in bases.items()}
    )

    for axis, covariance in state["covariances"].items():
        rows = gradient.movedim(axis, 0)
        covariance.addmm_(rows, rows.T, beta=beta2, alpha=1 - beta2)
        if count % REFRESH_INTERVAL_STEPS == 0:
            # One power iteration and a QR decomposition track the eigenvectors, if sorted by eigenvalue.
            product = covariance @ bases[axis]
            order = (product * bases[axis]).sum(0).argsort(descending=True, stable=True)
            bases[axis] = torch.linalg.qr(product[:, order]).Q
            state["square"] = state["square"].index_select(axis, order)
    return update


def _rotate_matrix(matrix: Tensor, bases: dict[int, Tensor]) -> Tensor:
    matrix = bases[0].T @ matrix if 0 in bases else matrix
    return matrix @ bases[1] if 1 in bases else matrix
