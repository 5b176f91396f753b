"""The paper's three attention modules. Equation numbers are the paper's."""

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.layers import pool_across_channels


def _pool_channels(x: Tensor) -> Tensor:
    """Each channel's mean and maximum (equations 10 and 15)."""
    return torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], 1)


class MSCCA(nn.Module):
    """Multi-scale coordinate-channel attention, for the spatial branch (equations 5 to 13)."""

    STRIPS_PX = (3, 7, 11, 15)

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        narrow = width // reduction
        kernels = [(1, k) for k in self.STRIPS_PX] + [(k, 1) for k in self.STRIPS_PX]
        self.strips = nn.ModuleList(nn.Conv2d(2, narrow, k, padding="same", bias=False) for k in kernels)
        self.merge = nn.Conv2d(len(kernels) * narrow, width, 1, bias=False)
        hidden = max(narrow, 4)  # A single ReLU unit is often dead at initialisation.
        self.channel = nn.Sequential(
            nn.Conv2d(2 * width, hidden, 1, bias=False), nn.ReLU(), nn.Conv2d(hidden, width, 1, bias=False)
        )
        self.gamma = nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        base = pool_across_channels(x)
        # Zero-padding the short strip kernels allows one convolution per direction.
        longest = max(self.STRIPS_PX)
        padded = [
            functional.pad(strip.get_parameter("weight").flatten(2), [(longest - length) // 2] * 2)
            for strip, length in zip(self.strips, 2 * self.STRIPS_PX, strict=True)
        ]
        rows, columns = torch.cat(padded).chunk(2)
        width = self.merge.in_channels // 2  # Explicit, because ONNX needs a static kernel shape.
        along_x = functional.conv2d(base, rows.view(width, 2, 1, longest), padding=(0, longest // 2))
        along_y = functional.conv2d(base, columns.view(width, 2, longest, 1), padding=(longest // 2, 0))
        attention = torch.sigmoid(
            self.merge(torch.cat([along_x, along_y], 1)) + self.channel(_pool_channels(x))
        )
        return x * (self.gamma.to(x.dtype) * attention + 1)


class EFDCA(nn.Module):
    """Enhanced frequency-domain channel attention, for the wavelet branch (equations 14 to 18)."""

    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.weigh = nn.Sequential(
            nn.Conv2d(2 * width, width, 1, bias=False),
            nn.GroupNorm(groups, width),
            nn.ReLU(),
            nn.Conv2d(width, width // 4, 1, bias=False),
            nn.ReLU(),
            nn.Conv2d(width // 4, width, 1, bias=False),
            nn.Sigmoid(),
        )
        self.drop = DropPath(0.1)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.drop(self.weigh(_pool_channels(x)))


class BCAM(nn.Module):
    """Bidirectional cross-attention between the branches (equations 19 to 25).

    A token is a whole column (spatial queries on wavelet keys) or a whole row (the reverse).
    """

    def __init__(self, width: int, heads: int, temperature: float) -> None:
        super().__init__()
        self.heads, self.temperature = heads, temperature
        self.project = nn.Conv2d(width, width, 1)
        # One bias per head and direction, which softmax cancels. Kept to match the paper's parameter count.
        self.position = nn.Parameter(torch.zeros(2, heads, 1, 1))
        self.gate = nn.Parameter(torch.ones(1))
        self.mlp = nn.Sequential(nn.Conv2d(width, width, 1), nn.GELU(), nn.Conv2d(width, width, 1))

    def forward(self, spatial: Tensor, wavelet: Tensor) -> Tensor:
        n, _, height, width = spatial.shape
        s, f = (self.project(x).reshape(n, self.heads, -1, height, width) for x in (spatial, wavelet))
        columns = self._apply_attention(s.permute(0, 1, 4, 2, 3), f.permute(0, 1, 4, 2, 3), self.position[0])
        rows = self._apply_attention(f.transpose(2, 3), s.transpose(2, 3), self.position[1])
        gate = torch.sigmoid(self.gate).to(rows.dtype)
        mixed = gate * columns.permute(0, 1, 3, 4, 2) + (1 - gate) * rows.transpose(2, 3)
        return self.mlp(self.project(mixed.flatten(1, 2))) + spatial + wavelet

    def _apply_attention(self, query: Tensor, key_value: Tensor, bias: Tensor) -> Tensor:
        values = key_value.flatten(3)
        queries, keys = functional.normalize(query.flatten(3), dim=3), functional.normalize(values, dim=3)
        weights = torch.softmax(queries @ keys.transpose(2, 3) / self.temperature + bias, 3)
        return (weights @ values + queries).view(query.shape)
