"""Weight initialization from a pretrained encoder or a trained bundle."""

import logging
from itertools import zip_longest
from pathlib import Path

from torch import nn

from ..errors import InputError
from ..model import WEIGHTS_FILENAME, ModelInfo, find_model_directory, read_tensors
from ..networks.protocols import SupportsPretrained

logger = logging.getLogger(__name__)


class StartingWeights:
    """The weights that a new run starts from.

    Args:
        pretrained: whether to load the encoder's published weights, or the path of a local file that holds them.
        finetune_from: a trained bundle, which takes precedence over ``pretrained``. If it has a different number of
            classes, the tensors whose shape depends on that number keep their random initialization.
    """

    def __init__(self, *, pretrained: bool | str | Path, finetune_from: str | Path | None = None) -> None:
        self.pretrained = pretrained
        self.finetune_from = finetune_from

    def load_into(self, network: nn.Module, class_count: int) -> None:
        """Load the weights in place.

        Args:
            network: the network to initialize.
            class_count: its number of classes, including the background.

        Raises:
            InputError: if the weights of ``finetune_from`` do not match ``network``.
        """
        if self.finetune_from is not None:
            _load_trained_weights(network, find_model_directory(self.finetune_from), class_count)
        elif self.pretrained and isinstance(network, SupportsPretrained):
            network.load_pretrained(None if self.pretrained is True else self.pretrained)
        elif self.pretrained:
            logger.warning("pretrained is ignored, because %s has no load_pretrained method.", type(network).__name__)


def _load_trained_weights(network: nn.Module, model_dir: Path, class_count: int) -> None:
    path, source_class_count = model_dir / WEIGHTS_FILENAME, len(ModelInfo.read(model_dir).classes)
    source, target = read_tensors(path), network.state_dict()
    resized_keys = [key for key in target if key in source and source[key].shape != target[key].shape]
    mismatched_keys = sorted(source.keys() ^ target.keys())
    for key in resized_keys:
        size_pairs = zip_longest(source[key].shape, target[key].shape)
        if {pair for pair in size_pairs if pair[0] != pair[1]} != {(source_class_count, class_count)}:
            mismatched_keys.append(key)
    if mismatched_keys:
        raise InputError(
            f"The weights in {path} do not fit {type(network).__name__}: {len(mismatched_keys)} tensors are missing, "
            f"unexpected or of a different shape, starting with {mismatched_keys[0]}. Set finetune_from to a bundle "
            "with the same network and the same number of input channels."
        )
    network.load_state_dict({**source, **{key: target[key] for key in resized_keys}})
    logger.info("Initialized from %s%s.", path, f", except for {', '.join(resized_keys)}" if resized_keys else "")
