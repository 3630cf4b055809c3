"""Argument parsing, exit codes and imports of ``medseg``. tests/workflows/ covers what the commands do."""

import logging
import subprocess
import sys
from pathlib import Path

import pytest

import medseg_monai
from medseg_monai import cli
from medseg_monai.storage import read_json

from .helpers.cli import run_medseg, write_multiclass_dataset


@pytest.fixture
def train_calls(monkeypatch):
    """Replace the training workflow with a recorder of its bundle, settings and options."""
    calls = []
    monkeypatch.setattr(
        "medseg_monai.workflows.training.train_bundle", lambda *args, **options: calls.append((*args, options))
    )
    return calls


def test_import_help_and_public_bundle_load_no_torch(tmp_path):
    code = (
        "import sys, medseg_monai; from medseg_monai.cli import app\n"
        "for args in ['--help'], ['train', '--help'], ['new', sys.argv[1], '--dataset', 'busi']:\n"
        "    app(args, standalone_mode=False)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "busi"], check=True, capture_output=True)
    assert read_json(tmp_path / "busi" / "configs" / "train.json")["reader"] == "busi"


def test_package_exports_are_lazy_attributes():
    assert medseg_monai.Segmenter is sys.modules["medseg_monai.inference"].Segmenter
    assert {"train", "Segmenter"} <= set(dir(medseg_monai))
    assert not hasattr(medseg_monai, "unknown")


def test_module_entry_point_prints_input_error_without_traceback(tmp_path):
    command = [sys.executable, "-m", "medseg_monai.cli", "new", tmp_path / "bundle"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (1, "Error: Pass exactly one of --data DIR and --dataset NAME.\n")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["b", "--max-minutes", "5"], {"max_minutes": 5}),
        (["b", "--max_minutes", "5"], {"max_minutes": 5}),
        (["b", "--max-minutes=5"], {"max_minutes": 5}),
        (["--max-minutes", "5", "b"], {"max_minutes": 5}),
        (["--max-minutes", "5", "--", "b"], {"max_minutes": 5}),
        (["b", "--warp#degrees", "-15", "--warp#flip-axes", "[1]"], {"warp#degrees": -15, "warp#flip_axes": [1]}),
        (["b", "--resume", "--no-amp", "--notiled"], {"resume": True, "amp": False, "tiled": False}),
        (["b", "--teacher", "1e3", "--finetune-from=a=b #1"], {"teacher": "1e3", "finetune_from": "a=b #1"}),
    ],
)
def test_undeclared_options_become_settings(train_calls, arguments, expected):
    run_medseg("train", *arguments)
    assert [call[:2] for call in train_calls] == [(Path("b"), expected)]


def test_declared_options_accept_underscores(train_calls):
    run_medseg("train", "b", "--mask_values", "binary", "--data=007", "--model", "dino")
    options = {"data": Path("007"), "dataset": None, "model": "dino", "mask_values": "binary"}
    assert train_calls == [(Path("b"), {}, options)]


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [
        ("train missing", "does not exist"),
        ("train missing --data absent", "absent"),
        ("train shared.zip --data .", "is a zip"),
        ("train file/bundle --dataset busi --data .", "file"),
        ("evaluate missing", "does not exist"),
        ("evaluate untrained --data .", "no weights"),
        ("evaluate broken --data .", "train.json"),
        ("evaluate damaged.zip --data .", "damaged.zip"),
        ("predict untrained absent.png --output out", "absent.png"),
        ("export untrained --format torchscript --output model.ts", "no weights"),
        ("new shared.zip --dataset busi", "is a zip"),
        ("new bundle --dataset unknown", "unknown"),
        ("label shared.zip --studies .", "is a zip"),
        ("pack missing --output out.zip", "does not exist"),
        ("experiment broken", "train.json"),
        ("experiment untrained --overlay absent.json", "absent.json"),
        ("check absent", "absent"),
        ("score absent absent", "absent"),
        ("download unknown out", "unknown"),
        ("demo --minutes 0", "max_minutes"),
    ],
)
def test_main_reports_input_errors_without_traceback(tmp_path, monkeypatch, command_line, expected):
    monkeypatch.chdir(tmp_path)
    for name in ("untrained", "broken"):
        run_medseg("new", name, "--dataset", "busi")
    for name in ("broken/configs/train.json", "damaged.zip", "file"):
        Path(name).write_text("{")
    monkeypatch.setattr(sys, "argv", ["medseg", *command_line.split()])
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    with pytest.raises(SystemExit, match=f"(?s)^Error: .*{expected}"):
        cli.main()


def test_check_exits_with_1_for_an_unreadable_file(tmp_path):
    dataset_dir = write_multiclass_dataset(tmp_path / "data")
    run_medseg("check", dataset_dir, "--output", tmp_path / "audit")
    (dataset_dir / "images" / "0.png").write_text("not an image")
    assert "0.png" in run_medseg("check", dataset_dir, "--output", tmp_path / "audit", exit_code=1)
