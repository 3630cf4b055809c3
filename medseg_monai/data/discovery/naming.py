"""Parsing of file and directory names: role (image or mask) and split."""

import re
from functools import lru_cache

from .listing import Directories, File

Words = tuple[str, ...]

MASK_WORDS = frozenset((
    "mask", "masks", "label", "labels", "lbl", "gt", "gts", "groundtruth", "groundtruths", "truth", "seg", "segs",
    "segmentation", "segmentations", "annotation", "annotations", "ann", "anno", "annot", "manual",
))  # fmt: skip
IMAGE_WORDS = frozenset((
    "image", "images", "img", "imgs", "original", "originals", "input", "inputs", "data", "scan", "scans", "volume",
    "volumes", "photos",
))  # fmt: skip
_STOP_WORDS = frozenset(("binary", "ground", "set", "dataset", "st", "nd"))
_SPLIT_BY_WORD = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "ts"), "test"),
}


@lru_cache(maxsize=1 << 16)
def tokenize_name(name: str) -> Words:
    """Split ``name`` at punctuation, digits and camel case: ``imagesTr_01`` gives ``("images", "tr", "01")``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", " ", name).casefold()
    return tuple(re.findall(r"\d+|[^\W\d_]+", re.sub(r"ground[-_ ]?truth", "groundtruth", spaced)))


def get_identifying_words(name: str) -> Words:
    """Return the words of ``name`` that are in neither ``MASK_WORDS`` nor ``IMAGE_WORDS``."""
    name = re.sub(r"(?i)\.ome(?![a-z0-9])", "", name)  # The mask of a.ome.tif may be a.ome.png or a.ome_mask.png.
    return tuple(word for word in tokenize_name(name) if word not in MASK_WORDS and word not in IMAGE_WORDS)


def has_mask_word(name: str) -> bool:
    """Return whether ``name`` contains one of ``MASK_WORDS``."""
    return not MASK_WORDS.isdisjoint(tokenize_name(name))


def has_image_word(name: str) -> bool:
    """Return whether ``name`` contains one of ``IMAGE_WORDS`` and none of ``MASK_WORDS``."""
    return not IMAGE_WORDS.isdisjoint(tokenize_name(name)) and not has_mask_word(name)


def is_mask_directory_name(name: str) -> bool:
    """Return true for ``labelsTr`` and ``Ground Truth``, and false for ``Kvasir-SEG`` and ``Dataset_BUSI_with_GT``."""
    return has_mask_word(name) and all(
        word.isdigit() or word in _STOP_WORDS or word in _SPLIT_BY_WORD for word in get_identifying_words(name)
    )


def is_in_mask_directory(file: File) -> bool:
    """Return whether the parent directory of ``file`` satisfies ``is_mask_directory_name``."""
    return bool(file.directories) and is_mask_directory_name(file.directories[-1])


def is_in_image_directory(file: File) -> bool:
    """Return whether the parent directory of ``file`` satisfies ``has_image_word``."""
    return bool(file.directories) and has_image_word(file.directories[-1])


def has_mask_affix(stem: str) -> bool:
    """Return true for ``a_mask``, ``a_mask_1`` and ``label0001``, and false for ``lung_seg_study``."""
    words = [word for word in tokenize_name(stem) if not word.isdigit()]
    return bool(words) and (words[0] in MASK_WORDS or words[-1] in MASK_WORDS)


def parse_split_name(name: str) -> str | None:
    """Return "train", "val" or "test" for a name such as ``Training``, ``val_images`` or ``imagesTs``, else None."""
    words = [word for word in get_identifying_words(name) if word not in _STOP_WORDS]
    if len(words) != 1 or (words[0] in ("tr", "ts") and len(tokenize_name(name)) == 1):
        return None
    return _SPLIT_BY_WORD.get(words[0])


def infer_split(file: File) -> str | None:
    """Return the split of the innermost directory of ``file`` that names one, else None."""
    return next(filter(None, map(parse_split_name, reversed(file.directories))), None)


@lru_cache(maxsize=1 << 12)
def get_directory_key(directories: Directories) -> tuple[Words, ...]:
    """Return a key that is equal for parallel directories, such as ``images/train`` and ``annotations/training``."""
    keys: list[Words] = []
    for name in directories:
        if split := parse_split_name(name):
            keys.append((split,))
        elif not is_mask_directory_name(name) and (words := get_identifying_words(name)):
            keys.append(words)
    return tuple(keys)
