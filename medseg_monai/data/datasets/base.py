"""The declaration of a public dataset."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from ..case import Case, DiscoveryResult
from ..discovery.inputs import InputSelection
from ..discovery.listing import File, Listing
from ..labels import LabelSchema

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class DatasetInfo:
    """A public dataset's metadata, and the functions that interpret its layout. None of them decodes an image.

    Attributes:
        name: The key in ``DATASETS``, and the value of a bundle's ``reader`` setting.
        title: The display name.
        layout: The expected files, for error messages.
        terms: A summary of the terms of use.
        citation: The references to cite. Bundles store this text, and packing looks datasets up by it.
        url: The publisher's page.
        read_cases: Takes a ``Listing`` and the ``options`` as keywords, and returns the cases.
        detect_name: Returns the ``name`` of the dataset that all images of a listing belong to, or None. Related
            datasets share one function.
        label_schema: The meaning of the mask values.
        archives: URLs of archives that need no account.
        components: For a combined dataset, the names of the datasets to download.
        options: The names of the boolean keyword arguments of ``read_cases``.
        has_split_directories: Whether train or test directories can be part of the published layout. If not, such
            directories are the user's own split, and the reader "folder" is detected.
        select_inputs: Combines several files into each input, for a dataset that stores one file per channel.
        find_auxiliary_files: Returns annotation files that have no mask name. It applies with every reader.
    """

    name: str
    title: str
    layout: str
    terms: str
    citation: str
    url: str
    read_cases: Callable[..., DiscoveryResult]
    detect_name: Callable[[Listing], str | None]
    label_schema: LabelSchema = field(default_factory=LabelSchema.binary)
    archives: tuple[str, ...] = ()
    components: tuple[str, ...] = ()
    options: tuple[str, ...] = ()
    has_split_directories: bool = True
    select_inputs: Callable[[Listing], InputSelection] | None = None
    find_auxiliary_files: Callable[[Listing], list[File]] | None = None

    @property
    def defines_inputs(self) -> bool:
        """Whether the reader also determines which files form one input for prediction."""
        return self.select_inputs is not None


def warn_if_incomplete(title: str, cases: list[Case], published_count: int) -> None:
    """Log a warning if ``cases`` has some labeled cases, but fewer than ``published_count``."""
    labeled_count = sum("label" in case for case in cases)
    if 0 < labeled_count < published_count:
        logger.warning(
            "%s is incomplete: found %d of %d labeled images. Metrics are not comparable with published results.",
            *(title, labeled_count, published_count),
        )
