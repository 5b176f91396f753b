"""The auxiliary encoder: timm's Swin layers and weights, with one graph for any input size.

timm's blocks use a cyclic shift and build a mask for each size. Here shifted windows come from padding the
top and left of the feature map, and no token attends to padding, which gives the same attention.
"""

from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.dscnet.modules import SBM

WINDOW = 7
MASKED_LOGIT = -100.0  # added to the attention logits of padding


class Windows:
    """Partitions NHWC feature maps of one size into windows, and merges them again."""

    def __init__(self, template: Tensor, *, shifted: bool) -> None:
        _, self._height, self._width, _ = template.shape
        self._pad = pad = WINDOW - WINDOW // 2 if shifted else 0
        self._rows, self._columns = ((side + pad + WINDOW - 1) // WINDOW for side in template.shape[1:3])
        bottom, right = self._rows * WINDOW - self._height - pad, self._columns * WINDOW - self._width - pad
        self._margins = (0, 0, pad, right, pad, bottom)
        valid = self.partition_windows(torch.ones_like(template[:1, :, :, :1]), 1)
        self.mask = (MASKED_LOGIT * (1 - valid)).reshape(-1, 1, 1, WINDOW**2)
        """(windows, 1, 1, keys)."""

    def partition_windows(self, x: Tensor, channels: int) -> Tensor:
        """(n, windows, tokens, channels)."""
        x = functional.pad(x, self._margins).reshape(-1, self._rows, WINDOW, self._columns, WINDOW, channels)
        return x.transpose(2, 3).reshape(-1, self._rows * self._columns, WINDOW**2, channels)

    def merge_windows(self, x: Tensor, channels: int) -> Tensor:
        x = x.reshape(-1, self._rows, self._columns, WINDOW, WINDOW, channels).transpose(2, 3)
        x = x.reshape(-1, self._rows * WINDOW, self._columns * WINDOW, channels)
        return x[:, self._pad : self._pad + self._height, self._pad : self._pad + self._width]


class Block(nn.Module):
    """Attention inside each window, then an MLP, on NHWC."""

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.norm1, self.attention, self.norm2, self.mlp = block.norm1, block.attn, block.norm2, block.mlp
        self.drop = block.drop_path1

    def forward(self, x: Tensor, windows: Windows) -> Tensor:
        width = self.attention.dim
        attended = self._apply_attention(windows.partition_windows(self.norm1(x), width), windows.mask)
        x = x + self.drop(self.attention.proj(windows.merge_windows(attended, width)))
        return x + self.drop(self.mlp(self.norm2(x)))

    def _apply_attention(self, tokens: Tensor, mask: Tensor) -> Tensor:
        layers, count = self.attention, WINDOW**2
        heads, depth = layers.num_heads, layers.dim // layers.num_heads
        qkv = layers.qkv(tokens).reshape(-1, mask.shape[0], count, 3, heads, depth)
        queries, keys, values = qkv.permute(3, 0, 1, 4, 2, 5).unbind(0)
        position = layers.relative_position_bias_table.index_select(
            0, layers.relative_position_index.view(-1)
        )
        bias = position.T.reshape(heads, count, count) + mask
        weights = torch.softmax((queries * layers.scale) @ keys.transpose(3, 4) + bias, 4)
        return (weights @ values).transpose(2, 3)


class Stage(nn.Module):
    """Patch merging, then pairs of a regular and a shifted block, each pair with an SBM."""

    def __init__(self, stage: Any, width: int, *, sbm: bool) -> None:
        super().__init__()
        self.merge = stage.downsample
        self.blocks = nn.ModuleList(map(Block, stage.blocks))
        self.sbm = nn.ModuleList(SBM(width) for _ in range(len(stage.blocks) // 2 if sbm else 0))

    def forward(self, x: Tensor) -> Tensor:
        x = self.merge(x)
        regular, shifted = Windows(x, shifted=False), Windows(x, shifted=True)
        for pair in range(len(self.blocks) // 2):
            before, x = x, self.blocks[2 * pair + 1](self.blocks[2 * pair](x, regular), shifted)
            if self.sbm:
                x = self.sbm[pair](before.permute(0, 3, 1, 2), x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return x


class SwinEncoder(nn.Module):
    """Four NCHW feature maps, at strides 4, 8, 16 and 32."""

    def __init__(self, name: str, *, pretrained: bool, sbm: bool) -> None:
        super().__init__()
        model: Any = timm.create_model(name, pretrained=pretrained)
        self.widths: list[int] = [info["num_chs"] for info in model.feature_info]
        # 8 px patches with 50% overlap. Swin's 4 px kernel is at their centre, and the border starts at 0.
        self.embed, self.norm = nn.Conv2d(3, self.widths[0], 8, stride=4, padding=2), model.patch_embed.norm
        proj = model.patch_embed.proj
        self.embed.load_state_dict({"weight": functional.pad(proj.weight, [2] * 4), "bias": proj.bias})
        self.stages = nn.ModuleList(
            Stage(stage, width, sbm=sbm) for stage, width in zip(model.layers, self.widths, strict=True)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.norm(self.embed(x).permute(0, 2, 3, 1))
        return [(x := stage(x)).permute(0, 3, 1, 2) for stage in self.stages]
