"""Selection of the images to predict on, or to use as unlabeled data."""

import logging
from dataclasses import dataclass, field

from ..case import Case
from .listing import File, Listing, assign_case_ids, format_names
from .pairing import pair_files

logger = logging.getLogger(__name__)


@dataclass
class InputSelection:
    """The files whose role a dataset's layout defines, and which are therefore not classified by name.

    Attributes:
        groups_by_image: Inputs with their ``channel_paths`` set, each mapped to its patient.
        excluded_files: Annotations and other files that are not inputs.
    """

    groups_by_image: dict[File, str] = field(default_factory=dict)
    excluded_files: list[File] = field(default_factory=list)


def collect_inputs(listing: Listing, selection: InputSelection, channels: int | None = None) -> list[Case]:
    """Return a case without a label for every image in ``listing`` that is not an annotation.

    Args:
        listing: The files to select from.
        selection: The files that the dataset has already classified.
        channels: The network's input channel count, if known. See ``stack_files``.

    Returns:
        Cases sorted by id.
    """
    classified_paths = {file.path for file in selection.excluded_files}
    classified_paths |= {path for image in selection.groups_by_image for path in image.channel_paths}
    remaining_files = [file for file in listing.files if file.path not in classified_paths]
    pairing = pair_files(Listing(listing.root, remaining_files), channels)
    if excluded_files := [*selection.excluded_files, *pairing.images_by_mask, *pairing.proposals]:
        names = format_names(["/".join((*file.directories, file.stem + file.suffix)) for file in excluded_files])
        logger.info("Excluded %d masks or other annotations from the inputs: %s.", len(excluded_files), names)

    images = [*selection.groups_by_image, *pairing.images, *pairing.unconfirmed_masks]
    cases: list[Case] = []
    for case_id, image in zip(assign_case_ids(images), images, strict=True):
        cases.append({"id": case_id, "image": image.source})
        if image in selection.groups_by_image:
            cases[-1]["group"] = selection.groups_by_image[image]
    return sorted(cases, key=lambda case: case["id"])
