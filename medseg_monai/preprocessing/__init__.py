"""The preprocessing that a model derives from its training set: intensity, geometry and label symmetry. No torch."""

from .plan import PreprocessingPlan

__all__ = ["PreprocessingPlan"]
