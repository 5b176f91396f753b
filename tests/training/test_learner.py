"""A single optimisation step."""

import math

import pytest
import torch

from roadextract.geo.probability import MAX_PROBABILITY_U8
from roadextract.nets.registry import build_network
from roadextract.training.distributed import Distributed
from roadextract.training.loop import EMA_INTERVAL_STEPS, Learner
from roadextract.training.recipe import Recipe, load_recipe

pytestmark = pytest.mark.usefixtures("small_backbones")


def test_adam_applies_coupled_weight_decay():
    """With no other gradient, Adam's first step equals the learning rate for any weight decay."""
    network = torch.nn.Conv2d(3, 1, 1)
    before, recipe = network.bias.item(), load_recipe("massachusetts")
    recipe = recipe.replace_values(loss={"focal_weight": 0, "dice_weight": 0})
    Learner(network, recipe, Distributed(torch.device("cpu"))).train_step(
        torch.zeros(1, 8, 8, 4).byte(), 0, 0.01
    )
    assert before - network.bias.item() == pytest.approx(math.copysign(0.01, before), rel=0.3)


@pytest.mark.parametrize(
    ("name", "layer"), [("dscnet-small", "auxiliary.embed"), ("dlinknet", "encoder.conv1")]
)
def test_backbone_rate_scales_only_backbone(name, layer):
    network, recipe = (
        build_network(name),
        load_recipe("camvid").replace_values(backbone_rate=0, mixed_precision=False),
    )
    before = {key: p.clone() for key, p in network.named_parameters()}
    crops = torch.randint(0, 255, (2, 64, 64, 4), dtype=torch.uint8)
    Learner(network, recipe, Distributed(torch.device("cpu"))).train_step(crops, 0, 0.01)
    updated = {key for key, p in network.named_parameters() if not torch.equal(p, before[key])}
    assert f"{layer}.weight" in before.keys() - updated
    assert any(key.startswith("head") for key in updated)


def test_ema_weights_are_restored_from_state():
    recipe, distributed = (
        Recipe(average_steps=4 * EMA_INTERVAL_STEPS, mixed_precision=False),
        Distributed(torch.device("cpu")),
    )
    first, second = (Learner(torch.nn.Conv2d(3, 1, 1), recipe, distributed) for _ in range(2))
    crops = torch.full((1, 8, 8, 4), MAX_PROBABILITY_U8, dtype=torch.uint8)
    first.train_step(crops, 0, 0.1)
    start = first.network.bias.item()
    assert first.copy_model().bias.item() == pytest.approx(start)
    second.restore_state(first.get_state())
    second.train_step(crops, 1000 * EMA_INTERVAL_STEPS, 0.1)
    delta = second.network.bias.item() - start
    assert delta > 0.05
    assert second.copy_model().bias.item() == pytest.approx(start + delta / 4)


def test_copy_model_interpolates_to_initial_weights_without_changing_the_network():
    network = torch.nn.Conv2d(3, 1, 1)
    initial_bias, recipe = network.bias.item(), Recipe(start_share=0.25, mixed_precision=False)
    learner = Learner(network, recipe, Distributed(torch.device("cpu")))
    learner.train_step(torch.full((1, 8, 8, 4), MAX_PROBABILITY_U8, dtype=torch.uint8), 0, 0.1)
    assert learner.copy_model().bias.item() == pytest.approx(initial_bias + 0.075, abs=1e-4)
    assert network.bias.item() == pytest.approx(initial_bias + 0.1, abs=1e-4)


@pytest.mark.parametrize(
    ("device", "layout"), [("mps", torch.contiguous_format), ("cpu", torch.channels_last)]
)
def test_mps_uses_contiguous_memory_format(monkeypatch, device, layout):
    network, layouts = torch.nn.Conv2d(3, 1, 1), []
    monkeypatch.setattr(network, "to", lambda _, memory_format: layouts.append(memory_format) or network)
    Learner(network, Recipe(), Distributed(torch.device(device)))
    assert layouts == [layout]


@pytest.mark.parametrize("frozen", [True, False])
def test_frozen_batch_norm_keeps_statistics_and_updates_bias(frozen):
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 1, 1), norm := torch.nn.BatchNorm2d(1))
    recipe = Recipe(freeze_batch_norm=frozen, mixed_precision=False)
    Learner(network, recipe, Distributed(torch.device("cpu"))).train_step(
        torch.ones(2, 8, 8, 4).byte(), 0, 0.01
    )
    assert (norm.running_mean.item() == 0) == frozen
    assert norm.bias.item() < 0
