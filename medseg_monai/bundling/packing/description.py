"""The metadata.json and the model card of a packed bundle.

The card is regenerated, because a bundle's own README may name files and patients.
"""

import importlib.metadata
import logging
import re
import sys
from pathlib import Path
from typing import Any

from ... import __version__
from ...data import DATASETS
from ...errors import InputError
from ...model import PACKAGE, ModelInfo, compute_weights_sha256, find_model_directory, read_record
from ...storage import read_json
from ..generate import render_template
from ..metadata import PLACEHOLDER_NAMES, REQUIRED_PACKAGES, build_data_format, describe_data_source
from ..recipe import format_bundle_name, list_recipes, read_recipe
from ..settings import iterate_strings

logger = logging.getLogger(__name__)

IMPORT_PATTERN = re.compile(r"\$(?:import|from) (\w+)")


def read_metrics(bundle_dir: Path, model: ModelInfo) -> dict[str, Any] | None:
    """Read eval/metrics.json, if it describes the bundle's current weights on cases that they were not trained on.

    Args:
        bundle_dir: a trained bundle.
        model: its model description.

    Returns:
        The file's content in the current format, or None.
    """
    path = bundle_dir / "eval" / "metrics.json"
    metrics = read_json(path) if path.is_file() else {}
    record = read_record(find_model_directory(bundle_dir), model)
    if metrics.get("weights_sha256") != compute_weights_sha256(bundle_dir):
        problem = "is missing or is for other weights"
    elif metrics["format_version"] == 1 and not _is_valid_in_current_format(metrics, record):
        problem = "is in format 1, whose means include training cases and absent classes"
    elif metrics["dice"] is None:
        problem = "has no Dice of held-out cases"
    else:
        return {"unverified": 0 if record else metrics["cases"]} | metrics
    logger.warning("eval/metrics.json %s, so the model card has no metrics.", problem)
    logger.warning("To include them, run medseg evaluate BUNDLE first; without a test split, add --cross-validate 5.")
    return None


def _is_valid_in_current_format(metrics: dict[str, Any], record: dict[str, Any] | None) -> bool:
    """Return whether format 1 ``metrics`` cover just the recorded test split, with every region in every case."""
    is_test_split = metrics["part"] == "test" and (record is None or metrics["cases"] == len(record["split"]["test"]))
    return is_test_split and not metrics["trained_on"] and not metrics["correctly_empty"]


def build_packed_metadata(
    config_dir: Path, configs: dict[str, Any], model: ModelInfo, metrics: dict[str, Any] | None
) -> dict[str, Any]:
    """Update a bundle's metadata to describe its trained weights and the installed package versions.

    Args:
        config_dir: the bundle's configs directory.
        configs: the packed configs, by file stem.
        model: the trained model.
        metrics: the result of ``read_metrics``. Dice is reported only if these weights were scored on cases that are
            known to be held out.

    Returns:
        The content of metadata.json.

    Raises:
        InputError: a config uses a module that belongs to no installed package.
    """
    metadata = read_json(config_dir / "metadata.json")
    stored_format = metadata["network_data_format"]
    image = stored_format["inputs"]["image"]
    channels = list(image["channel_def"].values()) if image["num_channels"] == model.in_channels else None
    data_format = build_data_format(model.in_channels, channels, model.classes, model.image_size, image["modality"])

    network_name = _get_network_name(model.network)
    has_other_network = network_name != _get_network_name(read_json(config_dir / "train.json")["network_def"])
    has_other_classes = data_format["outputs"]["pred"]["channel_def"] != stored_format["outputs"]["pred"]["channel_def"]
    name = format_bundle_name(", ".join(model.classes[1:]), network_name)
    if has_other_classes or has_other_network:
        metadata |= {"name": name, "task": name, "description": f"{name}."}
    elif metadata["name"] in PLACEHOLDER_NAMES:
        metadata |= {key: metadata[key].replace(metadata["name"], name) for key in ("name", "task", "description")}

    sources = _get_public_sources(model.reader)
    citations = [*metadata.get("references", []), *(DATASETS[source].citation for source in sources)]
    is_data_source_unedited = metadata.get("data_source") == describe_data_source(_find_cited_sources(metadata))
    if sources or is_data_source_unedited:
        metadata["data_source"] = describe_data_source(sources)
    metadata["changelog"].setdefault(metadata["version"], f"Packed by medseg-monai {__version__}.")
    packages = sorted({*REQUIRED_PACKAGES, *_find_extra_packages(configs)})
    is_held_out = metrics is not None and not metrics["unverified"] and "folds" not in metrics
    return metadata | {
        "monai_version": _get_installed_version("monai"),
        "pytorch_version": _get_installed_version("torch"),
        "numpy_version": _get_installed_version("numpy"),
        "required_packages_version": {package: _get_installed_version(package) for package in packages},
        "references": list(dict.fromkeys(citations)),
        "eval_metrics": {"mean_dice": round(metrics["dice"], 4)} if metrics and is_held_out else {},
        "network_data_format": data_format,
    }


def render_model_card(
    name: str, package: str, metadata: dict[str, Any], model: ModelInfo, metrics: dict[str, Any] | None
) -> str:
    """Render docs/README.md of a packed bundle.

    Args:
        name: the name of the zip's top-level directory.
        package: the name of the vendored package.
        metadata: the result of ``build_packed_metadata``.
        model: the trained model.
        metrics: the result of ``read_metrics``.

    Returns:
        Markdown text.
    """
    public_sources = _get_public_sources(model.reader)
    return render_template(
        "model_card.md.jinja",
        escape=_escape_markdown,
        name=name,
        package=package,
        metadata=metadata,
        model=model,
        network=_get_network_name(model.network),
        metrics=metrics,
        rows=_format_metric_rows(metrics) if metrics else [],
        uses_public_data=bool(public_sources),
        sources=[DATASETS[source] for source in dict.fromkeys([*public_sources, *_find_cited_sources(metadata)])],
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#])", r"\\\1", " ".join(text.split()))


def _format_metric_rows(metrics: dict[str, Any]) -> list[list[str]]:
    groups = [group for kind in ("regions", "subsets") if len(metrics[kind]) > 1 for group in metrics[kind].items()]
    rows = []
    for name, group in [("all", metrics), *groups]:
        interval = " to ".join(f"{bound:.4f}" for bound in group["intervals"].get("dice", []))
        dice, jaccard = ("undefined" if group[key] is None else f"{group[key]:.4f}" for key in ("dice", "jaccard"))
        rows.append([_escape_markdown(name), str(group.get("dice_cases", group["cases"])), dice, interval, jaccard])
    return rows


def _get_network_name(network: dict[str, Any]) -> str:
    return network["_target_"].rpartition(".")[2]


def _get_public_sources(reader: str) -> list[str]:
    """Return the keys in ``DATASETS`` of the public datasets that ``reader`` reads."""
    if reader in list_recipes("datasets"):
        return read_recipe("datasets", reader)["sources"]
    return [reader] if reader in DATASETS else []


def _find_cited_sources(metadata: dict[str, Any]) -> list[str]:
    """Return the public datasets in ``references``. A combined dataset may share its citation with a member."""
    names = [name for reader in (*list_recipes("datasets"), *DATASETS) for name in _get_public_sources(reader)]
    name_by_citation = {DATASETS[name].citation: name for name in reversed(names)}
    return [name_by_citation[text] for text in metadata.get("references", []) if text in name_by_citation]


def _get_installed_version(package: str) -> str:
    """Return the version without a local suffix such as ``+cpu``, which PyPI does not serve."""
    return importlib.metadata.version(package).partition("+")[0]


def _find_extra_packages(configs: dict[str, Any]) -> list[str]:
    """Return the distributions of user-added components, such as a network from another library."""
    modules = set()
    for id_, text in iterate_strings(configs):
        if id_.endswith("_target_") and "." in text:
            modules.add(text.partition(".")[0])
        modules.update(IMPORT_PATTERN.findall(text))
    modules -= {PACKAGE, "monai", "torch", "numpy", *sys.stdlib_module_names}
    distributions = importlib.metadata.packages_distributions() if modules else {}
    if local_modules := sorted(modules - distributions.keys()):
        raise InputError(
            f"The configs use the module {local_modules[0]}, which belongs to no installed package, so the packed "
            "bundle would not run elsewhere. Publish and install it as a package, or remove it from the configs."
        )
    return [name for module in modules for name in distributions[module]]
