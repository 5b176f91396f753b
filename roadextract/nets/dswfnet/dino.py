"""DINOv2 (Oquab et al., 2023) as a spatial branch, whose features generalise to unseen regions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import timm
import torch
from timm.layers import resample_abs_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from roadextract.nets.layers import make_conv_norm


class Transformer(NamedTuple):
    weights: str
    """A timm model, with the tag of its pretrained weights."""
    side_tokens: int
    """Tokens along the side of a tile. Each is 14 px, so more tokens upsample the tile further."""


SMALL = Transformer("vit_small_patch14_dinov2.lvd142m", 20)
LARGE = Transformer("vit_large_patch14_dinov2.lvd142m", 28)
# Attention stays inside tiles of this size, so its cost grows with a window's area and no faster.
TILE_PX = 256
LAYER_DECAY = 0.9


class DinoBranch(nn.Module):
    """Gives feature maps of three `widths`, at strides 8, 16 and 32."""

    def __init__(self, widths: Sequence[int], transformer: Transformer, *, pretrained: bool) -> None:
        super().__init__()
        vit: Any = timm.create_model(transformer.weights, pretrained=pretrained)
        self.embed, self.blocks, self.norm = vit.patch_embed.proj, vit.blocks, vit.norm
        depth, self.side_tokens = len(self.blocks), transformer.side_tokens
        self.tapped_blocks = [depth * quarters // 4 - 1 for quarters in (2, 3, 4)]
        position = resample_abs_pos_embed(vit.pos_embed.detach(), [self.side_tokens] * 2)
        self.position = nn.Parameter(position[:, 1:].clone())
        self.class_token = nn.Parameter(vit.cls_token.detach() + position[:, :1])
        # The first blocks encode only edges and colours, and freezing them saves a fifth of a step.
        for frozen in (self.embed, self.blocks[: depth // 3], self.position, self.class_token):
            frozen.requires_grad_(False)
        self.widths, tapped = widths, len(self.tapped_blocks) * vit.embed_dim
        self.fine = nn.Sequential(nn.Conv2d(tapped, 4 * widths[0], 1), nn.PixelShuffle(2))
        self.fine.append(nn.BatchNorm2d(widths[0]))
        self.coarse = nn.ModuleList(make_conv_norm(tapped, width) for width in widths[1:])

    def compute_lr_scales(self) -> dict[nn.Parameter, float]:
        """Return the learning rate scale of each pretrained parameter (layer-wise learning rate decay)."""
        lr_scales = dict.fromkeys(self.norm.parameters(), 1.0)
        for depth, block in enumerate(reversed(self.blocks)):
            lr_scales |= dict.fromkeys(block.parameters(), LAYER_DECAY**depth)
        return lr_scales

    def forward(self, x: Tensor) -> list[Tensor]:
        n, _, height, width = x.shape
        rows, columns = (height + TILE_PX - 1) // TILE_PX, (width + TILE_PX - 1) // TILE_PX
        x = functional.pad(x, (0, columns * TILE_PX - width, 0, rows * TILE_PX - height))
        tiles = x.reshape(n, 3, rows, TILE_PX, columns, TILE_PX).permute(0, 2, 4, 1, 3, 5)
        tokens = self._embed_tokens(tiles.reshape(-1, 3, TILE_PX, TILE_PX))

        def stitch_tiles(maps: Tensor, stride: int, channels: int) -> Tensor:
            side = TILE_PX // stride
            maps = functional.interpolate(maps, (side, side), mode="bilinear")
            maps = maps.reshape(n, rows, columns, channels, side, side).permute(0, 3, 1, 4, 2, 5)
            stitched = maps.reshape(n, channels, rows * side, columns * side)
            return stitched[:, :, : height // stride, : width // stride]

        maps = [project(tokens) for project in (self.fine, *self.coarse)]
        return list(map(stitch_tiles, maps, (8, 16, 32), self.widths))

    def _embed_tokens(self, tiles: Tensor) -> Tensor:
        side_px = self.side_tokens * self.embed.kernel_size[0]
        x = self.embed(functional.interpolate(tiles, (side_px, side_px), mode="bilinear"))
        x = x.flatten(2).transpose(1, 2) + self.position
        x = torch.cat([self.class_token.expand(x.shape[0], -1, -1), x], 1)
        tapped = []
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in self.tapped_blocks:
                tapped.append(self.norm(x)[:, 1:])
        channels = len(tapped) * self.embed.out_channels
        return torch.cat(tapped, 2).transpose(1, 2).reshape(-1, channels, self.side_tokens, self.side_tokens)
