"""Validation and loading of the datasets of a run."""

import logging
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from ...data import check_cases, compute_digest
from ...devices import all_gather_objects, get_rank, get_world_size
from ...errors import InputError, combine_errors
from ...evaluation.identity import ImageIdentity, compute_pixel_identity, read_patient_keys
from ...model import FORMAT_VERSION
from ...threads import read_ahead
from .dataset import SliceDataset
from .split import DatasetSplit
from .store import TensorStore

logger = logging.getLogger(__name__)


class TrainingData:
    """The training, validation and unlabeled datasets of one run.

    Args:
        train, val, unlabeled: the datasets.
        split: supplies the test cases, which are recorded but not decoded.
        use_unlabeled: whether the method trains on ``unlabeled``.

    Attributes:
        checksums: for each process, the checksum of each used dataset. Set by ``load_samples``.
    """

    def __init__(
        self, train: SliceDataset, val: SliceDataset, unlabeled: SliceDataset, split: DatasetSplit, use_unlabeled: bool
    ) -> None:
        self.train, self.unlabeled, self.split, self.use_unlabeled = train, unlabeled, split, use_unlabeled
        self.used_datasets = {"train": train, "val": val} | ({"unlabeled": unlabeled} if use_unlabeled else {})

    def validate_cases(self, channels: int) -> None:
        """Run the checks that need no decoding, and log the case counts.

        Args:
            channels: the number of input channels of the model.

        Raises:
            InputError: if there is no training case, or a case is invalid.
        """
        test_count = len(self.split.parts.test)
        if not len(self.train):
            raise InputError("There is no labeled image to train on. Pass --dataset_dir, a directory with masks.")
        check_cases([case for dataset in self.used_datasets.values() for case in dataset.data], channels=channels)
        counts = ", ".join(f"{len(dataset)} {name}" for name, dataset in self.used_datasets.items())
        logger.info("Cases: %s; %d held out for testing.", counts, test_count)
        if self.use_unlabeled and not len(self.unlabeled):
            logger.warning("There are no unlabeled images, so the method trains on the labeled images only.")
        if not self.use_unlabeled and len(self.unlabeled):
            logger.warning("%d unlabeled images are unused. --method weak_to_strong uses them.", len(self.unlabeled))

    def load_samples(self, store: TensorStore, ignore_index: int | None) -> None:
        """Decode the cases. Each process loads all training cases and its shard of the validation cases.

        Args:
            store: receives the samples.
            ignore_index: the label of unannotated pixels, if there is one.

        Raises:
            InputError: if a case is unreadable in any process, or no training mask has foreground.
        """
        errors = []
        for name, dataset in self.used_datasets.items():
            shard = range(get_rank(), len(dataset), get_world_size()) if name == "val" else None
            errors += dataset.load_samples(store, name, case_indices=shard, ignore_index=ignore_index)
        if messages := sorted({str(error) for rank_errors in all_gather_objects(errors) for error in rank_errors}):
            raise combine_errors(f"{len(messages)} cases cannot be read", map(InputError, messages))
        if not self.train.foreground_indices:
            raise InputError("Every training mask is empty; expected some foreground. Run medseg check on the dataset.")
        self.checksums = all_gather_objects([dataset.checksum for dataset in self.used_datasets.values()])

    @cached_property
    def split_record(self) -> dict[str, Any]:
        """For each split, a mapping from case id to the image digest by which evaluation recognizes the case."""
        splits = {"unlabeled": [], **{name: dataset.data for name, dataset in self.used_datasets.items()}}
        splits |= {"test": self.split.parts.test, "unused": [] if self.use_unlabeled else self.unlabeled.data}
        return {"format_version": FORMAT_VERSION} | {
            name: {_get_case_id(case): case.get("digest") or compute_digest(case) for case in cases}
            for name, cases in splits.items()
        }

    def identify_images(self, known_images: Sequence[ImageIdentity]) -> list[Any]:
        """Return the ``ImageIdentity`` of each image that the run learns from. All processes must call this.

        Args:
            known_images: identities from earlier records. These files are not decoded again.

        Returns:
            The identities. That of a file that has become unreadable has no ``content`` and no ``descriptor``.
        """
        pixel_identities = {
            image["digest"]: {"content": image["content"], "descriptor": image["descriptor"]}
            for image in known_images
            if "content" in image
        }
        cases = [
            {**case, "id": _get_case_id(case), "digest": self.split_record[name][_get_case_id(case)]}
            for name, dataset in self.used_datasets.items()
            for case in dataset.data
        ]
        shard = [case for case in cases if case["digest"] not in pixel_identities][get_rank() :: get_world_size()]
        results = read_ahead(compute_pixel_identity, shard)
        for computed in all_gather_objects({case["digest"]: r for case, r in results if not isinstance(r, InputError)}):
            pixel_identities |= computed
        for case, patient in zip(cases, read_patient_keys(cases), strict=True):
            case["patient"] = patient
        return [
            {key: case[key] for key in ("id", "digest", "group", "patient") if case.get(key)}
            | pixel_identities.get(case["digest"], {})
            for case in cases
        ]


def _get_case_id(case: dict[str, Any]) -> str:
    return str(case.get("id", case["image"]))
