"""A timm vision transformer, split after its last frozen block, with outputs at three depths."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError

MAX_UNFUSED_ATTENTION_TOKENS = 1025


class PartiallyFrozenViT(nn.Module):
    """Concatenate the patch tokens after one half, three quarters and all of the blocks, for any patch grid.

    The layers keep timm's names, so the state dict does not depend on ``unfrozen_blocks``. timm's forward pass is not
    used, because it can neither resume from an intermediate block nor be scripted for a variable image size.

    Args:
        vit: a timm vision transformer with a class token and a learned position embedding.
        unfrozen_blocks: the number of final blocks that are trained.
    """

    def __init__(self, vit: Any, unfrozen_blocks: int) -> None:
        super().__init__()
        depth = len(vit.blocks)
        if not 0 <= unfrozen_blocks <= depth:
            raise InputError(f"unfrozen_blocks is {unfrozen_blocks}; expected 0 to {depth}, the encoder's block count.")
        self.pretrained_cfg = vit.pretrained_cfg
        self.patch_embed = nn.ModuleDict({"proj": vit.patch_embed.proj})
        self.cls_token = vit.cls_token
        self.pos_embed = vit.pos_embed
        self.blocks = vit.blocks
        self.patch_size: int = vit.patch_embed.patch_size[0]
        self.grid_size: int = vit.patch_embed.grid_size[0]
        self.embed_dim: int = vit.embed_dim
        self.out_indices = sorted({depth // 2 - 1, 3 * depth // 4 - 1, depth - 1})
        self.out_channels = len(self.out_indices) * self.embed_dim
        self.frozen_block_count = depth - unfrozen_blocks
        self.has_unfrozen_blocks = unfrozen_blocks > 0
        self.requires_grad_(False)
        self.blocks[self.frozen_block_count :].requires_grad_(True)

    def forward_frozen_blocks(self, image: Tensor) -> Tensor:
        """Run the patch embedding and the frozen blocks.

        Args:
            image: normalized ``(B, C, H, W)``, where H and W are multiples of ``patch_size``.

        Returns:
            ``(B, F, H / patch_size, W / patch_size)``: the outputs of the frozen blocks in ``out_indices``, then the
            input of the unfrozen blocks, if any. The class token is repeated at every position, so that CutMix of two
            such maps needs no special case.
        """
        tokens = self._embed_patches(image)
        if not torch.jit.is_scripting():
            self._select_attention_kernel(tokens)
        outputs: list[Tensor] = []
        for index, block in enumerate(self.blocks):
            if index < self.frozen_block_count:
                tokens = block(tokens)
                if index in self.out_indices:
                    outputs.append(self._normalize_patch_tokens(tokens))
        if self.has_unfrozen_blocks:
            outputs += [tokens[:, 1:], tokens[:, :1].expand(-1, tokens.shape[1] - 1, -1)]
        return self._concatenate_to_map(outputs, image.shape[2] // self.patch_size, image.shape[3] // self.patch_size)

    def forward(self, frozen_features: Tensor) -> Tensor:
        """Run the unfrozen blocks on the result of ``forward_frozen_blocks``, giving ``(B, out_channels, h, w)``."""
        if not self.has_unfrozen_blocks:
            return frozen_features
        outputs = list(frozen_features.flatten(2).transpose(1, 2).split(self.embed_dim, dim=2))
        class_token = outputs.pop().mean(1, keepdim=True)
        tokens = torch.cat([class_token, outputs.pop()], dim=1)
        for index, block in enumerate(self.blocks):
            if index >= self.frozen_block_count:
                tokens = block(tokens)
                if index in self.out_indices:
                    outputs.append(self._normalize_patch_tokens(tokens))
        return self._concatenate_to_map(outputs, frozen_features.shape[2], frozen_features.shape[3])

    def _embed_patches(self, image: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](image)
        positions = self.pos_embed[:, 1:].transpose(1, 2).reshape(1, -1, self.grid_size, self.grid_size)
        positions = F.interpolate(positions, size=patches.shape[2:], mode="bicubic", align_corners=False)
        class_token = (self.cls_token + self.pos_embed[:, :1]).expand(patches.shape[0], -1, -1)
        return torch.cat([class_token, (patches + positions).flatten(2).transpose(1, 2)], dim=1)

    @torch.jit.unused
    def _select_attention_kernel(self, tokens: Tensor) -> None:
        # Under CPU autocast, unfused attention takes less than half the fused kernel's time on a 16 x 16 grid.
        # It materializes the full score matrix, so it is limited to small grids.
        is_cpu_autocast = tokens.is_cpu and torch.is_autocast_enabled("cpu")
        for block in self.blocks:
            block.attn.fused_attn = not is_cpu_autocast or tokens.shape[1] > MAX_UNFUSED_ATTENTION_TOKENS

    def _normalize_patch_tokens(self, tokens: Tensor) -> Tensor:
        return F.layer_norm(tokens[:, 1:], [self.embed_dim])

    def _concatenate_to_map(self, outputs: list[Tensor], height: int, width: int) -> Tensor:
        tokens = torch.cat(outputs, dim=2)
        return tokens.reshape(-1, height, width, tokens.shape[2]).permute(0, 3, 1, 2)
