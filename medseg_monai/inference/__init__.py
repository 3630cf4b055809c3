"""Prediction with a trained model: the ``Segmenter``, and the engines that run it over a dataset."""

from ..model import ModelInfo, load_network
from .evaluator import Evaluator, cases_to_score
from .inferer import SegmentationInferer
from .prediction import Prediction
from .predictor import Predictor, inputs_to_predict
from .runtimes import with_runtime
from .segmenter import Segmenter

__all__ = [
    "Evaluator",
    "ModelInfo",
    "Prediction",
    "Predictor",
    "SegmentationInferer",
    "Segmenter",
    "cases_to_score",
    "inputs_to_predict",
    "load_network",
    "with_runtime",
]
