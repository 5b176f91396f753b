"""Running a torch module on NumPy arrays, to check it against equations."""

import numpy as np
import torch


def randomise_weights(module):
    torch.manual_seed(0)
    for parameter in module.parameters():
        parameter.data.normal_(0, 0.4)
    return module.double().eval().requires_grad_(False)


def get_weight_matrix(conv):
    return conv.weight.numpy()[:, :, 0, 0]


def make_features(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def run_module(module, *inputs):
    return module(*(torch.tensor(x)[None] for x in inputs))[0].numpy()
