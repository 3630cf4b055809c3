"""The stored model: ``model.pt``, a bare state dict; ``model.json``, which says how to use it; and its provenance."""

from .files import (
    FORMAT_VERSION,
    INFO_FILENAME,
    PACKAGE,
    WEIGHTS_FILENAME,
    check_format_version,
    find_model_directory,
    read_bundle_config,
    read_tensors,
    replace_package_name,
    resolve_bundle_path,
    write_tensors,
)
from .info import ModelInfo
from .loading import Ensemble, average_probabilities, load_network
from .provenance import (
    collect_training_images,
    compute_weights_sha256,
    get_record_path,
    has_complete_history,
    read_record,
    read_records,
    read_run_config,
)
from .saving import save_model

__all__ = [
    "FORMAT_VERSION",
    "INFO_FILENAME",
    "PACKAGE",
    "WEIGHTS_FILENAME",
    "Ensemble",
    "ModelInfo",
    "average_probabilities",
    "check_format_version",
    "collect_training_images",
    "compute_weights_sha256",
    "find_model_directory",
    "get_record_path",
    "has_complete_history",
    "load_network",
    "read_bundle_config",
    "read_record",
    "read_records",
    "read_run_config",
    "read_tensors",
    "replace_package_name",
    "resolve_bundle_path",
    "save_model",
    "write_tensors",
]
