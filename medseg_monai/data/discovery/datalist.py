"""The dataset.json of the Medical Segmentation Decathlon and of nnU-Net."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import InputError
from ...storage import read_json
from ..case import Case, DiscoveryResult
from .csv_listing import PathResolver
from .listing import Listing, assign_case_ids, list_directory, normalize_name
from .tables import is_patient_title

logger = logging.getLogger(__name__)

_SPLIT_BY_KEY = {"training": "train", "validation": "val", "test": "test", "testing": "test"}


@dataclass(frozen=True)
class Datalist:
    """A dataset.json file and its parsed content."""

    path: Path
    content: dict[str, Any]

    @property
    def modalities(self) -> list[str]:
        """The modality of each channel, or an empty list if none is declared."""
        names = self.content.get("channel_names") or self.content.get("modality") or {}
        return [str(name).strip(" .") for name in names.values()] if isinstance(names, dict) else []

    @property
    def class_names(self) -> dict[int, str]:
        """Class names by mask value. The Decathlon writes ``{"1": "liver"}``, and nnU-Net ``{"liver": 1}``."""
        labels = self.content.get("labels")
        names = {}
        for key, value in labels.items() if isinstance(labels, dict) else ():
            if key.strip().isdigit() and isinstance(value, str):
                names[int(key)] = value
            elif str(value).isdigit():  # A list value is a region of several classes, and names none of them.
                names[int(value)] = key
        return names

    def read_cases(self) -> DiscoveryResult | None:
        """Read the listed cases. An entry with no existing file is skipped with a warning.

        Returns:
            The cases, or None if no entry resolves: nnU-Net lists no files, or omits their channel suffixes.

        Raises:
            InputError: An entry has no "image" key.
        """
        resolver = PathResolver(list_directory(self.path.parent))
        result, images, missing_count = DiscoveryResult(), [], 0
        for split, entry in self._list_entries():
            listed_paths = entry["image"] if isinstance(entry["image"], list) else [entry["image"]]
            files = [file for path in listed_paths if (file := resolver.find_file(str(path)))]
            mask = resolver.find_file(str(entry.get("label") or ""), is_mask=True)
            if not files and not mask:
                missing_count += 1
            elif len(files) < len(listed_paths) or not files or (entry.get("label") and not mask):
                result.problems.append(f"{self.path}: a file of the entry {entry} is missing.")
            else:
                paths = [file.path for file in files]
                case: Case = {"id": "", "image": paths if len(paths) > 1 else paths[0], "split": split}
                if mask:
                    case["label"] = mask.path
                if key := next((key for key in entry if is_patient_title(key) and entry[key] not in (None, "")), None):
                    case["group"], case["group_source"] = (
                        normalize_name(str(entry[key])),
                        f"the key {key!r} of {self.path.name}",
                    )
                images.append(files[0])
                result.cases.append(case)
        if not result.cases:
            return None
        if missing_count:
            logger.warning("The dataset is incomplete: %d cases listed in %s are missing.", missing_count, self.path)
        for case, case_id in zip(result.cases, assign_case_ids(images), strict=True):
            case["id"] = case_id
        return result

    def _list_entries(self) -> list[tuple[str, dict[str, Any]]]:
        entries = []
        for key, split in _SPLIT_BY_KEY.items():
            section = self.content.get(key)
            for entry in section if isinstance(section, list) else ():
                entry = {"image": entry} if isinstance(entry, str) else entry
                if not isinstance(entry, dict) or "image" not in entry:
                    raise InputError(
                        f'{self.path}: "{key}" contains {entry!r}; expected a path or {{"image": ..., "label": ...}}.'
                    )
                entries.append((split, entry))
        return entries


def find_datalist(listing: Listing) -> Datalist | None:
    """Return the dataset.json in ``listing``, or None if there is none or it is not a JSON object.

    Raises:
        InputError: ``listing`` contains several.
    """
    paths = [Path(file.path) for file in listing.filter_by_kind(".json") if normalize_name(file.stem) == "dataset"]
    if len(paths) > 1:
        raise InputError(
            f"{listing.root} contains {len(paths)} datasets, expected one: {', '.join(map(str, paths))}. "
            "Pass the directory of the one to use."
        )
    if not paths:
        return None
    content = read_json(paths[0])
    return Datalist(paths[0], content) if isinstance(content, dict) else None
