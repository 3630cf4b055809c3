"""Rendering of mask boundaries on images, and of contact sheets."""

import math

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from .labels import IGNORE_INDEX

# Target colors are green to blue and prediction colors red to purple, so the two differ in every class.
TARGET_COLORS = ((0, 255, 0), (0, 220, 255), (230, 255, 0), (0, 140, 70), (70, 110, 255), (190, 255, 210))
PREDICTION_COLORS = ((255, 0, 255), (255, 130, 0), (255, 30, 30), (150, 60, 255), (255, 180, 200), (150, 70, 20))
_PADDING, _CAPTION_HEIGHT = 4, 18


def draw_overlay(
    pixels: np.ndarray, target: np.ndarray | None = None, prediction: np.ndarray | None = None, size: int = 256
) -> Image.Image:
    """Draw the class boundaries of up to two masks on an image.

    Args:
        pixels: The image, (C, H, W), of any dtype. Three channels are shown as RGB; otherwise the first is shown.
        target: Ground-truth class indices, 2D at any resolution, drawn in ``TARGET_COLORS``. Ignored pixels have no
            boundary of their own.
        prediction: Predicted class indices, 2D at any resolution, drawn in ``PREDICTION_COLORS``.
        size: The longer side of the result, in pixels.

    Returns:
        An RGB image.
    """
    pixels = np.asarray(pixels)
    height, width = pixels.shape[1:]
    scale = size / max(height, width)
    output_size = (max(1, round(width * scale)), max(1, round(height * scale)))
    canvas = np.array(_convert_to_rgb(pixels).resize(output_size, Image.Resampling.BILINEAR))
    # The target's line is wider, so that it stays visible under an exact prediction.
    layers = ((target, TARGET_COLORS, 1 if prediction is None else 2), (prediction, PREDICTION_COLORS, 1))
    for mask, colors, line_width in layers:
        if mask is None:
            continue
        mask_image = Image.fromarray(np.asarray(mask).astype(np.uint8))
        indices = np.array(mask_image.resize(output_size, Image.Resampling.NEAREST))
        for index in np.unique(indices[(indices > 0) & (indices != IGNORE_INDEX)]):
            region = indices == index
            canvas[region & ~ndimage.binary_erosion(region, iterations=line_width)] = colors[(index - 1) % len(colors)]
    return Image.fromarray(canvas)


def draw_contact_sheet(tiles: list[tuple[str, Image.Image]]) -> Image.Image:
    """Arrange ``(caption, image)`` tiles in an approximately square grid, and return it as an RGB image."""
    column_count = max(1, math.ceil(math.sqrt(len(tiles))))
    row_count = math.ceil(len(tiles) / column_count)
    cell_width = max((image.width for _, image in tiles), default=0) + _PADDING
    cell_height = max((image.height for _, image in tiles), default=0) + _CAPTION_HEIGHT + _PADDING
    sheet = Image.new("RGB", (column_count * cell_width + _PADDING, row_count * cell_height + _PADDING), (24, 24, 24))
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, (caption, image) in enumerate(tiles):
        left, top = _PADDING + index % column_count * cell_width, _PADDING + index // column_count * cell_height
        sheet.paste(image, (left, top + _CAPTION_HEIGHT))
        caption = " ".join(caption.split())
        while len(caption) > 8 and draw.textlength(caption, font) > cell_width - _PADDING:
            middle = len(caption) // 2  # Case ids differ at either end, and metrics come last.
            caption = f"{caption[: middle - 2]}...{caption[middle + 2 :]}"
        draw.text((left, top + 2), caption, "white", font)
    return sheet


def _convert_to_rgb(pixels: np.ndarray) -> Image.Image:
    channels = pixels if len(pixels) == 3 else pixels[:1]
    if channels.dtype != np.uint8:
        channels = np.nan_to_num(channels.astype(np.float32), posinf=0, neginf=0)
        low, high = np.percentile(channels, (0.1, 99.9))
        channels = (np.clip((channels - low) / ((high - low) or 1), 0, 1) * 255).astype(np.uint8)
    return Image.fromarray(np.moveaxis(channels, 0, -1) if len(channels) == 3 else channels[0]).convert("RGB")
