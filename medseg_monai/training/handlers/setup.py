"""Preparation of the method, the run directory, the weights and the data before the first step."""

import logging
from contextlib import closing

import torch
from monai.networks import eval_mode
from torch import nn

from ...data import compute_digest
from ...devices import get_rank
from ...errors import InputError
from ...model import ModelInfo
from ..data.store import TensorStore
from ..data.training_data import TrainingData
from ..loop import TrainingEvents, TrainingLoop
from ..run_directory import RunDirectory
from ..starting_weights import StartingWeights

logger = logging.getLogger(__name__)


def validate_network_output(network: nn.Module, model: ModelInfo, device: torch.device) -> None:
    """Check that ``network`` returns one logit map for each class of ``model``, including the background.

    Raises:
        InputError: if the output is not a tensor of shape ``(B, K, H, W)``.
    """
    with eval_mode(network):
        output = network(torch.zeros(1, model.in_channels, *model.size, device=device))
    expected = (1, len(model.classes), *model.size)
    actual = tuple(output.shape) if isinstance(output, torch.Tensor) else type(output).__name__
    if actual != expected:
        raise InputError(
            f"The network returns {actual}; expected one tensor of shape {expected}. Set its out_channels to the "
            f"number of classes, {model.classes}."
        )


class SetupHandler:
    """Opens the run directory, validates the inputs, loads the starting weights and caches the samples.

    The checks that are cheap come first, so that a configuration error is reported before any image is decoded.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: nn.Module,
        model: ModelInfo,
        starting_weights: StartingWeights,
        data: TrainingData,
        run_dir: RunDirectory,
    ) -> None:
        self.network, self.loss, self.model = network, loss, model
        self.starting_weights, self.data, self.run_dir = starting_weights, data, run_dir

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        engine.add_event_handler(TrainingEvents.SETUP, self._set_up)
        # After RESTORE, so that a rejected resume leaves the files of the earlier run unchanged.
        engine.add_event_handler(
            TrainingEvents.INITIALIZED, lambda: self.run_dir.write_metadata(self.data.split_record)
        )

    def _set_up(self, engine: TrainingLoop) -> None:
        engine.exit_stack.enter_context(self.run_dir.open())
        engine.method.setup(self.network, self.loss, self.model)
        self.data.validate_cases(self.model.in_channels)
        if self.model.plan and get_rank() == 0:
            logger.info("%s", "\n".join(self.model.plan.describe()))
        if not self.run_dir.has_checkpoint:
            self.starting_weights.load_into(self.network, len(self.model.classes))
        engine.method.to(engine.state.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        validate_network_output(self.network, self.model, engine.state.device)
        store = engine.exit_stack.enter_context(closing(TensorStore(self.run_dir.output_dir)))
        self.data.load_samples(store, self.model.label_schema.ignore_index)
        # Evaluation adds every official test case that the record does not list to the test split.
        self.data.split_record["unused"] |= {case["id"]: compute_digest(case) for case in self.data.split.unused_cases}
