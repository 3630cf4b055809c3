"""Assigning the labeled cases of a dataset to the splits of a trained model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .identity import ImageIdentity, read_patient_keys
from .leakage import match_copies

SPLIT_NAMES = ("test", "val", "train", "unlabeled", "unused")


def assign_splits(
    cases: Sequence[dict[str, Any]],
    split: Mapping[str, Any],
    images: Sequence[ImageIdentity],
    identify: Callable[[Sequence[dict[str, Any]]], Sequence[Mapping[str, str]]],
    *,
    match_names: bool = True,
) -> list[dict[str, Any]]:
    """Determine the split of each case, and whether the model has learned from it.

    Args:
        cases: labeled cases with a ``digest``. They are not modified.
        split: the ``split`` of the model's training record, or an empty mapping.
        images: all images that the model has learned from.
        identify: returns ``compute_pixel_identity`` of each given case, or an empty mapping if it is unreadable.
        match_names: whether equal case names and group names indicate the same image and the same patient.

    Returns:
        Copies of the cases with these keys. ``part``: the split's name, or None for a new case. ``trained_on``:
        whether it is a training image, a copy of one or an image of the same patient. ``is_unverified``: whether it
        may be a copy of a training image of which only the bytes are known.
    """
    part_by_digest = {digest: name for name in SPLIT_NAMES for digest in split.get(name, {}).values()}
    test_digests = set(split.get("test", {}).values())
    images = _complete_images(images, cases, identify, decode=any(c["digest"] not in part_by_digest for c in cases))
    image_by_digest = {image["digest"]: image for image in images}
    matches = [image_by_digest.get(case["digest"]) for case in cases]

    unmatched = [index for index, match in enumerate(matches) if not match]
    image_by_content = {image["content"]: image for image in images if "content" in image}
    identities: dict[int, Any] = {index: cases[index] for index in unmatched}
    if image_by_content:
        for index, identity in zip(unmatched, identify([cases[index] for index in unmatched]), strict=True):
            identities[index] = {**cases[index], **identity}
            matches[index] = image_by_content.get(identity.get("content", ""))
    # The split has already separated its test cases from the near duplicates among its own training images.
    inherited = [image for image in images if image["digest"] not in part_by_digest and "descriptor" in image]
    present_digests = {case["digest"] for case in cases}
    unresolved = [image for image in images if "content" not in image and image["digest"] not in present_digests]
    comparable = [image for image in images if "content" in image] + unresolved
    for is_test, candidates in ((True, inherited), (False, comparable)):
        indices = [i for i in unmatched if not matches[i] and (cases[i]["digest"] in test_digests) == is_test]
        copies = match_copies([identities[index] for index in indices], candidates, match_names=match_names)
        for index, image in zip(indices, copies, strict=True):
            matches[index] = image

    groups = {case.get("group") for case, match in zip(cases, matches, strict=True) if match}
    groups |= {image.get("group") for image in images} if match_names else set()
    patients = {image["patient"] for image in images if match_names and "patient" in image}
    new_cases = [case for case in cases if patients and case["digest"] not in part_by_digest]
    new_keys = zip(new_cases, read_patient_keys(new_cases, keep_placeholders=True), strict=True)
    follow_up_ids = {case["id"] for case, key in new_keys if key in patients}
    is_same_dataset = any(match and match["digest"] in part_by_digest for match in matches)
    assigned = []
    for case, match in zip(cases, matches, strict=True):
        part = part_by_digest.get(case["digest"]) or (part_by_digest.get(match["digest"]) if match else None)
        if part is None and (case.get("split") == "test" or (is_same_dataset and case["id"] in split.get("test", {}))):
            part = "test"
        trained_on = bool(match or case["id"] in follow_up_ids or (case.get("group") and case["group"] in groups))
        is_unverified = bool(unresolved) and not trained_on and case["digest"] not in part_by_digest
        assigned.append({**case, "part": part, "trained_on": trained_on, "is_unverified": is_unverified})
    return assigned


def _complete_images(
    images: Sequence[ImageIdentity],
    cases: Sequence[dict[str, Any]],
    identify: Callable[[Sequence[dict[str, Any]]], Sequence[Mapping[str, str]]],
    *,
    decode: bool,
) -> list[Any]:
    """Add the pixel identity to the images that lack it, from the cases with the same bytes."""
    incomplete_digests = {image["digest"] for image in images if "content" not in image}
    originals = [case for case in cases if decode and case["digest"] in incomplete_digests]
    additions = {case["digest"]: identity for case, identity in zip(originals, identify(originals), strict=True)}
    return [{**image, **additions.get(image["digest"], {})} for image in images]
