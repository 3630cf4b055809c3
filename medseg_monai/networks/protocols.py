"""Optional capabilities of a network, for use with ``isinstance``.

The checks are structural, so a network needs no base class. From Python 3.12, ``isinstance`` looks up a protocol's
members with ``inspect.getattr_static``, which does not see the submodules, parameters or buffers of an ``nn.Module``.
Every member that is checked at run time must therefore be a method or a plain attribute.
"""

from abc import ABC
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from torch import Tensor

from .click_refiner import ClickRefiner


@runtime_checkable
class SupportsPretrained(Protocol):
    """A network with published weights. The ``pretrained`` setting requires it."""

    def load_pretrained(self, file: str | Path | None = None, /) -> None:
        """Load the published weights from ``file``, or download them if ``file`` is None."""


@runtime_checkable
class SupportsFeatureMaps(Protocol):
    """A network that exposes its last decoder feature map. The ``cross_level`` method requires it."""

    feature_channels: int

    def forward_with_features(self, image: Tensor, /) -> tuple[Tensor, Tensor]:
        """Return the logits ``(B, K, H, W)`` and the feature map ``(B, feature_channels, h, w)``."""


@runtime_checkable
class SupportsFrozenFeatures(Protocol):
    """A network whose first layers are frozen, so that training can cache their output (``cached_views``)."""

    def compute_frozen_features(self, image: Tensor, /) -> Tensor:
        """Return the output of the frozen layers, ``(B, F, h, w)``, spatially aligned with ``image``."""

    def forward_from_frozen(self, frozen_features: Tensor, image: Tensor, /) -> Tensor:
        """Return the logits ``(B, K, H, W)`` from the result of ``compute_frozen_features(image)``."""


@runtime_checkable
class SupportsClicks(Protocol):
    """A network whose encoder features can drive a click refiner.

    ``isinstance`` cannot check ``refiner``, which is a submodule or None. Use ``get_click_refiner`` to find out
    whether a network accepts clicks.
    """

    if TYPE_CHECKING:
        refiner: ClickRefiner | None

    def encode(self, image: Tensor, /) -> Tensor:
        """Return the encoder features, ``(B, F, h, w)``."""

    def decode(self, encoder_features: Tensor, image: Tensor, /) -> tuple[Tensor, Tensor]:
        """Return the logits ``(B, K, H, W)`` and the last decoder feature map."""


class SupportsCudaGraphs(ABC):  # noqa: B024
    """A network whose class sets ``supports_cuda_graphs = True``: its passes can be captured as CUDA graphs.

    The marker is not inherited, because a subclass may add data-dependent control flow, which a replay would skip.
    """

    @classmethod
    def __subclasshook__(cls, subclass: type) -> bool:
        return vars(subclass).get("supports_cuda_graphs") is True


def get_click_refiner(network: object) -> ClickRefiner | None:
    """Return the click refiner of ``network``, or None if it has none."""
    # Unrelated networks, such as MONAI's SegResNet, also have encode and decode methods.
    return getattr(network, "refiner", None) if isinstance(network, SupportsClicks) else None


def get_encoder_name(network: object) -> str | None:
    """Return the timm model name of the encoder of ``network``, or None if it declares no ``encoder_name``."""
    return getattr(network, "encoder_name", None)
