"""The split of a dataset into training, validation, test and unlabeled cases."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from ...data import Case, Split, find_cases, find_inputs, split_cases
from ...storage import read_json


class DatasetSplit:
    """Discovers and splits a dataset on first use, so that instantiating a config reads no files.

    Args:
        dataset_dir: the dataset. None gives no labeled cases, for a caller such as MONAI Label that supplies its own.
        unlabeled_dir: a directory of additional images without masks.
        reader, reader_options: the dataset reader and its arguments.
        channels: the number of input channels of the model.
        excluded_splits: the dataset's own splits (``val``, ``test``) whose cases are not used at all. It applies
            only to a dataset that has a training split.
        resplit: ignore the dataset's own splits of the remaining labeled cases, so that the fractions apply.
        split_file: a run's split.json, to restore its split in place of sampling one.
        options: keyword arguments of ``medseg_monai.data.split_cases``.
    """

    def __init__(
        self,
        *,
        dataset_dir: str | Path | None,
        unlabeled_dir: str | Path | None,
        reader: str,
        channels: int,
        reader_options: dict[str, Any],
        excluded_splits: Sequence[str] = (),
        resplit: bool = False,
        split_file: str | Path | None = None,
        **options: Any,
    ) -> None:
        self.dataset_dir = dataset_dir
        self.unlabeled_dir = unlabeled_dir
        self.reader = reader
        self.channels = channels
        self.reader_options = reader_options
        self.excluded_splits = excluded_splits
        self.resplit = resplit
        self.options = options | ({"stored_split": read_json(Path(split_file))} if split_file else {})

    @cached_property
    def _cases(self) -> list[Case]:
        return [] if self.dataset_dir is None else find_cases(self.dataset_dir, self.reader, **self.reader_options)

    @property
    def unused_cases(self) -> list[Case]:
        """The labeled cases of the dataset's own test split that are in none of ``parts``."""
        parts = self.parts
        used_ids = {case["id"] for case in (*parts.train, *parts.val, *parts.test, *parts.unlabeled)}
        test_cases = [case for case in self._cases if case.get("split") == "test" and "label" in case]
        return [case for case in test_cases if case["id"] not in used_ids]

    def _select_cases(self) -> list[Case]:
        """Apply ``excluded_splits`` and ``resplit``."""
        excluded = self.excluded_splits if any(case.get("split") == "train" for case in self._cases) else ()
        cases = [case.copy() for case in self._cases if case.get("split") not in excluded]
        for case in cases:
            if self.resplit and "label" in case:
                case.pop("split", None)
        return cases

    @cached_property
    def parts(self) -> Split:
        """The ``train``, ``val``, ``test`` and ``unlabeled`` cases."""
        unlabeled_cases: list[Case] = []
        if self.unlabeled_dir is not None:
            input_cases = find_inputs(self.unlabeled_dir, self.reader, channels=self.channels)
            unlabeled_cases = [{**case, "id": f"unlabeled/{case['id']}"} for case in input_cases]
        if self.dataset_dir is None:
            return Split(train=[], val=[], test=[], unlabeled=unlabeled_cases)
        return split_cases(self._select_cases(), unlabeled=unlabeled_cases, **self.options)
