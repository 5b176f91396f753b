"""The learning rate."""

import pytest
import torch

from roadextract.training.recipe import Recipe, load_recipe
from roadextract.training.schedule import compute_learning_rate, plan_total_steps


def test_planned_step_count_preserves_earlier_learning_rates():
    for cooldown in (0.1, 0.5, 0.7, 0.9):
        recipe = Recipe(cooldown=cooldown)
        for step in range(1, 150):
            steps = plan_total_steps(recipe, step, 1, 0)
            assert all(
                compute_learning_rate(recipe, s, steps) == compute_learning_rate(recipe, s, None)
                for s in range(step)
            )
            assert steps > step


def test_cosine_schedule_matches_torch_schedulers():
    schedulers, optimiser = torch.optim.lr_scheduler, torch.optim.Adam([torch.zeros(1)], 1e-4)
    parts = schedulers.LinearLR(optimiser, 0.1, 1, 5), schedulers.CosineAnnealingLR(optimiser, 95)
    reference = schedulers.SequentialLR(optimiser, parts, [5])
    for epoch in range(100):
        actual = compute_learning_rate(load_recipe("massachusetts"), 30 * epoch, 3000)
        assert actual == pytest.approx(reference.get_last_lr()[0])
        optimiser.step()
        reference.step()
