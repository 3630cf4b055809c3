"""Writing the zip. Every file is selected by name or regenerated, so no other file of the bundle is included."""

import dataclasses
import hashlib
import io
import logging
import zipfile
from pathlib import Path

import torch
import yaml

from ...errors import InputError
from ...model import (
    INFO_FILENAME,
    PACKAGE,
    WEIGHTS_FILENAME,
    ModelInfo,
    find_model_directory,
    load_network,
    replace_package_name,
    resolve_bundle_path,
)
from ...storage import atomic_write
from ..generate import format_json, read_template
from .code import collect_vendored_files, compute_package_name, use_vendored_package
from .configs import build_packed_configs, build_packed_network
from .description import build_packed_metadata, read_metrics, render_model_card
from .privacy import collect_case_names, validate_no_private_text

logger = logging.getLogger(__name__)

ZIP_COMMENT = b"A MONAI bundle, written by medseg pack."
ZOO_MAX_FILE_BYTES = 25_000_000


def pack_bundle(bundle: Path, output: Path, *, weights_url: str = "") -> None:
    """Pack a trained bundle into a reproducible zip.

    Args:
        bundle: a trained bundle directory, or a packed zip to repack with the installed code.
        output: the zip to write. Its stem names the top-level directory. Only a packed bundle is overwritten.
        weights_url: the URL that will host model.pt, if it exceeds the model zoo's file size limit.

    Raises:
        InputError: ``bundle`` is incomplete or untrained, a config contains a path or a case name, or ``output`` is
            invalid.
    """
    if output.suffix != ".zip":
        raise InputError(f"output is {output}; expected a file name that ends in .zip.")
    if output.exists() and not _is_packed_bundle(output):
        raise InputError(f"output {output} exists and is not a packed bundle. Choose another file name.")
    files = _build_files(resolve_bundle_path(bundle), output.stem, weights_url)
    files["SHA256SUMS"] = "".join(f"{_compute_sha256(files[name])}  {name}\n" for name in sorted(files)).encode()
    with atomic_write(output) as file, zipfile.ZipFile(file, "w") as archive:
        archive.comment = ZIP_COMMENT
        for name in sorted(files):
            entry = zipfile.ZipInfo(f"{output.stem}/{name}")  # Its timestamp is constant, so the zip is reproducible.
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, files[name], zipfile.ZIP_STORED if name.endswith(".pt") else zipfile.ZIP_DEFLATED)
    logger.info("Wrote %s (%.1f MB). Review its docs/README.md before sharing.", output, output.stat().st_size / 1e6)


def _is_packed_bundle(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return archive.comment == ZIP_COMMENT


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _build_files(bundle_dir: Path, name: str, weights_url: str) -> dict[str, bytes]:
    """Return the content of each packed file, by its path relative to the bundle."""
    for required in ("configs/metadata.json", "LICENSE"):
        if not (bundle_dir / required).is_file():
            raise InputError(f"bundle {bundle_dir} has no {required}; expected a trained bundle directory or its zip.")
    model_dir, model = find_model_directory(bundle_dir), ModelInfo.read(bundle_dir)
    model = dataclasses.replace(model, network=build_packed_network(model.network))
    configs = build_packed_configs(bundle_dir / "configs", model)
    metrics = read_metrics(bundle_dir, model)
    metadata = build_packed_metadata(bundle_dir / "configs", configs, model, metrics)
    validate_no_private_text(configs, metadata, model, collect_case_names(model_dir))

    weights, code = _serialize_weights(model, model_dir), collect_vendored_files()
    package = compute_package_name([weights, *code.values()])
    documents = {f"configs/{stem}.json": use_vendored_package(stem, cfg, package) for stem, cfg in configs.items()}
    documents |= {
        "configs/metadata.json": metadata,
        f"models/{INFO_FILENAME}": replace_package_name(model.to_json(), package),
    }
    texts = {path: format_json(content) + "\n" for path, content in documents.items()}
    texts["configs/logging.conf"] = read_template("logging.conf").replace(PACKAGE, package)
    texts["docs/README.md"] = render_model_card(name, package, metadata, model, metrics) + "\n"
    if len(weights) > ZOO_MAX_FILE_BYTES:
        large_file = {
            "path": f"models/{WEIGHTS_FILENAME}",
            "url": weights_url,
            "hash_val": _compute_sha256(weights),
            "hash_type": "sha256",
        }
        texts["large_files.yml"] = yaml.safe_dump({"large_files": [large_file]}, sort_keys=False)
    return {
        **{path: text.encode() for path, text in texts.items()},
        **{f"{package}/{path}": content for path, content in code.items()},
        "LICENSE": (bundle_dir / "LICENSE").read_bytes(),
        f"models/{WEIGHTS_FILENAME}": weights,
    }


def _serialize_weights(model: ModelInfo, model_dir: Path) -> bytes:
    """Serialize the weights as CPU tensors. Loading them into the network verifies them and drops anything else."""
    buffer = io.BytesIO()
    torch.save(dict(load_network(model, [model_dir]).state_dict()), buffer)
    return buffer.getvalue()
