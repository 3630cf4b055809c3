"""Writing the zip, and using it as a bundle."""

import hashlib
import json
import shutil

import pytest
import torch
import yaml
from typer.testing import CliRunner

from medseg_monai.bundling.packing import archive, pack_bundle
from medseg_monai.cli import app

from ...helpers.bundles import get_error_message, make_bundle, read_weights, run_inference
from ...helpers.packing import pack_and_extract
from .support import read_masks


def test_checksums_and_large_files_manifest(tmp_path, bundle, monkeypatch):
    monkeypatch.setattr(archive, "ZOO_MAX_FILE_BYTES", 1000)
    arguments = ["pack", str(bundle), "--output", str(tmp_path / "a.zip"), "--weights-url", "https://example.org/m.pt"]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    shutil.unpack_archive(tmp_path / "a.zip", tmp_path)
    files = [path for path in (tmp_path / "a").rglob("*") if path.is_file() and path.name != "SHA256SUMS"]
    checksums = {
        path.relative_to(tmp_path / "a").as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    assert dict(line.split()[::-1] for line in (tmp_path / "a/SHA256SUMS").read_text("utf-8").splitlines()) == checksums
    (large_file,) = yaml.safe_load((tmp_path / "a/large_files.yml").read_text("utf-8"))["large_files"]
    assert list(large_file.values()) == [
        "models/model.pt",
        "https://example.org/m.pt",
        checksums["models/model.pt"],
        "sha256",
    ]


def test_cuda_weights_are_packed_as_cpu_tensors(tmp_path, bundle, monkeypatch):
    expected = read_weights(bundle)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:0")
        torch.save(expected, bundle / "models" / "model.pt")
    assert b"cuda:0" in (bundle / "models" / "model.pt").read_bytes()
    torch.testing.assert_close(read_weights(pack_and_extract(bundle, tmp_path)), expected, rtol=0, atol=0)


def test_invalid_bundle_or_output_is_rejected(tmp_path, bundle):
    output = tmp_path / "shared.zip"
    assert "model.pt" in get_error_message(pack_bundle, make_bundle(tmp_path / "untrained"), output)
    assert "metadata.json" in get_error_message(pack_bundle, tmp_path / "absent", output)
    assert ".zip" in get_error_message(pack_bundle, bundle, tmp_path / "shared.tar")
    shutil.make_archive(tmp_path / "data", "zip", bundle / "docs")
    assert "not a packed bundle" in get_error_message(pack_bundle, bundle, tmp_path / "data.zip")
    torch.save({"head.weight": json.JSONDecoder}, bundle / "models" / "model.pt")
    assert "model.pt" in get_error_message(pack_bundle, bundle, output)
    torch.save({"head.weight": torch.zeros(1)}, bundle / "models" / "model.pt")
    assert "FMBFFNet" in get_error_message(pack_bundle, bundle, output)
    assert not output.exists()


def test_repacking_zip_preserves_weights_configs_and_predictions(tmp_path, packed_dir, trained, kvasir):
    repacked = pack_and_extract(packed_dir.with_suffix(".zip"), tmp_path, "polyps")
    for name in ("models/model.pt", "models/model.json", "configs/train.json", "configs/inference.json"):
        assert (repacked / name).read_bytes() == (packed_dir / name).read_bytes(), name
    images = kvasir / "Kvasir-SEG" / "images"
    expected = read_masks(run_inference(trained, images, tmp_path / "expected"))
    assert len(expected) == 8
    assert read_masks(run_inference(repacked, images, tmp_path / "actual")) == expected


@pytest.mark.parametrize("setting", ["ckpt_dir", "ensemble"])
def test_inference_reads_model_from_zip(tmp_path, packed_dir, trained, kvasir, setting):
    images, zip_path = kvasir / "Kvasir-SEG" / "images", str(packed_dir.with_suffix(".zip"))
    untrained = make_bundle(tmp_path / "untrained", model="fused_attention")
    settings = {setting: [zip_path] if setting == "ensemble" else zip_path}
    actual = read_masks(run_inference(untrained, images, tmp_path / "actual", **settings))
    assert len(actual) == 8
    assert actual == read_masks(run_inference(trained, images, tmp_path / "expected"))
