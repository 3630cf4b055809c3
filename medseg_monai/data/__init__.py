"""Dataset discovery, validation, fingerprinting and splitting. This package does not import torch."""

from .audit import Audit, audit_dataset
from .case import Case, compute_digest
from .checks import check_cases
from .content import compute_content_digest
from .datasets import DATASETS
from .datasets.download import download_dataset
from .discovery.grouping import describe_groups
from .fingerprint import Fingerprint, compute_fingerprint, resolve_label_schema
from .readers import detect_reader, discover_cases, find_cases, find_inputs
from .splits import Split, split_cases

__all__ = [
    "DATASETS",
    "Audit",
    "Case",
    "Fingerprint",
    "Split",
    "audit_dataset",
    "check_cases",
    "compute_content_digest",
    "compute_digest",
    "compute_fingerprint",
    "describe_groups",
    "detect_reader",
    "discover_cases",
    "download_dataset",
    "find_cases",
    "find_inputs",
    "resolve_label_schema",
    "split_cases",
]
