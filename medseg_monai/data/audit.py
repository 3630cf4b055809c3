"""The dataset audit of ``medseg check``: decodes every file, and reports all problems at once."""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..storage import atomic_write
from .case import Case, map_cases
from .checks import inspect_headers
from .content import compute_content_digest
from .datasets import DATASETS
from .discovery.grouping import describe_groups
from .discovery.listing import format_names, group_by, resolve_existing_path
from .duplicates import DuplicateFinder, Edge, label_components, link_equal_values
from .fingerprint import resolve_label_schema
from .formats import read_image, read_mask
from .labels import IGNORE_INDEX, MASK_VALUE_OPTIONS, LabelSchema, detect_label_schema
from .overlay import draw_contact_sheet, draw_overlay
from .readers import detect_reader, discover_cases

_MAX_CONTACT_SHEET_CASES = 36


@dataclass
class Audit:
    """The result of ``audit_dataset``.

    Attributes:
        summary: Sentences that describe the dataset.
        problems: Errors that would stop training or invalidate its metrics.
        class_pixels: The pixel count by class name, excluding ignored pixels.
        class_cases: The number of masks that contain each class.
        empty_masks: The ids of the cases whose mask has no foreground.
        exact_duplicates: Groups of case ids with equal pixel values.
        near_duplicates: Groups of case ids whose images are similar, mirrored, rotated or panned.
        leaks: One message per image or group that occurs in several of the user's predefined splits.
        published_leaks: The same for a public dataset's own split. The user cannot correct them, so they do not fail.
        contact_sheet: The path of the contact sheet, or None if no case is readable.
    """

    summary: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    class_pixels: dict[str, int] = field(default_factory=dict)
    class_cases: dict[str, int] = field(default_factory=dict)
    empty_masks: list[str] = field(default_factory=list)
    exact_duplicates: list[list[str]] = field(default_factory=list)
    near_duplicates: list[list[str]] = field(default_factory=list)
    leaks: list[str] = field(default_factory=list)
    published_leaks: list[str] = field(default_factory=list)
    contact_sheet: Path | None = None

    @property
    def ok(self) -> bool:
        """Whether there are no problems or leaks. Splits and metrics handle duplicates and empty masks."""
        return not self.problems and not self.leaks

    def format_report(self) -> str:
        """Return the report as plain text."""
        pixel_count = sum(self.class_pixels.values()) or 1
        sections = {
            "Classes": [
                f"{name}: {count / pixel_count:.2%} of the pixels, in {self.class_cases[name]} masks"
                for name, count in self.class_pixels.items()
            ],
            f"Empty masks ({len(self.empty_masks)})": [format_names(self.empty_masks)] if self.empty_masks else [],
            f"Exact duplicates ({len(self.exact_duplicates)} groups)": list(map(format_names, self.exact_duplicates)),
            f"Near duplicates ({len(self.near_duplicates)} groups)": list(map(format_names, self.near_duplicates)),
            f"Leaks between predefined splits ({len(self.leaks)})": self.leaks,
            f"Leaks in the published split, which is kept ({len(self.published_leaks)})": self.published_leaks,
            f"Problems ({len(self.problems)})": self.problems,
        }
        lines = list(self.summary)
        for title, entries in sections.items():
            lines += ["", title, *(f"  {entry}" for entry in entries)] if entries else []
        lines += ["", f"Contact sheet: {self.contact_sheet}"] if self.contact_sheet else [""]
        failure_message = f"Found {len(self.problems)} problem(s) and {len(self.leaks)} leak(s)."
        return "\n".join([*lines, "No problems found." if self.ok else failure_message])


def audit_dataset(dataset_dir: str | Path, *, output_dir: str | Path, mask_values: str | None = None) -> Audit:
    """Decode every image and mask of a dataset, and collect its statistics and problems.

    Args:
        dataset_dir: A directory, a CSV listing or a dataset.json.
        output_dir: Receives ``contact_sheet.png``. It must be outside ``dataset_dir``.
        mask_values: See ``resolve_label_schema``.

    Returns:
        The audit. Problems with individual files are recorded in it, not raised.

    Raises:
        InputError: An argument is invalid, or ``dataset_dir`` contains no images.
    """
    path, output_dir = resolve_existing_path(dataset_dir), Path(output_dir).expanduser()
    if path.is_dir() and output_dir.resolve().is_relative_to(path.resolve()):
        raise InputError(
            f"--output {output_dir} is inside the dataset, where the contact sheet would be read as an image. "
            f"Choose a directory outside {path}."
        )
    if mask_values not in (None, *MASK_VALUE_OPTIONS):
        raise InputError(f"--mask-values is {mask_values!r}. Expected one of {', '.join(MASK_VALUE_OPTIONS)}.")
    reader = detect_reader(path)
    discovery = discover_cases(path, reader)
    header_problems = inspect_headers(discovery.cases, None)[1]
    audit = Audit(_summarize_cases(path, reader, discovery.cases), [*discovery.problems, *chain(*header_problems)])
    cases = [case for case, problems in zip(discovery.cases, header_problems, strict=True) if not problems]
    schema = _audit_label_schema(audit, path, reader, cases, mask_values)
    digest_by_id = _audit_pixels(audit, cases, schema)
    cases = [case for case in cases if case["id"] in digest_by_id]
    if cases:
        _audit_duplicates(audit, cases, digest_by_id)
        audit.contact_sheet = output_dir / "contact_sheet.png"
        _write_contact_sheet(audit.contact_sheet, cases, schema)
    return audit


def _summarize_cases(path: Path, reader: str, cases: list[Case]) -> list[str]:
    unlabeled_ids = [case["id"] for case in cases if "label" not in case]
    layout = f" ({DATASETS[reader].title} layout)" if reader in DATASETS else ""
    lines = [f"{path}{layout}: {len(cases) - len(unlabeled_ids)} labeled and {len(unlabeled_ids)} unlabeled cases."]
    if unlabeled_ids:
        lines.append(f"Unlabeled: {format_names(unlabeled_ids)}.")
    if counts := Counter(case["split"] for case in cases if "split" in case):
        lines.append(f"Predefined splits: {', '.join(f'{count} {split}' for split, count in sorted(counts.items()))}.")
    return [*lines, describe_groups(cases)]


def _audit_label_schema(
    audit: Audit, path: Path, reader: str, cases: list[Case], mask_values: str | None
) -> LabelSchema | None:
    labeled_cases = [case for case in cases if "label" in case]
    if not labeled_cases:
        return None
    try:
        schema = resolve_label_schema(path, reader, labeled_cases, mask_values)
    except InputError:
        # Retry without the corrupt masks, so that the others are still audited.
        mask_errors = map_cases(_get_mask_error, labeled_cases)
        readable_cases = [case for case, message in zip(labeled_cases, mask_errors, strict=True) if not message]
        try:
            schema = resolve_label_schema(path, reader, readable_cases, mask_values)
        except InputError as error:
            audit.problems += [*filter(None, mask_errors), str(error)]
            return None
    audit.summary.append(schema.describe())
    return schema


def _get_mask_error(case: Case) -> str | None:
    try:
        detect_label_schema([case["label"]], mask_values="instances")
    except InputError as error:
        return str(error)
    return None


def _audit_pixels(audit: Audit, cases: list[Case], schema: LabelSchema | None) -> dict[str, str]:
    """Record the class statistics, and return the content digest by id of the cases that decode without error."""
    results = map_cases(partial(_decode_case, schema=schema), cases)
    counts_by_id = {}
    for case, (_, counts, problems) in zip(cases, results, strict=True):
        audit.problems += problems
        if counts is not None:
            counts_by_id[case["id"]] = counts
    for index, name in enumerate(schema.classes if schema else ()):
        audit.class_pixels[name] = sum(int(counts[index]) for counts in counts_by_id.values())
        audit.class_cases[name] = sum(bool(counts[index]) for counts in counts_by_id.values())
    audit.empty_masks = [case_id for case_id, counts in counts_by_id.items() if not counts[1:].any()]
    if counts_by_id and len(audit.empty_masks) == len(counts_by_id):
        audit.problems.append(f"All {len(counts_by_id)} masks are empty; training needs foreground pixels.")
    return {case["id"]: digest for case, (digest, _, problems) in zip(cases, results, strict=True) if not problems}


def _decode_case(case: Case, schema: LabelSchema | None) -> tuple[str, np.ndarray | None, list[str]]:
    """Return the content digest, the pixel count of each class, and the problems."""
    digest, counts, problems = "", None, []
    try:
        digest = compute_content_digest(case)
    except InputError as error:
        problems.append(str(error))
    try:
        if schema and "label" in case:
            mask = read_mask(case["label"], schema, image=case["image"])
            counts = np.array([np.count_nonzero(mask == index) for index in range(schema.class_count)])
    except InputError as error:
        problems.append(str(error))
    return digest, counts, problems


def _audit_duplicates(audit: Audit, cases: list[Case], digest_by_id: dict[str, str]) -> None:
    exact_edges = link_equal_values(digest_by_id[case["id"]] for case in cases)
    duplicates = _find_clusters(cases, exact_edges + DuplicateFinder().link_duplicates(cases))
    audit.exact_duplicates = [[case["id"] for case in cluster] for cluster in _find_clusters(cases, exact_edges)]
    for cluster in duplicates:
        if len({digest_by_id[case["id"]] for case in cluster}) > 1:
            audit.near_duplicates.append([case["id"] for case in cluster])
        _record_leak(audit, cluster, "The same image")
    for cluster in _find_clusters(cases, link_equal_values(case.get("group") for case in cases)):
        _record_leak(audit, cluster, f"The patient or video {cluster[0]['group']!r}")


def _record_leak(audit: Audit, cluster: list[Case], subject: str) -> None:
    # An unlabeled case without a split is no leak: split_cases excludes it.
    assigned_cases = [case for case in cluster if "label" in case or "split" in case]
    cases_by_split = group_by(assigned_cases, lambda case: case.get("split", "train"))
    if len(cases_by_split) > 1:
        occurrences = (
            f"{split} ({format_names([case['id'] for case in cases], 3)})"
            for split, cases in sorted(cases_by_split.items())
        )
        leaks = audit.published_leaks if "dataset" in cluster[0] else audit.leaks
        leaks.append(f"{subject} is in {' and '.join(occurrences)}.")


def _find_clusters(cases: list[Case], edges: list[Edge]) -> list[list[Case]]:
    """Return the connected components that have more than one case."""
    components = group_by(range(len(cases)), label_components(len(cases), edges).__getitem__).values()
    return [[cases[index] for index in indices] for indices in components if len(indices) > 1]


def _write_contact_sheet(path: Path, cases: list[Case], schema: LabelSchema | None) -> None:
    cases = [case for case in cases if "label" in case] or cases
    tiles = []
    for case in cases[:: math.ceil(len(cases) / _MAX_CONTACT_SHEET_CASES)]:
        pixels, mask = read_image(case["image"], min_size=(256, 256)).pixels, None
        if schema and "label" in case:
            mask = read_mask(case["label"], schema, image=case["image"])
        if pixels.ndim == 4:  # Show the slice with the most foreground, else the middle one.
            areas = np.zeros(1) if mask is None else ((mask > 0) & (mask != IGNORE_INDEX)).sum(axis=(1, 2))
            slice_index = areas.argmax() if areas.any() else pixels.shape[1] // 2
            pixels, mask = pixels[:, slice_index], None if mask is None else mask[slice_index]
        tiles.append((case["id"], draw_overlay(pixels, mask)))
    with atomic_write(path) as file:
        draw_contact_sheet(tiles).save(file, "PNG")
