"""Saving the selected weights as the bundle's model at the end of a run."""

import dataclasses
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from ignite.engine import Events

from ...devices import barrier, get_rank
from ...errors import InputError
from ...model import (
    WEIGHTS_FILENAME,
    ModelInfo,
    collect_training_images,
    has_complete_history,
    read_records,
    save_model,
)
from ..data.training_data import TrainingData
from ..loop import TrainingEvents, TrainingLoop
from ..run_directory import RunDirectory
from .progress_logging import LoggingHandler
from .validation import Selection

logger = logging.getLogger(__name__)

# In a shorter run, predicting no foreground means that learning has not started, not that it has failed.
MIN_STEPS_FOR_COLLAPSE_ERROR = 100


class ModelSavingHandler:
    """Writes the selected weights, model.json and the training record to ``ckpt_dir`` when the run is complete.

    Args:
        run_dir: supplies ``ckpt_dir`` and the name of the run.
        model: the description to save.
        data, logging_handler: supply the split and the curves of the training record.
        selection: supplies the weights.
        finetune_from: the bundle that the run started from. The record inherits its training images, and those of
            the offline teacher, so that evaluation can flag them.
    """

    def __init__(
        self,
        run_dir: RunDirectory,
        model: ModelInfo,
        data: TrainingData,
        selection: Selection,
        logging_handler: LoggingHandler,
        finetune_from: str | Path | None,
    ) -> None:
        self.run_dir, self.model, self.data = run_dir, model, data
        self.selection, self.logging_handler, self.finetune_from = selection, logging_handler, finetune_from

    def attach(self, engine: TrainingLoop) -> None:
        """Register the handler on ``engine``."""
        # Read at the start, because a source bundle may be retrained or moved during the run.
        engine.add_event_handler(TrainingEvents.SETUP, self._read_source_records)
        engine.add_event_handler(Events.COMPLETED, self._save_model)

    def _read_source_records(self, engine: TrainingLoop) -> None:
        sources = [path for path in (self.finetune_from, engine.method.offline_teacher) if path]
        records = read_records(sources)
        self._inherited_images = collect_training_images(records)
        self._has_complete_history = has_complete_history(records, len(sources))

    def _identify_images(self) -> list[Any]:
        known_images = list(self._inherited_images)
        with suppress(InputError):  # ckpt_dir holds no readable model.
            known_images += collect_training_images(read_records([self.run_dir.ckpt_dir]))
        images = [*self._inherited_images, *self.data.identify_images(known_images)]
        return list({image["digest"]: image for image in images}.values())

    def _save_model(self, engine: TrainingLoop) -> None:
        step_count, selection, ckpt_dir = engine.progress.step, self.selection, self.run_dir.ckpt_dir
        if selection.collapsed and step_count >= MIN_STEPS_FOR_COLLAPSE_ERROR:
            raise InputError(
                f"After {step_count} steps the model predicts almost no foreground, so it was not saved to "
                f"{ckpt_dir}. Check the masks with medseg check, then try a longer run (--resume True with more "
                "epochs), a lower learning_rate or --method supervised."
            )
        if selection.collapsed:
            logger.warning("After only %d steps the model predicts almost no foreground. Train for longer.", step_count)
        images = self._identify_images()
        if get_rank() == 0:
            record = {
                "method": type(engine.method).__name__,
                "steps": step_count,
                "minutes": engine.progress.minutes,
                "split": self.data.split_record,
                "inherited": sorted(image["digest"] for image in self._inherited_images),
                "images": images,
                "has_complete_history": self._has_complete_history,
                "config": self.run_dir.config,
                "curves": self.logging_handler.curves,
            }
            save_model(ckpt_dir, dataclasses.replace(self.model, run=self.run_dir.path.name), selection.weights, record)
            score = f", validation Dice {selection.dice:.4f}," if selection.scores else ""
            logger.info("Saved step %d%s to %s", selection.step, score, ckpt_dir / WEIGHTS_FILENAME)
        barrier()  # No process may continue before the model exists.
