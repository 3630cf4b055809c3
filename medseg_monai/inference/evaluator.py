"""``run evaluation``: predict labeled cases and score them at their original resolution."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data import DATASETS, compute_digest, find_cases
from ..devices import get_rank
from ..errors import InputError, combine_errors
from ..evaluation import CaseScore, score_case, summary_text, write_results
from ..evaluation.case import select_scoring_spacing
from ..evaluation.identity import compute_pixel_identity
from ..evaluation.outputs import EVALUATION_FILENAMES, validate_output_dir
from ..evaluation.selection import assign_splits
from ..evaluation.serialization import write_scores
from ..model import collect_training_images, compute_weights_sha256, has_complete_history, read_records
from ..threads import read_ahead
from ..transforms.restore import quantize_foreground
from .engine import CaseEngine

logger = logging.getLogger(__name__)

SPLITS = ("test", "val", "train", "all")
NO_HELD_OUT_REMEDY = (
    "For the accuracy on new images, run medseg evaluate BUNDLE --cross-validate 5, or pass other labeled data. "
    "--part train scores the training images."
)


def cases_to_score(
    *,
    dataset_dir: str | Path | None,
    reader: str,
    reader_options: dict[str, Any],
    part: str,
    model_dirs: Sequence[Path],
    match_names: bool = True,
) -> list[dict[str, Any]]:
    """Select the labeled cases of one split that training saved.

    Cases are identified by content, so moving, renaming or converting a dataset changes nothing. Official test cases
    that are new since training join ``test``. A dataset that training did not use gives its official test cases, or
    else all. If ``test`` has no held-out case, the other held-out cases replace it.

    Args:
        dataset_dir: the data. None gives no cases.
        reader, reader_options: as in ``find_cases``.
        part: one of ``SPLITS``.
        model_dirs: the models whose training records define the splits.
        match_names: false for an unrelated dataset that reuses the case names or group names of the training data.

    Returns:
        The cases, with the keys that ``assign_splits`` adds.

    Raises:
        InputError: the split is empty, or ``part`` is ``test`` and the models have learned from every case.
    """
    if part not in SPLITS:
        raise InputError(f"part is {part!r}; expected one of {', '.join(SPLITS)}.")
    if dataset_dir is None:
        return []
    records = read_records(model_dirs)
    labeled = [case for case in find_cases(dataset_dir, reader, **reader_options) if "label" in case]
    if reader in DATASETS:  # A benchmark keeps its official test cases, also those that share a training group.
        for case in labeled:
            if case.get("split") == "test":
                case.pop("group", None)
    cases = assign_splits(
        [{**case, "digest": compute_digest(case)} for case in labeled],
        records[0]["split"] if records else {},
        collect_training_images(records),
        _identify_cases,
        match_names=match_names,
    )
    if not has_complete_history(records, len(model_dirs)):
        cases = [case | {"is_unverified": not case["trained_on"]} for case in cases]
    selected = [case for case in cases if part in ("all", case["part"])]
    if part == "test" and not any(case["part"] == "train" or case.get("split") == "test" for case in cases):
        selected = cases
    if part == "test" and cases and all(case["trained_on"] for case in selected):
        selected = [case for case in cases if not case["trained_on"]]
        if not selected:
            raise InputError(
                f"No case is held out: the model has learned from all {len(cases)} labeled cases in {dataset_dir}, or "
                f"from copies or other images of their patients. {NO_HELD_OUT_REMEDY} If this dataset only reuses the "
                "training data's case or patient names, add --test_dataset#data#match_names false."
            )
    if not selected:
        raise InputError(f"{dataset_dir} has no labeled case in the split {part!r}. Pass --part all to score all.")
    return selected


def _identify_cases(cases: Sequence[dict[str, Any]]) -> list[dict[str, str]]:
    """An unreadable case gets an empty identity, and is reported when it is loaded."""
    return [{} if isinstance(result, InputError) else result for _, result in read_ahead(compute_pixel_identity, cases)]


def describe_unverified_cases(case_count: int) -> list[str]:
    """Return the note for ``case_count`` cases that are not known to be held out; none for 0."""
    note = (
        f"{case_count} cases are not known to be held out, so the model may have been trained on them: its training "
        "record, or that of a model it learned from, is missing or identifies images only by their bytes."
    )
    return [note] if case_count else []


class Evaluator(CaseEngine):
    """Writes metrics.json, cases.csv and report.html.

    Args:
        part: the name of the scored split, which metrics.json records.
        scores_path: a JSON file that also receives the case scores, for cross-validation.
        arguments: those of ``CaseEngine``.
    """

    def __init__(self, *, part: str, scores_path: str | Path | None = None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.part = part
        self.scores_path = scores_path

    def process_case(self, case: dict[str, Any]) -> CaseScore:
        schema = self.model.label_schema
        return score_case(
            case["id"],
            case["pred"],
            case["label"][0].numpy(),
            regions=schema.regions,
            ignore_index=schema.ignore_index,
            spacing=select_scoring_spacing(case["geometry"]),
            foreground=quantize_foreground(case["probabilities"]) if "probabilities" in case else None,
            subset=case.get("subset"),
            image=case["source"],
            image_channels=self.model.in_channels,
            slice_plane=case["geometry"].slice_plane,
            trained_on=case.get("trained_on", False),
            uncertainty=case.get("uncertainty"),
            warnings=case.get("warnings", ()),
        )

    def run(self) -> None:  # type: ignore[override]
        validate_output_dir(self.output_dir, EVALUATION_FILENAMES)
        logger.info("Scoring %d labeled cases.", len(self.dataset))
        scores, errors = self.run_cases()
        if errors:
            raise combine_errors(f"Nothing was scored, because {len(errors)} cases cannot be read", errors)
        if get_rank() > 0:
            return
        records = read_records(self.model_dirs)
        if self.scores_path is not None:
            write_scores(Path(self.scores_path), scores)
        unverified_count = sum(case.get("is_unverified", True) for case in self.dataset.data)
        notes = describe_unverified_cases(unverified_count)
        title = f"{type(self.segmenter.network).__name__} on {len(scores)} cases"
        is_single = len(self.model_dirs) == 1
        origin = {
            "run": self.model.run if is_single else None,
            "weights_sha256": compute_weights_sha256(self.model_dirs[0]) if is_single else None,
            "part": self.part,
            "unverified": unverified_count,
            "flip": getattr(self.inferer, "flip", False),
            "amp": self.segmenter.uses_amp,
            "runtime": self.runtime,
            "image_size": list(self.model.size),
        }
        curves = records[0]["curves"] if records else None
        self.state.metrics = write_results(
            scores, self.output_dir, title=title, curves=curves, notes=notes, origin=origin
        )
        logger.info("%s\nReport: %s", summary_text(self.state.metrics), self.output_dir / "report.html")
