"""The functions that generated configs call. Stored bundles name them as ``_target_``, so their names are fixed."""

import dataclasses
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import torch
from monai.bundle import ConfigParser

from ..data import DATASETS
from ..errors import InputError, find_input_error
from ..model import INFO_FILENAME, WEIGHTS_FILENAME, ModelInfo
from ..training.data.planning import plan_preprocessing
from ..training.run_directory import RunDirectory
from . import monai_internals
from .settings import is_config_syntax, parse_setting, restore_paths, validate_setting_names

T = TypeVar("T")

CASE_LIST_IDS = ("train#dataset#data", "train#unlabeled_dataset#data", "validate#dataset#data")


def check_settings(config_files: list[str]) -> None:
    """Validate the running workflow's settings and replace them with their parsed values: the ``initialize`` step.

    Args:
        config_files: the names of the bundle's config files that declare this workflow's settings.

    Raises:
        InputError: a setting is unknown or invalid, or a config file is missing from ``--config_file``.
    """
    workflow = monai_internals.get_running_workflow()
    parser, config_dir = workflow.parser, workflow.config_dir
    config = parser.get()
    if monai_internals.is_monai_cli():
        _install_error_hook()
        _validate_run_id(workflow.run_id, parser)
    if "bundle_root" not in config:
        expected = [f"configs/{name}" for name in config_files]
        raise InputError(f'config_file does not define bundle_root. Pass --config_file "{expected}".')
    if all((config_dir / name).is_file() for name in config_files):
        declared = [key for name in config_files for key in ConfigParser.load_config_file(config_dir / name)]
        validate_setting_names(config, [key for key in declared if "#" not in key])

    settings = {name: parse_setting(name, value) for name, value in config.items() if name != "_meta_"}
    if settings["bundle_root"] == Path() and (config_dir / "metadata.json").is_file():
        settings["bundle_root"] = config_dir.parent
    if "train" in config and isinstance(config["train"]["dataset"]["data"], list):
        # The caller supplies the cases, as MONAI Label does, so a reader matters only if it defines the inputs.
        dataset = DATASETS.get(config["reader"])
        settings |= {
            "dataset_dir": None,
            "reader": config["reader"] if dataset and dataset.defines_inputs else "folder",
        }
        settings |= {id_: restore_paths(parser[id_]) for id_ in CASE_LIST_IDS if isinstance(parser[id_], list)}
    if settings.get("teacher") and settings["method"] != "weak_to_strong":
        raise InputError(
            f"teacher is set, but method is {settings['method']!r}, which uses none. Add --method weak_to_strong."
        )
    _update_config(parser, settings)
    if "train" in config:
        _adopt_trained_network(parser)
        _adopt_served_preprocessing(parser)
        torch.manual_seed(parser.get_parsed_content("seed"))
    is_training = config_files == ["train.json"] and workflow.run_id in ("training", "run")
    if is_training and monai_internals.is_called_by_bundle_run():
        _prepare_run(parser)


def _prepare_run(parser: ConfigParser) -> None:
    """Select the run now, because splitting and planning read the data before the trainer exists."""
    output_dir, ckpt_dir, resume = map(parser.get_parsed_content, ("output_dir", "ckpt_dir", "resume"))
    run = RunDirectory(Path(output_dir), Path(ckpt_dir), resume=resume, config=json.loads(current_config()))
    if split_file := run.find_fixed_split():
        parser["split#split_file"] = split_file
    if os.environ.get("RANK", "0") == "0":
        run.register()


def _install_error_hook() -> None:
    """Print errors that the user can fix as one message, without a traceback."""
    default_hook = sys.excepthook

    def print_error(error_type: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if message := find_input_error(error) or monai_internals.describe_config_error(error):
            print(f"Error: {message}", file=sys.stderr)
        else:
            default_hook(error_type, error, traceback)

    sys.excepthook = print_error


def _validate_run_id(run_id: str, parser: ConfigParser) -> None:
    if run_id not in parser:
        raise InputError(
            f"run_id is {run_id!r}, which config_file does not define; expected training with configs/train.json, "
            "evaluation with \"['configs/train.json','configs/evaluate.json']\", "
            "or inference with configs/inference.json."
        )


def _update_config(parser: ConfigParser, settings: Mapping[str, Any]) -> None:
    # Every write resets MONAI's resolver, which must not happen when MONAI Label evaluates ``initialize`` again.
    for name, value in settings.items():
        if repr(parser[name]) != repr(value):
            parser[name] = value


def _adopt_trained_network(parser: ConfigParser) -> None:
    """If trained weights will be loaded into ``network_def``, replace it with the definition in their model.json."""
    if monai_internals.is_called_by_bundle_load():
        _update_config(parser, {"network_def": ModelInfo.read(parser.get_parsed_content("ckpt_dir")).network})
    elif (source := parser.get_parsed_content("finetune_from")) is not None:
        network_def, source_model = parser["network_def"], ModelInfo.read(source)
        if source_model.in_channels != (in_channels := parser.get_parsed_content("in_channels")):
            raise InputError(
                f"in_channels is {in_channels}; expected {source_model.in_channels}, as in finetune_from {source}. "
                f"Add --in_channels {source_model.in_channels}, or fine-tune from another model."
            )
        # The classes and the arguments that change no layer stay this bundle's. model.pt replaces pretrained weights.
        overrides = {"out_channels": "$len(@classes)", "classes": "$len(@classes)", "pretrained": False}
        overrides |= {name: network_def[name] for name in ("unfrozen_blocks",) if name in network_def}
        network = {name: overrides.get(name, value) for name, value in source_model.network.items()}
        _update_config(parser, {"network_def": network})


def _adopt_served_preprocessing(parser: ConfigParser) -> None:
    """MONAI Label's stock app continues from the bundle's weights, and serves the result with its old transforms."""
    if "planning" in parser["model"] and "CheckpointLoader" in str(parser["train#handlers"]):
        ckpt_dir = Path(parser.get_parsed_content("ckpt_dir"))
        if (ckpt_dir / WEIGHTS_FILENAME).is_file():
            served = ModelInfo.read(ckpt_dir)
            model = parser["model"] | {"planning": None, "preprocessing": served.preprocessing}
            _update_config(parser, {"intensity": served.intensity, "model": model})


def _resolve_values(parser: ConfigParser, id_: str) -> Any:
    """Return the config at ``id_`` with references and expressions evaluated, without instantiating it."""
    config = parser[id_]
    if isinstance(config, dict):
        return {key: _resolve_values(parser, f"{id_}#{key}") for key in config}
    if isinstance(config, list):
        return [_resolve_values(parser, f"{id_}#{index}") for index in range(len(config))]
    return parser.get_parsed_content(id_) if is_config_syntax(config) else config


def describe_model(*, network_id: str, planning: Mapping[str, Any] | None = None, **fields: Any) -> ModelInfo:
    """Build the ``ModelInfo`` that training writes to model.json.

    Args:
        network_id: the config id of the network definition.
        planning: the arguments of ``plan_preprocessing``, which derives the preprocessing from the training cases.
        **fields: the other fields of ``ModelInfo``.

    Returns:
        The model description, holding JSON values only.

    Raises:
        InputError: a required field is None, or the network definition is not JSON-serializable.
    """
    for field in dataclasses.fields(ModelInfo):
        is_required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        if is_required and field.name in fields and fields[field.name] is None:
            raise InputError(f"{field.name} is None; training requires a value. Set --{field.name}.")
    network = _resolve_values(monai_internals.get_running_parser(), network_id)
    try:
        content = json.loads(json.dumps({"network": network, **fields}))
    except TypeError as error:
        raise InputError(
            f"{network_id} cannot be stored in {INFO_FILENAME}: {error}. Expected a _target_ with JSON arguments."
        ) from error
    model = ModelInfo(**content)
    plan = plan_preprocessing(model, **planning) if planning else None
    return dataclasses.replace(model, preprocessing=plan.to_json()) if plan else model


def current_config() -> str:
    """Return the running config with all overrides applied, as JSON text that ``monai.bundle run`` accepts."""
    config = {name: value for name, value in monai_internals.get_running_parser().get().items() if name != "_meta_"}
    return json.dumps(config, indent=2, default=str)


def trained_model(*, ckpt_dir: str | Path, untrained: dict[str, Any] | None = None, **overrides: Any) -> ModelInfo:
    """Read the ``ModelInfo`` of a trained model.

    Args:
        ckpt_dir: a model directory, a bundle directory or a packed zip.
        untrained: the fields to use while ``ckpt_dir`` has no weights, so that MONAI can verify a new bundle. Its
            network has the key ``class``, because MONAI would instantiate a ``_target_``.
        **overrides: fields to replace. None keeps the stored value.

    Returns:
        The model description, with ``overrides`` applied.
    """
    # MONAI's export commands read the weights from --ckpt_file, regardless of bundle_root.
    checkpoint = monai_internals.find_export_checkpoint()
    if checkpoint is not None and (checkpoint.parent / INFO_FILENAME).is_file():
        ckpt_dir = checkpoint.parent
    path = Path(ckpt_dir)
    has_weights = path.is_file() or any((path / name / WEIGHTS_FILENAME).exists() for name in (".", "models"))
    if untrained is None or has_weights:
        model = ModelInfo.read(ckpt_dir)
    else:
        network = {"_target_" if key == "class" else key: value for key, value in untrained["network"].items()}
        model = ModelInfo(**{**untrained, "network": network})
    return model.replace_fields(**{name: value for name, value in overrides.items() if value is not None})


def choose(*, setting: str, value: Any, options: Mapping[str, T]) -> T:
    """Select a component by name.

    Args:
        setting: the name of the setting, for the error message.
        value: the setting's value.
        options: the components by name.

    Returns:
        ``options[value]``.

    Raises:
        InputError: ``value`` is not a key of ``options``.
    """
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{setting} is {value!r}; expected one of {', '.join(options)}.")
    return options[value]
