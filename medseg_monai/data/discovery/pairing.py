"""Classification of files as images or masks, and their pairing. Pairing uses names, never sort order."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from ..case import Case, DiscoveryResult
from .listing import Directories, File, Listing, format_paths, group_by, normalize_name
from .matching import MatchRule, match_names
from .naming import (
    MASK_WORDS,
    get_directory_key,
    get_identifying_words,
    has_image_word,
    has_mask_affix,
    has_mask_word,
    infer_split,
    is_in_image_directory,
    is_in_mask_directory,
    is_mask_directory_name,
    parse_split_name,
    tokenize_name,
)
from .stacks import stack_files

_FINAL_LABELS = ("labels", "final")  # MONAI Label's directory for submitted labels


@dataclass
class Pairing:
    """The files of a listing, by role.

    Attributes:
        images: One ``File`` per case.
        images_by_mask: The candidate images of each mask. Any count other than one is a problem.
        unconfirmed_masks: Files with mask names, in a directory where no file matches an image.
        proposals: Model predictions in a MONAI Label datastore.
    """

    images: list[File]
    images_by_mask: dict[File, list[File]] = field(default_factory=dict)
    unconfirmed_masks: list[File] = field(default_factory=list)
    proposals: list[File] = field(default_factory=list)


def pair_files(listing: Listing, channels: int | None = None) -> Pairing:
    """Classify the files of an unknown layout as images or masks, and find the images of each mask.

    Args:
        listing: The files to classify.
        channels: The network's input channel count, if known. See ``stack_files``.

    Returns:
        The files by role.
    """
    files, proposals = _separate_proposals(listing.images)
    mask_roots = _find_mask_roots(files)
    images, masks = _separate_masks(files, mask_roots, channels)
    masks += [
        file
        for file in listing.filter_by_kind(".xml")
        if file.directories[-2:] == _FINAL_LABELS or (not masks and is_in_mask_directory(file))
    ]
    masks_by_directory = group_by(masks, lambda mask: mask.directories)
    roots = {directories: _get_mask_root(directories, mask_roots) for directories in masks_by_directory}
    scopes = {directories: root[:-1] if root else directories for directories, root in roots.items()}
    images_by_mask = _match_masks(masks, images, scopes)
    image_directory_parents = {
        directories[:depth]
        for directories in {image.directories for image in images}
        for depth, name in enumerate(directories)
        if has_image_word(name)
    }

    pairing = Pairing(images, proposals=proposals)
    for directories, siblings in masks_by_directory.items():
        sibling_images = {mask: images_by_mask.get(mask, []) for mask in siblings}
        if any(sibling_images.values()) or (roots[directories] and scopes[directories] in image_directory_parents):
            pairing.images_by_mask |= sibling_images
        elif not roots[directories] and is_in_image_directory(siblings[0]):
            pairing.images += siblings
        else:
            pairing.unconfirmed_masks += [mask for mask in siblings if mask.kind != ".xml"]
    return pairing


def pair_by_stem(
    images: list[File], masks: list[File], get_image_stem: Callable[[str], str] = str, *, merge_masks: bool = False
) -> DiscoveryResult:
    """Pair the images and masks of a known layout by stem, ignoring their directories.

    Args:
        images: The image files. Their stems become the case ids.
        masks: The mask files.
        get_image_stem: Maps a mask's stem to its image's stem.
        merge_masks: Whether an image may have several masks with distinct stems, whose union is its label.

    Returns:
        A case per image, and a problem per name collision or unmatched mask.
    """
    rule: MatchRule[File, File] = MatchRule(
        lambda mask: normalize_name(get_image_stem(mask.stem)), lambda image: [normalize_name(image.stem)]
    )
    matches = match_names(masks, images, [rule])
    images_by_mask = matches.get_candidates_by_query()
    masks_by_image = group_by(images_by_mask, lambda mask: images_by_mask[mask][0])
    result = DiscoveryResult()
    for image, *collisions in group_by(images, lambda image: normalize_name(image.stem)).values():
        image_masks = masks_by_image.get(image, [])
        max_mask_count = len({normalize_name(mask.stem) for mask in image_masks}) if merge_masks else 1
        if collisions or len(image_masks) > max_mask_count:
            result.problems.append(
                f"{format_paths([image, *collisions, *image_masks])}: several images or masks have the same stem."
            )
            continue
        case: Case = {"id": image.stem, "image": image.path}
        if image_masks:
            case["label"] = image_masks[0].path if len(image_masks) == 1 else [mask.path for mask in image_masks]
        result.cases.append(case)
    result.problems += map(format_unmatched_mask, matches.unmatched)
    return result


def format_unmatched_mask(mask: File) -> str:
    """Return the problem message for a mask that has no image."""
    return f"{mask.path}: no image matches this mask's name."


def _match_masks(
    masks: list[File], images: list[File], scopes: dict[Directories, Directories]
) -> dict[File, list[File]]:
    """Find each mask's candidate images. ``scopes`` maps a mask's directory to the one that contains its images."""

    def get_parallel_key(mask: File, get_name: Callable[[str], Hashable]) -> Hashable:
        directories = mask.directories[:-2] if mask.directories[-2:] == _FINAL_LABELS else mask.directories
        return None if (name := get_name(mask.stem)) is None else (get_directory_key(directories), name)

    def get_scoped_key(mask: File, get_name: Callable[[str], Hashable]) -> Hashable:
        return (scopes[mask.directories], name) if (name := get_name(mask.stem)) else None

    def get_case_directory(mask: File) -> Hashable:  # case1/ct.nii.gz with case1/mask.nii.gz
        scope = scopes[mask.directories]
        return None if get_identifying_words(mask.stem) or (scope and parse_split_name(scope[-1])) else scope

    rules = [MatchRule(partial(get_parallel_key, get_name=rule), _get_parallel_keys) for rule in _IMAGE_NAME_RULES]
    images_by_mask = match_names(masks, images, rules).get_candidates_by_query()

    # If a mask directory is parallel to no image directory (ct/ and masks/), accept any image in its scope and split.
    matched_directories = {mask.directories for mask in images_by_mask}
    remaining_masks = [mask for mask in masks if mask.directories not in matched_directories]
    rules = [MatchRule(partial(get_scoped_key, get_name=rule), _get_scoped_keys) for rule in _IMAGE_NAME_RULES]
    rules.append(MatchRule(get_case_directory, _get_ancestors))
    for mask, candidates in match_names(remaining_masks, images, rules).get_candidates_by_query().items():
        split = infer_split(mask)
        images_by_mask[mask] = [image for image in candidates if not split or infer_split(image) in (split, None)]
    return images_by_mask


def _strip_mask_suffix(stem: str, separator: str) -> str | None:
    prefix, _, last_word = normalize_name(stem).rpartition(separator)
    return prefix if last_word in MASK_WORDS else None


def _get_words_before_mask_word(stem: str) -> Hashable:
    words = tuple(takewhile(lambda word: word not in MASK_WORDS, tokenize_name(stem)))
    return get_identifying_words(" ".join(words)) if words else None


# Each rule maps a mask's stem to a possible name of its image. They are in descending priority.
_IMAGE_NAME_RULES: list[Callable[[str], Hashable]] = [
    normalize_name,
    *(partial(_strip_mask_suffix, separator=separator) for separator in "_-. "),  # a_mask
    get_identifying_words,  # label0001 for img0001
    _get_words_before_mask_word,  # a_mask_1
]


def _get_image_names(image: File) -> set[Hashable]:
    return {normalize_name(image.stem), normalize_name(image.stem + image.suffix), get_identifying_words(image.stem)}


def _get_ancestors(file: File) -> list[Directories]:
    return [file.directories[:depth] for depth in range(len(file.directories) + 1)]


def _get_parallel_keys(image: File) -> Iterable[Hashable]:
    return [(get_directory_key(image.directories), name) for name in _get_image_names(image)]


def _get_scoped_keys(image: File) -> Iterable[Hashable]:
    return [(scope, name) for name in _get_image_names(image) for scope in _get_ancestors(image)]


def _separate_masks(
    files: list[File], mask_roots: set[Directories], channels: int | None
) -> tuple[list[File], list[File]]:
    """Return the stacked images, and the masks."""
    scopes = {root[:-1] for root in mask_roots}
    images, affixed_masks, directory_masks = [], [], []
    for file in files:
        if _get_mask_root(file.directories, mask_roots):
            directory_masks.append(file)
        # In an image directory with a sibling mask directory, an affix such as lung_seg does not denote a mask.
        elif file.kind == ".seg.nrrd" or (has_mask_affix(file.stem) and not _is_below_image_root(file, scopes)):
            affixed_masks.append(file)
        else:
            images.append(file)
    masks = stack_files([file for file in directory_masks if file.kind == ".dcm"]) + affixed_masks
    masks += [file for file in directory_masks if file.kind != ".dcm"]
    return stack_files(images, {get_identifying_words(mask.stem) for mask in masks}, channels), masks


def _separate_proposals(files: list[File]) -> tuple[list[File], list[File]]:
    """MONAI Label stores images at the top level, labels in labels/final and proposals in labels/<other tag>."""
    image_directories = {file.directories for file in files}
    datastores = {file.directories[:-2] for file in files if file.directories[-2:] == _FINAL_LABELS}
    other_files, proposals = [], []
    for file in files:
        parent, tail = file.directories[:-2], file.directories[-2:]
        has_other_tag = len(tail) == 2 and tail[0] == "labels" and tail != _FINAL_LABELS
        if has_other_tag and (parent in datastores or (tail[1] == "original" and parent in image_directories)):
            proposals.append(file)
        else:
            other_files.append(file)
    return other_files, proposals


def _find_mask_roots(files: list[File]) -> set[Directories]:
    """Return the directories below which every file is a mask."""
    children: dict[Directories, set[str]] = defaultdict(set)
    file_directories = {file.directories for file in files}
    for directories in file_directories:
        for depth, name in enumerate(directories):
            children[directories[:depth]].add(name)
    mask_roots = set()
    for parent, names in children.items():
        other_names = [name for name in names if not is_mask_directory_name(name)]
        non_mask_names = [name for name in other_names if not has_mask_word(name)]
        has_image_directory = any(map(has_image_word, non_mask_names))
        non_mask_keys = set(map(get_identifying_words, non_mask_names))
        for name in filter(has_mask_word, names):
            subdirectories = children.get((*parent, name), ())
            if any(map(is_mask_directory_name, subdirectories)) and not all(map(has_mask_word, subdirectories)):
                continue  # a dataset's root, such as Kvasir-SEG
            if is_mask_directory_name(name):
                is_mask_root = bool(other_names) or parent in file_directories
            else:
                is_mask_root = has_image_directory or get_identifying_words(name) in non_mask_keys
            if is_mask_root:
                mask_roots.add((*parent, name))
    return mask_roots


def _get_mask_root(directories: Directories, mask_roots: set[Directories]) -> Directories:
    ancestors = (directories[:depth] for depth in range(1, len(directories) + 1))
    return next((ancestor for ancestor in ancestors if ancestor in mask_roots), ())


def _is_below_image_root(file: File, scopes: set[Directories]) -> bool:
    return any(
        has_image_word(name) and file.directories[:depth] in scopes for depth, name in enumerate(file.directories)
    )
