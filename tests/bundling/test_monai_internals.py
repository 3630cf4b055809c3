"""Each assumption about undocumented MONAI behavior. A failure here means that MONAI has changed."""

import importlib.util
import sys
from pathlib import Path
from types import SimpleNamespace

import monai
import monai.bundle
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow

from medseg_monai.bundling import monai_internals
from medseg_monai.bundling.metadata import build_data_format
from medseg_monai.bundling.settings import as_path
from medseg_monai.storage import write_json

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")

PACKAGE = "vendored_package"


class ProbeCompletedError(Exception):
    """Aborts a MONAI command once the probe has run."""


def format_failure(assumption):
    return (
        f"MONAI {monai.__version__} violates the assumption that {assumption}. "
        "Update medseg_monai/bundling/monai_internals.py, or lower MONAI's upper bound."
    )


@pytest.fixture
def run_probe(tmp_path, monkeypatch):
    """Return a function that runs a MONAI command and returns what ``probe()`` returned inside its config."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    config_file, ckpt_file = tmp_path / "bundle/configs/inference.json", tmp_path / "weights.pt"
    (tmp_path / "bundle" / PACKAGE).mkdir(parents=True)
    data_format = build_data_format(1, None, ["background", "lesion"], 16, "CT")
    write_json(config_file.with_name("metadata.json"), {"network_data_format": data_format})
    torch.save({}, ckpt_file)
    (tmp_path / "bundle/models").mkdir()
    torch.save({}, tmp_path / "bundle/models/model.pt")
    files = {"config_file": str(config_file), "meta_file": str(config_file.with_name("metadata.json"))}
    export = {"net_id": "network_def", "ckpt_file": str(ckpt_file), "filepath": str(tmp_path / "exported"), **files}
    commands = {
        "run": lambda: monai.bundle.run("network_def", **files),
        "load": lambda: monai.bundle.load("bundle", bundle_dir=tmp_path, workflow_type="inference"),
        "ckpt_export": lambda: monai.bundle.ckpt_export(input_shape=[1], **export),
        "onnx_export": lambda: monai.bundle.onnx_export(input_shape=[1], **export),
        "verify_net_in_out": lambda: monai.bundle.verify_net_in_out("network_def", **files),
    }

    def run(command, probe, assumption, use_finder=False):
        results = []

        def record():
            results.append(probe())
            raise ProbeCompletedError

        monkeypatch.setitem(sys.modules, "probe_module", SimpleNamespace(record=record))
        config = {"bundle_root": ".", "network_def": {"_target_": "probe_module.record"}}
        if use_finder:
            config["imports"] = list(monai_internals.FINDER_IMPORTS)
            config[monai_internals.FINDER_ID] = monai_internals.build_code_finder(PACKAGE)
            config["network_def"]["_requires_"] = monai_internals.FINDER_REFERENCE
        write_json(config_file, config)
        with pytest.raises(Exception) as caught:
            commands[command]()
        assert results, f"{format_failure(assumption)} It raised {caught.value!r} from {caught.value.__cause__!r}."
        return results[0]

    return run


def test_running_workflow_exposes_parser_config_dir_and_run_id(run_probe, tmp_path):
    assumption = "a ConfigWorkflow with parser, config_root_path and run_id is on a component's call stack"
    workflow = run_probe("run", monai_internals.get_running_workflow, assumption)
    actual = (workflow.parser["network_def#_target_"], workflow.config_dir, workflow.run_id)
    assert actual == ("probe_module.record", tmp_path / "bundle/configs", "network_def"), format_failure(assumption)


def test_running_parser_holds_whole_config(run_probe):
    assumption = "the ConfigParser of the whole config is the innermost one on a component's call stack"
    parser = run_probe("run", monai_internals.get_running_parser, assumption)
    assert {"bundle_root", "network_def"} <= parser.get().keys(), format_failure(assumption)


def test_call_outside_config_raises_runtime_error():
    with pytest.raises(RuntimeError, match=f"No {ConfigWorkflow.__name__} is on the call stack"):
        monai_internals.get_running_workflow()


@pytest.mark.parametrize("command", ["load", "run"])
def test_bundle_load_is_detected(run_probe, command):
    assumption = "the unwrapped monai.bundle.load is on the call stack exactly when it builds the network"
    is_load = run_probe(command, monai_internals.is_called_by_bundle_load, assumption)
    assert is_load is (command == "load"), format_failure(assumption)


@pytest.mark.parametrize("command", ["ckpt_export", "onnx_export", "run", "load"])
def test_export_checkpoint_is_found(run_probe, tmp_path, command):
    assumption = f"only export commands have the local variable {monai_internals.CHECKPOINT_VARIABLE}"
    expected = tmp_path / "weights.pt" if command.endswith("export") else None
    assert run_probe(command, monai_internals.find_export_checkpoint, assumption) == expected, format_failure(
        assumption
    )


@pytest.mark.parametrize("command", ["run", "load", "ckpt_export", "onnx_export", "verify_net_in_out"])
def test_code_finder_locates_bundle_root(run_probe, tmp_path, monkeypatch, command):
    assumption = f"{command} holds the config's path in config_root_path or {monai_internals.CONFIG_FILE_VARIABLE}"
    monkeypatch.chdir(tmp_path)
    search_path = run_probe(command, lambda: list(sys.path), assumption, use_finder=True)
    assert str((tmp_path / "bundle").resolve()) in search_path, format_failure(assumption)


def test_monai_cli_is_detected(monkeypatch):
    assert not monai_internals.is_monai_cli()
    spec = importlib.util.find_spec("monai.bundle.__main__")
    monkeypatch.setitem(sys.modules, "__main__", SimpleNamespace(__spec__=spec))
    assert monai_internals.is_monai_cli(), format_failure("python -m monai.bundle runs monai.bundle.__main__")


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"_target_": "torch.nn.ReLU", "unknown_argument": 1}, "unknown_argument"),
        ("@unknown_id", "unknown_id"),
        ({"_target_": "UnknownClass"}, "UnknownClass"),
    ],
)
def test_config_error_is_recognized(config, expected):
    with pytest.raises(Exception) as caught:
        ConfigParser({"item": config}).get_parsed_content("item")
    assumption = f"CONFIG_ERRORS matches the error for {config!r}, which is now {caught.value!r}"
    assert expected in (monai_internals.describe_config_error(caught.value) or ""), format_failure(assumption)


def test_other_errors_are_not_config_errors():
    assert monai_internals.describe_config_error(TypeError("unsupported operand")) is None


def test_hash_in_path_survives_parsing():
    value = ConfigParser({"path": "batch #1"}).get_parsed_content("path")
    assert as_path(value) == Path("batch #1"), format_failure("the parser replaces '#' in a string with '::'")
