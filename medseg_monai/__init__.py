"""2D medical image segmentation from few labels, as standard MONAI bundles.

Example:
    >>> import medseg_monai
    >>> segmenter = medseg_monai.train("my_bundle", data="DATA", max_minutes=1)
    >>> mask = segmenter.predict("image.png").mask
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .inference import Segmenter
    from .workflows.training import train

__version__ = "0.2.0"
__all__ = ["Segmenter", "__version__", "train"]

# Imported on first access, because these modules load torch, which takes seconds.
_LAZY_MODULES = {"Segmenter": ".inference", "train": ".workflows.training"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY_MODULES})
