"""The directory of one run: its config, split, curves and checkpoint."""

import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import monai
import numpy as np
import torch
from filelock import FileLock, Timeout

from .. import __version__
from ..devices import all_gather_objects, get_rank
from ..errors import InputError
from ..model import FORMAT_VERSION, check_format_version, read_tensors, write_tensors
from ..storage import read_json, write_json

logger = logging.getLogger(__name__)

CHECKPOINT_FILENAME = "checkpoint.pt"
TARGET_FILENAME = "target.json"


@contextmanager
def _lock_model_directory(ckpt_dir: Path, *, is_collective: bool = True) -> Iterator[None]:
    """Exclude a second run with the same ``ckpt_dir``. The operating system releases the lock if the process dies."""
    lock, message = FileLock(ckpt_dir / ".lock", blocking=False), None
    if get_rank() == 0:
        try:
            ckpt_dir.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            message = (
                f"Another training run holds the lock on ckpt_dir {ckpt_dir}. Wait until it ends, or pass a "
                "different ckpt_dir and output_dir."
            )
        except OSError as error:
            message = f"Cannot write to ckpt_dir {ckpt_dir}: {error.strerror}. Pass a writable ckpt_dir and output_dir."
    if message := all_gather_objects(message)[0] if is_collective else message:
        raise InputError(message)
    try:
        yield
    finally:
        lock.release()


class RunDirectory:
    """``output_dir/<UTC time>``. Only rank 0 writes to it.

    Args:
        output_dir: the parent directory. Several models may share it.
        ckpt_dir: the directory of the model that the run trains.
        resume: reopen the latest run of ``ckpt_dir``, with or without a checkpoint. An older run is never reopened.
        config: the resolved configuration to record.

    Attributes:
        path: the run directory, set by ``open``.
    """

    path: Path

    def __init__(self, output_dir: Path, ckpt_dir: Path, *, resume: bool, config: dict[str, Any]) -> None:
        self.output_dir, self.ckpt_dir, self.resume, self.config = output_dir, ckpt_dir, resume, config

    @property
    def has_checkpoint(self) -> bool:
        """Whether the directory holds a checkpoint."""
        return (self.path / CHECKPOINT_FILENAME).exists()

    @property
    def config_path(self) -> Path:
        """The file that holds the settings with which the run last trained."""
        resumed_path = self.path / "config_resumed.json"
        return resumed_path if resumed_path.exists() else self.path / "config.json"

    @property
    def _relative_ckpt_dir(self) -> str:
        """``ckpt_dir`` relative to ``output_dir``, which stays valid when the bundle is moved."""
        return os.path.relpath(self.ckpt_dir.resolve(), self.output_dir.resolve())

    def register(self) -> None:
        """Make this the latest run of ``ckpt_dir``, so that it is the one to resume if it is killed before ``open``.

        Call it on rank 0 only.

        Raises:
            InputError: if ``ckpt_dir`` is locked, or a directory is not writable.
        """
        with _lock_model_directory(self.ckpt_dir, is_collective=False):
            self._select_run()

    def find_fixed_split(self) -> Path | None:
        """Return the split.json to restore on resuming a run without an ``index``, whose grouping rules were others.

        A later run's split is sampled again, so that a change of the data or of the split's settings is detected.
        """
        index, path = self._find_latest_run() if self.resume else (0, None)
        return path / "split.json" if path and not index and (path / CHECKPOINT_FILENAME).exists() else None

    @contextmanager
    def open(self) -> Iterator[None]:
        """Lock ``ckpt_dir`` for the duration of the context, make this its latest run, and set ``path``.

        Raises:
            InputError: if ``ckpt_dir`` is locked, or a directory is not writable.
        """
        with _lock_model_directory(self.ckpt_dir):
            self.path = self.output_dir / all_gather_objects(self._select_run() if get_rank() == 0 else "")[0]
            if get_rank() == 0:  # Remove the incomplete files of a killed process.
                for partial_path in (*self.path.glob(".*.partial"), *self.ckpt_dir.glob(".*.partial")):
                    partial_path.unlink()
                if self.resume and not self.has_checkpoint:
                    logger.info("The latest run, %s, has no checkpoint, so training starts at step 0.", self.path)
            yield

    def _select_run(self) -> str:
        """Return the name of the directory to train in, after creating it if the run is new."""
        index, latest_path = self._find_latest_run()
        if self.resume and latest_path:
            return latest_path.name
        path = self.output_dir / f"{datetime.now(timezone.utc):%Y%m%d-%H%M%S-%f}"
        write_json(path / TARGET_FILENAME, {"ckpt_dir": self._relative_ckpt_dir, "index": index + 1})
        write_json(path / "config.json", self.config)
        if latest_path and {file.name for file in latest_path.iterdir()} <= {TARGET_FILENAME, "config.json"}:
            shutil.rmtree(latest_path)  # That run never reached its first step.
        return path.name

    def _find_latest_run(self) -> tuple[int, Path | None]:
        """Order the runs by ``index``, which no change of clock or name affects. Runs without one order by name."""
        targets = {path.parent: read_json(path) for path in self.output_dir.glob(f"*/{TARGET_FILENAME}")}
        ckpt_dir = self._relative_ckpt_dir
        runs = [(target.get("index", 0), path) for path, target in targets.items() if target["ckpt_dir"] == ckpt_dir]
        return max(runs, default=(0, None))

    def write_metadata(self, split_record: dict[str, Any]) -> None:
        """Write the config, ``split_record`` and the library versions."""
        versions = {library.__name__: library.__version__ for library in (monai, torch, np)}
        self.write_json("config_resumed" if self.has_checkpoint else "config", self.config)
        self.write_json("split", split_record)
        self.write_json("versions", {"medseg-monai": __version__, **versions})

    def write_json(self, stem: str, content: Any) -> None:
        """Write ``content`` to ``<stem>.json`` atomically."""
        if get_rank() == 0:
            write_json(self.path / f"{stem}.json", content)

    def write_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        """Replace the checkpoint atomically."""
        if get_rank() == 0:
            write_tensors(self.path / CHECKPOINT_FILENAME, {"format_version": FORMAT_VERSION, **checkpoint})

    def read_checkpoint(self) -> dict[str, Any]:
        """Return the checkpoint, with its tensors on the CPU.

        Raises:
            InputError: if the file is corrupt or has an unsupported format version.
        """
        checkpoint = read_tensors(self.path / CHECKPOINT_FILENAME)
        check_format_version(checkpoint, self.path / CHECKPOINT_FILENAME)
        return checkpoint
