"""Images stored as several files: DICOM series, and nnU-Net's one file per channel."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from .dicom import contains_series
from .listing import VOLUME_SUFFIXES, File, group_by
from .naming import Words, get_identifying_words

_CHANNEL_PATTERN = re.compile(r"(.+)_(\d{4})")
_NNUNET_DIRECTORIES = ("imagestr", "imagests", "imagesval")


def stack_files(files: list[File], mask_names: Collection[Words] = (), channels: int | None = None) -> list[File]:
    """Replace the files of each DICOM series and of each nnU-Net case with one ``File``.

    Args:
        files: Image files.
        mask_names: The identifying words of every mask. A directory in which a file has its own mask is not stacked.
        channels: The network's input channel count, if known. It decides whether ``a_0000`` and ``a_0001`` are two
            channels or two images.

    Returns:
        One ``File`` per case.
    """
    images = []
    for siblings in group_by(files, lambda file: file.directories).values():
        if not any((words := get_identifying_words(file.stem)) and words in mask_names for file in siblings):
            siblings = _stack_channels(_stack_series(siblings), channels)
        images += siblings
    return images


def _stack_series(siblings: list[File]) -> list[File]:
    slices = [file for file in siblings if file.kind == ".dcm"]
    if len(slices) < 2 or not contains_series(file.path for file in slices):
        return siblings
    series_dir, directories = Path(slices[0].path).parent, slices[0].directories
    series = File(str(series_dir), directories, directories[-1] if directories else series_dir.name, "", "series")
    return [series, *(file for file in siblings if file.kind != ".dcm")]


def _stack_channels(siblings: list[File], channels: int | None) -> list[File]:
    numbered_files = [file for file in siblings if _CHANNEL_PATTERN.fullmatch(file.stem)]
    cases = group_by(numbered_files, lambda file: (file.stem[:-5], file.kind))
    if not cases:
        return siblings
    file_count = max(map(len, cases.values()))
    complete_count = sum(list(map(_get_channel_index, files)) == list(range(file_count)) for files in cases.values())
    if not complete_count or max(map(_get_channel_index, numbered_files)) >= file_count:
        return siblings
    # Video frames use the same numbering, so 2D files need an nnU-Net directory or a matching channel count.
    are_volumes = all(file.kind in VOLUME_SUFFIXES for file in numbered_files)
    is_nnunet = Path(numbered_files[0].path).parent.name.lower() in _NNUNET_DIRECTORIES
    if channels is None:
        are_channels = is_nnunet or (are_volumes and complete_count == len(cases) > 1)
    else:
        are_channels = (is_nnunet and file_count <= channels) or (
            file_count == channels and (are_volumes or file_count != 3)
        )
    if not are_channels:
        return siblings
    images = [file for file in siblings if not _CHANNEL_PATTERN.fullmatch(file.stem)]
    for (stem, _), files in cases.items():
        # A missing channel gets its expected path, so that the read error names the file.
        prefix, suffix = files[0].path[: -len(files[0].suffix) - 4], files[0].suffix
        existing_paths = {_get_channel_index(file): file.path for file in files}
        paths = tuple(existing_paths.get(index, f"{prefix}{index:04d}{suffix}") for index in range(file_count))
        images.append(replace(files[0], stem=stem, channel_paths=paths if file_count > 1 else ()))
    return images


def _get_channel_index(file: File) -> int:
    return int(file.stem[-4:])
