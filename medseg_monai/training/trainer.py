"""The trainer that a bundle's train.json instantiates: the loop, assembled with its standard handlers."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..devices import initialize_device
from ..model import ModelInfo
from .data.batches import Batches
from .data.split import DatasetSplit
from .data.training_data import TrainingData
from .handlers import (
    CheckpointHandler,
    InterruptHandler,
    LoggingHandler,
    ModelSavingHandler,
    SetupHandler,
    ThreadCountHandler,
    ValidationHandler,
)
from .loop import TrainingLoop
from .methods import Method
from .optimizer import PlateauSchedule, Schedule
from .run_directory import RunDirectory
from .starting_weights import StartingWeights
from .validator import Validator


class Trainer(TrainingLoop):
    """Trains ``network`` with ``method``, and saves it as the model in ``ckpt_dir`` when the run is complete.

    Args:
        device: ``cpu``, ``cuda`` or ``cuda:N``. Under torchrun, each process uses the GPU of its local rank.
        model: the description that is saved with the weights.
        network: maps images ``(B, C, H, W)`` to logits ``(B, K, H, W)``.
        starting_weights: initializes ``network``, unless the run resumes from a checkpoint.
        method: computes the losses of a step.
        loss: the supervised loss of logits ``(B, K, H, W)`` and class indices ``(B, 1, H, W)``.
        optimizer: holds the parameters of ``network``. The method's own parameters are added to it.
        schedule: scales the learning rates over the run.
        split: supplies the test cases, which are recorded and never trained on.
        batches: supplies the labeled and unlabeled batches.
        validator: computes the metrics by which the saved weights are selected.
        ckpt_dir: the model directory.
        output_dir: the parent of the run directories and the location of the sample cache.
        max_epochs, max_minutes: the run ends at whichever limit is reached first.
        default_steps: the step limit if ``max_epochs`` and ``max_minutes`` are both None.
        val_interval: epochs between validations. The default is 1 with ``patience`` or a plateau schedule, and
            otherwise eight validations spread over the run.
        patience: stop after this many validations without improvement.
        amp: use mixed precision if the device supports it natively.
        cuda_graphs: on a single GPU, replay the forward and backward passes as CUDA graphs. Applies only to a
            network that declares ``SupportsCudaGraphs``, since others may have data-dependent control flow.
        click_share: the probability that a step also trains the network's click refiner.
        resume: continue the latest run of this ``ckpt_dir``, from step 0 if that run has no checkpoint.
        checkpoint_seconds: the interval between checkpoints.
        config: JSON text to record in the run directory.
        train_handlers: further Ignite or MONAI handlers. They run before the standard ones.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        model: ModelInfo,
        network: nn.Module,
        starting_weights: StartingWeights,
        method: Method,
        loss: nn.Module,
        optimizer: torch.optim.Optimizer,
        schedule: Schedule,
        split: DatasetSplit,
        batches: Batches,
        validator: Validator,
        ckpt_dir: str | Path,
        output_dir: str | Path,
        max_epochs: int | None = None,
        max_minutes: float | None = None,
        default_steps: int = 2000,
        val_interval: int | None = None,
        patience: int | None = None,
        amp: bool = True,
        cuda_graphs: bool = False,
        click_share: float = 1,
        resume: bool = False,
        checkpoint_seconds: float = 60,
        config: str = "{}",
        train_handlers: Sequence[Any] | None = None,
    ) -> None:
        self.network, self.validator = network, validator
        method.click_probability = click_share
        if not val_interval and (patience is not None or isinstance(schedule, PlateauSchedule)):
            val_interval = 1
        data = TrainingData(batches.labeled, validator.dataset, batches.unlabeled, split, method.uses_unlabeled)
        run_dir = RunDirectory(Path(output_dir), Path(ckpt_dir), resume=resume, config=json.loads(config))
        logging_handler = LoggingHandler(run_dir)
        validation_handler = ValidationHandler(validator, logging_handler, interval=val_interval, patience=patience)
        selection = validation_handler.selection
        handlers = [
            *(train_handlers or ()),
            SetupHandler(network, loss, model, starting_weights, data, run_dir),
            ThreadCountHandler(),
            logging_handler,
            validation_handler,
            CheckpointHandler(
                run_dir, model, data, validation_handler, logging_handler, interval_seconds=checkpoint_seconds
            ),
            ModelSavingHandler(run_dir, model, data, selection, logging_handler, starting_weights.finetune_from),
            InterruptHandler(),
        ]
        super().__init__(
            device=initialize_device(device),
            method=method,
            optimizer=optimizer,
            schedule=schedule,
            batches=batches,
            max_epochs=max_epochs,
            max_minutes=max_minutes,
            default_steps=default_steps,
            amp=amp,
            cuda_graphs=cuda_graphs,
            handlers=handlers,
        )
