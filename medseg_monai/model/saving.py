"""Replacing a bundle's model so that a crash at any point leaves a consistent one."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from ..storage import atomic_write, write_json
from .files import FORMAT_VERSION, INFO_FILENAME, WEIGHTS_FILENAME, get_info_path, get_staged_path, write_tensors
from .info import ModelInfo
from .provenance import get_record_path


def save_model(model_dir: Path, info: ModelInfo, weights: Mapping[str, Tensor], record: dict[str, Any]) -> None:
    """Write a model to ``model_dir``, and keep the previous one in ``earlier/before_<run>``.

    Args:
        model_dir: the bundle's ``models`` directory.
        info: written to model.json.
        weights: the state dict, written to model.pt.
        record: the training record.
    """
    staged_info = get_staged_path(model_dir, INFO_FILENAME)
    if get_info_path(model_dir) == staged_info:
        staged_info.replace(model_dir / INFO_FILENAME)
    staged_info.unlink(missing_ok=True)
    _back_up_model(model_dir, model_dir / "earlier" / f"before_{info.run}")
    record_path = get_record_path(model_dir, info)
    write_json(record_path, {"format_version": FORMAT_VERSION, **record})
    cpu_weights = {name: value.cpu().contiguous() for name, value in weights.items()}
    write_tensors(get_staged_path(model_dir, WEIGHTS_FILENAME), cpu_weights)
    write_json(staged_info, info.to_json())
    for name in (WEIGHTS_FILENAME, INFO_FILENAME):
        get_staged_path(model_dir, name).replace(model_dir / name)
    for path in set(model_dir.glob("records/*.json")) - {record_path}:
        path.unlink()


def _back_up_model(model_dir: Path, backup_dir: Path) -> None:
    while backup_dir.exists():
        backup_dir = backup_dir.with_name(backup_dir.name + "+")
    for path in (model_dir / WEIGHTS_FILENAME, model_dir / INFO_FILENAME, *model_dir.glob("records/*.json")):
        if path.exists():
            with path.open("rb") as source, atomic_write(backup_dir / path.relative_to(model_dir)) as target:
                shutil.copyfileobj(source, target)
