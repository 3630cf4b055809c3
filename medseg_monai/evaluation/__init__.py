"""Segmentation metrics, their summaries and the HTML report. This package does not import torch."""

from .case import CaseScore, score_case
from .directories import score_directories
from .results import summary_text, write_results

__all__ = ["CaseScore", "score_case", "score_directories", "summary_text", "write_results"]
