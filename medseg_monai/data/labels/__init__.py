"""The meaning of mask values: the label schema, its encodings and its detection."""

from .detection import MASK_VALUE_OPTIONS, detect_label_schema
from .names import BACKGROUND, FOREGROUND
from .schema import BRATS_SCHEMA, LabelSchema
from .values import IGNORE_INDEX

__all__ = [
    "BACKGROUND",
    "BRATS_SCHEMA",
    "FOREGROUND",
    "IGNORE_INDEX",
    "MASK_VALUE_OPTIONS",
    "LabelSchema",
    "detect_label_schema",
]
