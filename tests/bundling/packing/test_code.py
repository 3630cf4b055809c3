"""The vendored package of a packed bundle."""

import ast
import importlib.metadata
import re
import subprocess
import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import monai.bundle
import pytest
import torch

from medseg_monai.storage import read_json

from ...helpers.bundles import (
    make_bundle,
    read_weights,
    run_inference,
    train_bundle,
)
from ...helpers.packing import pack_and_extract
from .support import get_package_name, read_masks

RECIPIENT_SCRIPT = """
import importlib, inspect, pkgutil, sys
sys.modules["medseg_monai"] = None  # Importing it now fails.
import monai.bundle, torch

url, images = sys.argv[1:]
monai.bundle.download(name="polyps", url=url, bundle_dir="zoo")
network = monai.bundle.load("polyps", bundle_dir="zoo")
torch.save(network.state_dict(), "loaded.pt")
package = sys.modules[type(network).__module__.partition(".")[0]]
inspect.getmembers(package)
for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
    importlib.import_module(module.name)
monai.bundle.run("inference", config_file="zoo/polyps/configs/inference.json", dataset_dir=images, output_dir="out")
monai.bundle.run("training", config_file="zoo/polyps/configs/train.json", dataset_dir=images + "/../..", epochs=1,
                 finetune_from="zoo/polyps", ckpt_dir="tuned")
"""


def unload_vendored_package(packed_dir, monkeypatch):
    """Remove the vendored package from sys.path and sys.modules, as in a new process."""
    package = get_package_name(packed_dir)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not (Path(entry) / package).exists()])
    for name in [name for name in sys.modules if name.startswith(package)]:
        monkeypatch.delitem(sys.modules, name)


def test_packed_bundle_runs_without_installed_package(tmp_path, packed_dir, trained, kvasir):
    images = kvasir / "Kvasir-SEG" / "images"
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=packed_dir.parent)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/polyps.zip"
        result = subprocess.run(
            [sys.executable, "-c", RECIPIENT_SCRIPT, url, images], cwd=tmp_path, capture_output=True
        )
        server.shutdown()
    assert result.returncode == 0, result.stderr.decode()
    loaded = torch.load(tmp_path / "loaded.pt", weights_only=True)
    torch.testing.assert_close(dict(loaded), read_weights(trained), rtol=0, atol=0)
    assert len(read_masks(tmp_path / "out")) == 8
    assert read_masks(tmp_path / "out") == read_masks(run_inference(trained, images, tmp_path / "expected"))
    assert (tmp_path / "tuned" / "model.pt").is_file()


@pytest.mark.parametrize("entry_point", ["load", "verify", "export", "parser"])
def test_monai_imports_vendored_package_from_any_working_directory(tmp_path, packed_dir, monkeypatch, entry_point):
    unload_vendored_package(packed_dir, monkeypatch)
    monkeypatch.chdir(tmp_path)
    config, meta = (str(packed_dir / "configs" / name) for name in ("inference.json", "metadata.json"))
    if entry_point == "load":
        monai.bundle.load("polyps", bundle_dir=packed_dir.parent, workflow_type="inference")
    elif entry_point == "verify":
        monai.bundle.verify_net_in_out("network_def", meta_file=meta, config_file=config)
    elif entry_point == "export":
        monai.bundle.ckpt_export(config_file=config, ckpt_file=str(packed_dir / "models/model.pt"), filepath="model.ts")
    else:
        monai.bundle.ConfigParser(read_json(Path(config)) | {"bundle_root": str(packed_dir)}).get_parsed_content(
            "postprocessing"
        )
    assert packed_dir in Path(sys.modules[get_package_name(packed_dir)].__file__).parents


def test_two_bundles_use_separate_packages_and_keep_training_overrides(tmp_path, packed_dir, kvasir):
    other = make_bundle(tmp_path / "bundle", model="fused_attention")
    classes = ["background", "$1 # <b>/@x"]
    train_bundle(other, kvasir, case=11, image_size=[32, 48], classes=["background", r"$'\x241 \x23 <b>/\x40x'"])
    other = pack_and_extract(other, tmp_path)
    networks = [monai.bundle.load(directory.name, bundle_dir=directory.parent) for directory in (packed_dir, other)]
    packages = [get_package_name(directory) for directory in (packed_dir, other)]
    assert [type(network).__module__.partition(".")[0] for network in networks] == packages
    assert packages[0] != packages[1]

    parser = monai.bundle.ConfigParser(read_json(other / "configs" / "train.json"))
    assert [parser.get_parsed_content(name) for name in ("case", "image_size", "classes")] == [11, [32, 48], classes]
    image = read_json(other / "configs" / "metadata.json")["network_data_format"]["inputs"]["image"]
    assert image["spatial_shape"] == [32, 48]
    assert "<b>" not in (other / "docs" / "README.md").read_text("utf-8")


def test_vendored_imports_resolve_and_are_listed_in_metadata(packed_dir):
    modules = set()
    for path in packed_dir.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
            elif isinstance(node, ast.ImportFrom):
                target = path.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                assert target.is_dir() or target.with_suffix(".py").is_file(), f"{path} imports the missing {target}."
    distributions = importlib.metadata.packages_distributions()
    modules -= {*sys.stdlib_module_names, "monai", "torch", "numpy"}
    modules -= {"onnxruntime", "onnx_ir"}  # Optional: ONNX export checks that they are installed.
    imported = {re.sub("[_.]", "-", distributions[module][0].lower()) for module in modules}
    assert (
        {"timm", "pillow"}
        <= imported
        <= set(read_json(packed_dir / "configs/metadata.json")["required_packages_version"])
    )


def test_vendored_package_excludes_application_modules(packed_dir):
    package_dir = packed_dir / get_package_name(packed_dir)
    assert (package_dir / "bundling" / "config.py").is_file()
    for name in ("cli.py", "cli", "annotation", "workflows", "bundling/packing"):
        assert not (package_dir / name).exists()
