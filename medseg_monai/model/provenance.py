"""Training records: the split and the curves behind a model. They name cases, so they stay out of model.json."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..storage import read_json
from .files import WEIGHTS_FILENAME, check_format_version, find_model_directory
from .info import ModelInfo

TRAINING_SPLITS = ("train", "val", "unlabeled")


def get_record_path(model_dir: Path, info: ModelInfo) -> Path:
    """Return the path of the training record of ``info``."""
    return model_dir / "records" / f"{info.run}.json"


def read_record(model_dir: Path, info: ModelInfo) -> dict[str, Any] | None:
    """Return the training record of ``info``, or None if it has none, as in a packed bundle."""
    path = get_record_path(model_dir, info)
    if not path.is_file():
        return None
    record = read_json(path)
    check_format_version(record, path)
    return record


def read_records(bundles: Sequence[str | Path]) -> list[dict[str, Any]]:
    """Return the training records of those ``bundles`` or model directories that have one."""
    model_dirs = map(find_model_directory, bundles)
    return [record for model_dir in model_dirs if (record := read_record(model_dir, ModelInfo.read(model_dir)))]


def read_run_config(bundle: str | Path) -> dict[str, Any] | None:
    """Return the config, with all overrides, of the run that trained a bundle's model, or None."""
    model_dir = find_model_directory(bundle)
    info = ModelInfo.read(model_dir)
    if config := (read_record(model_dir, info) or {}).get("config"):
        return config
    run_dir = model_dir.parent / "runs" / str(info.run)  # A record need not hold the config.
    paths = (run_dir / "config_resumed.json", run_dir / "config.json")
    return next((read_json(path) for path in paths if path.is_file()), None)


def collect_training_images(records: Sequence[dict[str, Any]]) -> list[Any]:
    """List the images that these models learned from, also through a teacher or fine-tuning.

    Args:
        records: training records.

    Returns:
        One ``ImageIdentity`` for each distinct file. For a record without ``images``, it has only the digest of the
        file's bytes and, unless the image is inherited, the case id.
    """
    images: dict[str, dict[str, str]] = {}
    for record in records:
        digests = [{"digest": digest} for digest in record.get("inherited", ())]
        for name in TRAINING_SPLITS:
            digests += [{"digest": digest, "id": case_id} for case_id, digest in record["split"][name].items()]
        for image in (*digests, *record.get("images", ())):
            images.setdefault(image["digest"], {}).update(image)
    return list(images.values())


def has_complete_history(records: Sequence[dict[str, Any]], model_count: int) -> bool:
    """Return whether each of ``model_count`` models has one of ``records``, as had all models that it learned from."""
    return len(records) == model_count and all(record.get("has_complete_history", True) for record in records)


def compute_weights_sha256(bundle: str | Path) -> str:
    """Return the SHA-256 of the model.pt of a bundle or a model directory."""
    return hashlib.sha256((find_model_directory(bundle) / WEIGHTS_FILENAME).read_bytes()).hexdigest()
