"""Download of the public datasets that need no account."""

import logging
import tarfile
import tempfile
import zipfile
import zlib
from http.client import HTTPException
from pathlib import Path

from ...errors import InputError
from . import DATASETS

logger = logging.getLogger(__name__)

_DOWNLOAD_ERRORS = (OSError, RuntimeError, ValueError, HTTPException, zipfile.BadZipFile, tarfile.TarError, zlib.error)


def download_dataset(name: str, output_dir: str | Path) -> None:
    """Download and extract a dataset.

    Each archive is extracted atomically into its own subdirectory, so a repeated call downloads only what is missing.

    Args:
        name: A key of ``DATASETS``.
        output_dir: The destination, which is then a valid ``dataset_dir``.

    Raises:
        InputError: ``name`` is unknown, a download fails, or the dataset has no public URL.
    """
    if name not in DATASETS:
        raise InputError(f"Unknown dataset {name!r}. Expected one of: {', '.join(DATASETS)}.")
    output_dir = Path(output_dir).expanduser()
    components = [DATASETS[component] for component in DATASETS[name].components or (name,)]
    manual_instructions = "\n".join(
        f"{dataset.title} has no public download URL. Download it from {dataset.url} (registration may be required) "
        f"and extract it into {output_dir / dataset.title}. Expected layout: {dataset.layout}."
        for dataset in components
        if not dataset.archives
    )
    if not any(dataset.archives for dataset in components):
        raise InputError(manual_instructions)
    for dataset in components:
        if dataset.archives:
            logger.info("%s. Terms: %s Cite: %s", dataset.title, dataset.terms, dataset.citation)
        for url in dataset.archives:
            try:
                _download_archive(url, output_dir)
            except _DOWNLOAD_ERRORS as error:
                raise InputError(
                    f"Cannot download {url} into {output_dir}: {error}. Retry, or download it from {dataset.url} and "
                    "extract it there."
                ) from error
    if manual_instructions:
        logger.warning(manual_instructions)
    logger.info("Use it with --dataset_dir %s", output_dir)


def _download_archive(url: str, output_dir: Path) -> None:
    archive_name = url.rpartition("/")[2]
    target_dir = output_dir / Path(archive_name).stem
    if target_dir.is_dir() and any(target_dir.iterdir()):
        logger.info("%s already exists; skipping its download.", target_dir)
        return
    from monai.apps import download_and_extract

    output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=output_dir) as temporary_dir:
        extracted_dir = Path(temporary_dir, "extracted")
        download_and_extract(url, Path(temporary_dir, archive_name), extracted_dir, has_base=False)
        entries = [path for path in extracted_dir.iterdir() if not path.name.startswith((".", "__MACOSX"))]
        (entries[0] if len(entries) == 1 and entries[0].is_dir() else extracted_dir).replace(target_dir)
