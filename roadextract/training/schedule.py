"""Learning rate schedules: warmup-stable-decay (trapezoidal), and cosine annealing.

Before the linear decay, the rate does not depend on the step count. A time budget is therefore converted to
steps only when the decay must start, from the mean step time, and a run given those steps is identical.
Cosine annealing depends on the step count throughout, so under a time budget it uses a running estimate.
"""

import math

from roadextract.training.recipe import Cosine, Recipe


def compute_learning_rate(recipe: Recipe, step: int, steps: int | None) -> float:
    """Return the learning rate after `step` steps. `steps` is the total, or None if not yet known."""
    if recipe.cosine:
        return _apply_cosine_decay(recipe.learning_rate, recipe.cosine, step / steps if steps else 0)
    warmup_factor = min(1.0, (step + 1) / (recipe.warmup_steps + 1))
    decay_factor = 1.0 if steps is None else min(1.0, (steps - step) / _count_cooldown_steps(recipe, steps))
    return recipe.learning_rate * warmup_factor * decay_factor


def plan_total_steps(recipe: Recipe, step: int, step_s: float, remaining_s: float) -> int | None:
    """Return the total step count if the decay must start now to end within `remaining_s`, else None."""
    steps = math.ceil(step / (1 - recipe.cooldown))
    while steps - _count_cooldown_steps(recipe, steps) < step:
        steps += 1
    return steps if (steps - step + 2) * step_s >= remaining_s else None


def _apply_cosine_decay(rate: float, cosine: Cosine, progress: float) -> float:
    if progress < cosine.warmup:
        return rate * (0.1 + 0.9 * progress / cosine.warmup)
    factor = (1 + math.cos(math.pi * (progress - cosine.warmup) / (1 - cosine.warmup))) / 2
    return cosine.least_rate + (rate - cosine.least_rate) * factor


def _count_cooldown_steps(recipe: Recipe, steps: int) -> int:
    return max(1, int(steps * recipe.cooldown))
