"""The JSON specification beside an exported network: all that a program needs to run it without this package."""

from typing import Any

from ..model import ModelInfo
from ..preprocessing.plan import MAX_SQUEEZE
from .tiling import OVERLAP

INPUT_NAME, OUTPUT_NAME = "image", "pred"

INTENSITY_RULES = {
    "robust": (
        "clip((x - start) / wide, 0, 1) for each channel, or for all as one if "
        "is_color. Of the n sorted values, with t = min(max(round(tail_fraction * n), 8), n // 100): low is value t, "
        "median is value n // 2, and span is value n - 1 - t minus low. roughness is the mean absolute difference "
        "between horizontal neighbors, clipped to low and low + span. wide = max(span, |median| / max(1.2 * "
        "max_level, 0.5), roughness / max(1.2 * max_roughness, 0.001)), and start = clip(median - wide * "
        "median_position, low + span - wide, low). Above 2 ** 18 values in a channel, the "
        "statistics come from evenly spaced rows"
    ),
    "range": "(x - min) / (max - min), with min and max over all channels of the image or volume; 0 if they are equal",
    "zscore": (
        "0.5 + (x - mean) / (6 * std), with the mean and population std of each channel's non-zero values in the "
        "image or volume; zeros stay 0"
    ),
    "window": "clip((x - low) / (high - low), 0, 1), where intensity is [low, high]",
}

ORIENTATION_RULES = {
    "2d": "as a viewer displays it, with the EXIF rotation applied",
    "volume": (
        "axes are permuted and flipped; slices lie in slice_plane or, if that is null, are axial unless the spacing "
        "along another axis exceeds 1.9 times both other spacings; a TIFF stack keeps its stored order"
    ),
    "axial": "rows run anterior to posterior, columns right to left",
    "coronal": "rows run superior to inferior, columns right to left",
    "sagittal": "rows run superior to inferior, columns anterior to posterior",
}

HOT_PIXEL_RULE = (
    "unless the image is 8-bit: a value above low + 4 * span of its channel (see the robust intensity rule) becomes "
    "the median of its 3 x 3 neighborhood"
)


def describe_interface(model: ModelInfo) -> dict[str, Any]:
    """Return the network's input and output, and the steps before and after it, as JSON content."""
    size = list(model.size)
    tiling = {
        "size": size,
        "overlap": OVERLAP,
        "blending": "gaussian",
        "padding": f"centered, up to one tile: {model.padding}",
    }
    blending = {"step": "blend_tiles", "rule": "weighted mean of the logits, as MONAI's sliding_window_inference"}
    return {
        "model": model.to_json(),
        "input": {"name": INPUT_NAME, "dtype": "float32", "layout": "NCHW", "shape": [None, model.in_channels, *size]},
        "output": {
            "name": OUTPUT_NAME,
            "dtype": "float32",
            "layout": "NCHW",
            "shape": [None, len(model.classes), *size],
            "values": "logits; channel i is model.classes[i]",
        },
        "preprocessing": [
            _describe_loading(model),
            *_describe_resizing(model),
            _describe_scaling(model),
            {"step": "slice", "rule": "each slice of a volume is one image; a slice of all zeros is background"},
            *([{"step": "tile", **tiling}] if model.tile_size else []),
        ],
        "postprocessing": [
            *([blending] if model.tile_size else []),
            {"step": "resize", "size": "original", "mode": "bilinear", "align_corners": False},
            {"step": "argmax", "rule": "class index = argmax over channels; probabilities = softmax over channels"},
            {"step": "encode_mask", "mask_coding": model.mask_coding, "classes": list(model.classes)},
        ],
    }


def _describe_loading(model: ModelInfo) -> dict[str, Any]:
    plan = model.plan
    reduced_scale = "the smallest of 1, 1/2, 1/4 and 1/8 that is no smaller than the input size (Pillow's draft mode)"
    return {
        "step": "load",
        "channels": model.in_channels,
        "values": "as stored in the file, after the rescale slope and intercept, converted to float32",
        "color": "RGB order; gray is repeated to 3 channels; RGB becomes 1 as 0.299 R + 0.587 G + 0.114 B",
        "orientation": ORIENTATION_RULES,
        "slice_plane": plan and plan.slice_plane,
        "jpeg_scale": "1" if plan or model.tiled else reduced_scale,
        "hot_pixels": HOT_PIXEL_RULE if plan and not plan.has_negative_values else None,
    }


def _describe_resizing(model: ModelInfo) -> list[dict[str, Any]]:
    plan = model.plan
    step: dict[str, Any] = {"step": "resize", "mode": "bilinear", "antialias": True, "align_corners": False}
    if plan:
        step["rounding"] = "8-bit 2D images are resized as uint8, before the conversion to float32"
    if plan and plan.spacing:
        fallback = "is not resized" if model.tiled else "is scaled to fit into the input shape"
        rule = f"to round(shape * the file's spacing / spacing); a file without a spacing {fallback}"
        return [step | {"spacing": plan.spacing, "rule": rule}]
    if plan and not model.tiled:
        step["median_shape"] = plan.median_shape
        step["rule"] = (
            f"to size, unless that changes the aspect ratio by more than a factor of {MAX_SQUEEZE:g}: then both sides "
            "are multiplied by sqrt(prod(size) / prod(median_shape)), clipped to the range of size / shape"
        )
    return [] if model.tiled else [step | {"size": list(model.size)}]


def _describe_scaling(model: ModelInfo) -> dict[str, Any]:
    kind = model.intensity if isinstance(model.intensity, str) else "window"
    step = {"step": "scale_intensity", "intensity": model.intensity, "rule": INTENSITY_RULES[kind]}
    fingerprint = model.plan.fingerprint if model.plan and kind == "robust" else None
    parameters = {"is_color", "tail_fraction", "max_level", "max_roughness", "median_position"}
    return step | (fingerprint.model_dump(include=parameters) if fingerprint else {})
