"""``run inference``: a directory of images to a directory of masks."""

import logging
from pathlib import Path
from typing import Any

from ..data import Case, find_inputs
from ..devices import get_rank
from ..errors import InputError, combine_errors
from ..model import ModelInfo
from ..transforms.save import list_map_directories
from .engine import CaseEngine
from .outputs import EMPTY_MASK_WARNING, RANKING_FILENAME, find_stale_predictions, read_ranking, write_ranking

logger = logging.getLogger(__name__)


def inputs_to_predict(*, dataset_dir: str | Path | None, model: ModelInfo) -> list[Case]:
    """List the images in ``dataset_dir``, a file or a directory, as ``model`` reads them. None gives no cases."""
    return [] if dataset_dir is None else find_inputs(dataset_dir, model.reader, channels=model.in_channels)


class Predictor(CaseEngine):
    """Writes each case through ``postprocessing``, then ``uncertainty.csv``, which ranks the masks in ``output_dir``.

    Earlier predictions under the inputs' names are removed first, so that none outlives a failed or interrupted run.
    Those of other inputs stay, with their rows.
    """

    def process_case(self, case: dict[str, Any]) -> dict[str, Any]:
        warnings = [*case.get("warnings", ()), *([] if case["pred"].any() else [EMPTY_MASK_WARNING])]
        return {"case": case["id"], "uncertainty": case.get("uncertainty"), "warning": "; ".join(warnings)}

    def prepare_outputs(self) -> None:
        for path in self.stale_paths:
            path.unlink(missing_ok=True)
        self.earlier_rows = read_ranking(self.output_dir)
        write_ranking(self.output_dir, self.earlier_rows)

    def run(self) -> None:  # type: ignore[override]
        map_dirs = list_map_directories(len(self.model.classes))
        try:
            self.stale_paths = find_stale_predictions(self.output_dir, self.dataset.data, map_dirs)
        except OSError as error:
            raise InputError(f"Cannot use {error.filename}: {error.strerror}. Choose another output_dir.") from None
        rows, errors = self.run_cases()
        if get_rank() == 0:
            write_ranking(self.output_dir, [*self.earlier_rows, *rows])
            logger.info("Wrote %d masks to %s", len(rows), self.output_dir)
            if outliers := [row for row in rows if row["warning"] not in ("", EMPTY_MASK_WARNING)]:
                logger.warning(
                    "%d inputs lie far outside the training images, so their masks may be wrong. %s lists them first, "
                    "such as %s: %s.",
                    *(len(outliers), RANKING_FILENAME, outliers[0]["case"], outliers[0]["warning"]),
                )
        if errors:
            raise combine_errors(f"{len(errors)} of {len(self.dataset)} inputs got no mask", errors)
