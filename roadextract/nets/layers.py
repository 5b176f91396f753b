"""Layers that several networks share."""

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torch.nn import functional


class ImageNetScaling(nn.Module):
    """Normalises RGB in [0, 1] with ImageNet's mean and standard deviation, in one pass."""

    mean: Tensor
    variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(IMAGENET_DEFAULT_MEAN), persistent=False)
        self.register_buffer("variance", torch.tensor(IMAGENET_DEFAULT_STD) ** 2, persistent=False)

    def forward(self, rgb: Tensor) -> Tensor:
        return functional.batch_norm(rgb, self.mean, self.variance, eps=1e-12)


def add_norm_relu(conv: nn.Conv2d | nn.ConvTranspose2d) -> nn.Sequential:
    return nn.Sequential(conv, nn.BatchNorm2d(conv.out_channels), nn.ReLU(inplace=True))


def make_conv_norm_relu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return add_norm_relu(nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False))


def make_conv_norm(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 1, bias=False), nn.BatchNorm2d(outputs))


def make_linknet_block(inputs: int, outputs: int) -> nn.Sequential:
    """Doubles the size, at a quarter of the width."""
    narrow = inputs // 4
    return nn.Sequential(
        add_norm_relu(nn.Conv2d(inputs, narrow, 1)),
        add_norm_relu(nn.ConvTranspose2d(narrow, narrow, 3, stride=2, padding=1, output_padding=1)),
        add_norm_relu(nn.Conv2d(narrow, outputs, 1)),
    )


def pool_across_channels(x: Tensor) -> Tensor:
    """Each position's mean and maximum, as two channels."""
    return torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
