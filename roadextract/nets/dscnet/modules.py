"""The paper's three modules. Equation numbers are the paper's."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.layers import pool_across_channels

EXPANSION = 2  # of the IRM's width
REDUCTION = 16  # of the HAM's width, between its two convolutions


class SBM(nn.Module):
    """Spatial blending: adds row and column context to a pair of Swin blocks (equations 1 to 3)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dilated = nn.Conv2d(width, width // 2, 3, padding=2, dilation=2)
        norm = nn.BatchNorm2d(width)
        nn.init.zeros_(norm.weight)  # Zero initialisation preserves the pretrained blocks' inputs.
        self.phi = nn.Sequential(nn.Conv2d(width // 2, width, 1, bias=False), norm, nn.GELU())

    def forward(self, before: Tensor, after: Tensor) -> Tensor:
        """The pair's input and output, both NCHW."""
        s = self.dilated(before)
        return after + self.phi(s.mean(3, keepdim=True) * s.mean(2, keepdim=True))


class HAM(nn.Module):
    """Hybrid attention, over channels and over positions (equations 8 to 10)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = width // REDUCTION
        self.channel = nn.Sequential(
            _make_separable_conv(width, narrow), nn.ReLU(), _make_separable_conv(narrow, width)
        )
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        channel = self.channel(x.mean((2, 3), keepdim=True)) + self.channel(x.amax((2, 3), keepdim=True))
        return x * torch.sigmoid(channel) * torch.sigmoid(self.spatial(pool_across_channels(x)))


class IRM(nn.Module):
    """The inverted residual (equation 7). If not `inverted`, a plain residual with a dense convolution."""

    def __init__(self, width: int, *, inverted: bool = True, ham: bool = True) -> None:
        super().__init__()
        wide = width * EXPANSION if inverted else width
        self.expand = nn.Sequential(nn.Conv2d(width, wide, 1, bias=False), _make_group_norm(wide), nn.ReLU())
        convs: list[nn.Module] = (
            [nn.Conv2d(wide, wide, 3, padding=1, groups=wide, bias=False), StandardisedConv(wide, 1)]
            if inverted
            else [StandardisedConv(wide, 3)]
        )
        self.transform = nn.Sequential(*convs, _make_group_norm(wide), nn.ReLU())
        self.ham = HAM(wide) if ham else nn.Identity()
        self.reduce = nn.Sequential(nn.Conv2d(wide, width, 1, bias=False), _make_group_norm(width))

    def forward(self, x: Tensor) -> Tensor:
        return self.reduce(self.ham(self.transform(self.expand(x)))) + x


class StandardisedConv(nn.Conv2d):
    """Weight standardisation: each output channel's weights get mean 0 and variance 1 (equations 4 to 6)."""

    def __init__(self, width: int, kernel: int) -> None:
        super().__init__(width, width, kernel, padding=kernel // 2, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        weight = functional.layer_norm(self.weight, (self.in_channels, *self.kernel_size), eps=1e-5)
        return functional.conv2d(input, weight, padding=self.padding)


def _make_separable_conv(inputs: int, outputs: int) -> nn.Sequential:
    """Make a depthwise separable convolution for a 1 x 1 feature map."""
    return nn.Sequential(
        nn.Conv2d(inputs, inputs, 1, groups=inputs, bias=False), nn.Conv2d(inputs, outputs, 1, bias=False)
    )


def _make_group_norm(width: int) -> nn.GroupNorm:
    return nn.GroupNorm(math.gcd(32, width), width)
