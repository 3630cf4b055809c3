"""The training loop, its handlers, the training methods and the data pipeline."""

from .data.batches import Batches
from .data.dataset import SliceDataset
from .data.split import DatasetSplit
from .methods import CrossLevel, Method, Supervised, WeakToStrong
from .muon import Muon
from .optimizer import CosineSchedule, PlateauSchedule, parameter_groups
from .starting_weights import StartingWeights
from .trainer import Trainer
from .validator import Validator

__all__ = [
    "Batches",
    "CosineSchedule",
    "CrossLevel",
    "DatasetSplit",
    "Method",
    "Muon",
    "PlateauSchedule",
    "SliceDataset",
    "StartingWeights",
    "Supervised",
    "Trainer",
    "Validator",
    "WeakToStrong",
    "parameter_groups",
]
