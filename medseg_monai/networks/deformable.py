"""The deformable convolution of the fused-attention paper (Eq. 1-4), in plain PyTorch operations.

Paper: "A fused attention-based hybrid model for semi-supervised medical image segmentation".

Departure: the modulation, beta, comes from two linear layers with 16 hidden units, following Eq. 4 and not the text,
which calls it a GLP.
"""

from typing import Any

import torch
from monai.networks.layers import Conv
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import InputError

GATE_HIDDEN_CHANNELS = 16


def _sample_with_grid(image: Tensor, y: Tensor, x: Tensor, modulation: Tensor) -> Tensor:
    """Sample a zero-padded image bilinearly, and scale the samples of each kernel point.

    Args:
        image: ``(B, C, H, W)``.
        y, x: pixel coordinates, ``(B, output positions, kernel points)``.
        modulation: ``(B, kernel points)``.

    Returns:
        ``(B, output positions, kernel points, C)``.
    """
    grid = torch.stack([(2 * x + 1) / image.shape[3] - 1, (2 * y + 1) / image.shape[2] - 1], dim=-1)
    samples = F.grid_sample(image, grid, align_corners=False) * modulation[:, None, None]
    return samples.permute(0, 2, 3, 1).contiguous()


class _PixelGradient(torch.autograd.Function):
    """Return ``samples`` unchanged, and compute the gradient of the ``pixels`` that they interpolate.

    The backward pass of ``embedding_bag`` sorts the indices of all four corners and accumulates one row at a time.
    The other corners are at constant ``corner_offsets`` from the top left one, so sorting that one suffices, and the
    accumulation becomes a much faster forward ``embedding_bag``.
    """

    @staticmethod
    def forward(
        ctx: Any, samples: Tensor, pixels: Tensor, top_left: Tensor, corner_weights: Tensor, corner_offsets: list[int]
    ) -> Tensor:
        ctx.save_for_backward(top_left, corner_weights)
        ctx.pixel_count, ctx.corner_offsets = len(pixels), corner_offsets
        return samples.view_as(samples)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        top_left, corner_weights = ctx.saved_tensors
        gradient = gradient.contiguous()
        order = top_left.int().argsort(stable=True)
        bag_sizes = top_left.bincount(minlength=ctx.pixel_count)
        bag_starts = bag_sizes.cumsum(0) - bag_sizes
        pixel_gradient = gradient.new_zeros(ctx.pixel_count, gradient.shape[1])
        sorted_weights = corner_weights.index_select(0, order).T.contiguous()
        for offset, weights in zip(ctx.corner_offsets, sorted_weights, strict=True):
            sums = F.embedding_bag(order, gradient, bag_starts, mode="sum", per_sample_weights=weights)
            pixel_gradient[offset:] += sums[: ctx.pixel_count - offset]
        return gradient, pixel_gradient, None, None, None


@torch.jit.unused
def _sample_with_embedding_bag(image: Tensor, y: Tensor, x: Tensor, modulation: Tensor) -> Tensor:
    """Compute ``_sample_with_grid`` as weighted sums of four contiguous channel vectors, which is faster on a CPU."""
    batch_size, channels, height, width = image.shape
    # Out-of-bounds coordinates are clamped into zero padding: one pixel before, and two after for the far corners.
    pixels = F.pad(image.permute(0, 2, 3, 1), [0, 0, 1, 2, 1, 2]).reshape(-1, channels)
    # clamp would drop the gradient at exactly -1, the initial coordinate of the kernel points at the border.
    y, x = y.masked_fill(y < -1, -1).clamp(max=height), x.masked_fill(x < -1, -1).clamp(max=width)
    # NaN coordinates must produce NaN samples, not an out-of-range index.
    top, left = y.detach().floor().nan_to_num(), x.detach().floor().nan_to_num()
    row_stride = width + 3
    origin = torch.arange(batch_size, device=image.device)[:, None, None] * (height + 3) * row_stride + row_stride + 1
    top_left = (origin + top.long() * row_stride + left.long()).flatten()
    corner_offsets = [0, 1, row_stride, row_stride + 1]
    corner_indices = torch.stack([top_left + offset for offset in corner_offsets], dim=-1)
    lower = (y - top) * modulation[:, None]
    upper = modulation[:, None] - lower
    upper_right, lower_right = upper * (x - left), lower * (x - left)
    weights = torch.stack([upper - upper_right, upper_right, lower - lower_right, lower_right], dim=-1).view(-1, 4)
    samples = F.embedding_bag(corner_indices, pixels.detach(), mode="sum", per_sample_weights=weights)
    if pixels.requires_grad:
        samples = _PixelGradient.apply(samples, pixels, top_left, weights, corner_offsets)
    return samples.view(batch_size, y.shape[1], y.shape[2], channels)


def _should_use_embedding_bag(image: Tensor) -> bool:
    """True in eager mode on a CPU. ONNX has an operator for ``grid_sample``, but needs a loop for ``embedding_bag``."""
    if torch.jit.is_scripting():
        return False
    else:
        return image.is_cpu and not (torch.jit.is_tracing() or torch.compiler.is_compiling())


class DeformableConv2d(nn.Conv2d):
    """A convolution whose kernel points have an offset at each position and a modulation for each image.

    ``output(p) = sum over kernel points t of beta_t * weight_t * input(p + t + offset_t(p))``

    A zero-initialized convolution predicts the offsets, and ``beta = sigmoid(W2 GELU(W1 mean(input)))``. MONAI's
    layer factory provides this class as ``Conv["deformable", 2]``.

    Args:
        in_channels, out_channels, kernel_size, stride, dilation, bias: as in ``torch.nn.Conv2d``.
        padding: as in ``torch.nn.Conv2d``. None preserves the size for an odd kernel at stride 1.
        groups: must be 1.
        padding_mode: must be ``"zeros"``.

    Example:
        >>> DeformableConv2d(8, 16)(torch.rand(2, 8, 5, 7)).shape
        torch.Size([2, 16, 5, 7])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int] = 3,
        stride: int | tuple[int, int] = 1,
        padding: int | tuple[int, int] | str | None = None,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
    ) -> None:
        if groups != 1 or padding_mode != "zeros":
            raise InputError(
                f"DeformableConv2d got groups={groups} and padding_mode={padding_mode!r}; expected groups=1 and "
                "padding_mode='zeros'. Omit both arguments."
            )
        super().__init__(in_channels, out_channels, kernel_size, stride, dilation=dilation, bias=bias)
        rows, columns = (torch.arange(size) * step for size, step in zip(self.kernel_size, self.dilation, strict=True))
        if padding is None:
            padding = (int(rows[-1]) // 2, int(columns[-1]) // 2)
        point_count = len(rows) * len(columns)
        # The channels are (dy, dx) for each kernel point in row-major order, as in torchvision.
        self.offsets = nn.Conv2d(in_channels, 2 * point_count, kernel_size, stride, padding, dilation)
        for parameter in self.offsets.parameters():
            nn.init.zeros_(parameter)
        self.padding = self.offsets.padding
        left, _, top, _ = self.offsets._reversed_padding_repeated_twice  # In pixels, also for "same" and "valid".
        self.kernel_points: Tensor
        self.register_buffer("kernel_points", torch.cartesian_prod(rows - top, columns - left), persistent=False)
        self.gate = nn.Sequential(
            nn.Linear(in_channels, GATE_HIDDEN_CHANNELS),
            nn.GELU(),
            nn.Linear(GATE_HIDDEN_CHANNELS, point_count),
            nn.Sigmoid(),
        )

    def forward(self, input: Tensor) -> Tensor:
        """Map ``(B, in_channels, H, W)`` to ``(B, out_channels, H', W')``. The batch dimension is optional."""
        if input.dim() == 3:
            return self._convolve(input[None])[0]
        return self._convolve(input)

    def _convolve(self, image: Tensor) -> Tensor:
        # Half precision cannot represent subpixel coordinates far from the origin.
        dtype = torch.float64 if image.dtype == torch.float64 else torch.float32
        offsets = self.offsets(image).permute(0, 2, 3, 1).contiguous()
        _, height, width, _ = offsets.shape
        dy, dx = offsets.to(dtype).unflatten(3, (-1, 2)).unbind(4)
        rows = torch.arange(height, device=image.device) * self.stride[0]
        columns = torch.arange(width, device=image.device) * self.stride[1]
        y = (dy + (rows[:, None, None] + self.kernel_points[:, 0])).flatten(1, 2)
        x = (dx + (columns[:, None] + self.kernel_points[:, 1])).flatten(1, 2)
        upcast_image = image.to(dtype)
        modulation = self.gate(upcast_image.mean(dim=(2, 3)).to(image.dtype)).to(dtype)
        if _should_use_embedding_bag(image):
            samples = _sample_with_embedding_bag(upcast_image, y, x, modulation)
        else:
            samples = _sample_with_grid(upcast_image, y, x, modulation)
        output = F.linear(samples.flatten(2).to(offsets.dtype), self.weight.permute(0, 2, 3, 1).flatten(1), self.bias)
        output = output.unflatten(1, (height, width)).permute(0, 3, 1, 2)
        return output.contiguous() if image.is_contiguous() else output


def _get_deformable_class(spatial_dims: int) -> type[DeformableConv2d]:
    """Return the deformable convolution class, which supports only two spatial dimensions."""
    if spatial_dims != 2:
        raise InputError(
            f"spatial_dims is {spatial_dims}; expected 2 for the deformable convolution. "
            f"Use Conv['conv', {spatial_dims}]."
        )
    return DeformableConv2d


# The factory is global to the process, and each packed bundle imports its own renamed copy of this module. The entry
# belongs to the installed package, in either import order; a copy registers itself only if there is no entry.
if __name__.partition(".")[0] == "medseg_monai" or "DEFORMABLE" not in Conv.names:
    Conv.add_factory_callable("deformable", _get_deformable_class)
