"""``medseg experiment``: run a bundle's training and evaluation over folds, seeds and settings, and tabulate them."""

import re
import shlex
import timeit
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from statistics import mean, median, stdev
from typing import Any

import torch

from ..bundling.run import list_config_files, read_config_files
from ..bundling.settings import parse_setting
from ..errors import InputError
from ..evaluation.outputs import EXPERIMENT_FILENAMES, validate_output_dir
from ..evaluation.tables import write_csv
from ..inference import SegmentationInferer
from ..model import ModelInfo, load_network, read_record
from ..networks.cost import count_flops, count_parameters
from ..storage import read_json, write_bytes, write_json
from .paths import get_default_output_dir, resolve_readable_bundle
from .runs import EVALUATION_SETTINGS, RESERVED_SETTINGS, IsolatedRun, compute_settings_hash
from .settings import apply_test_fraction, create_dataset_split, parse_option_value, validate_settings

METRIC_NAMES = ("dice", "jaccard", "miou", "mae", "accuracy", "sensitivity", "specificity", "precision", "mdice")
DIFFERENCE_COLUMN = "dice difference"
TRAINED_ON_COLUMN = "scored cases trained on"

# The result of each run: "scores", "costs" and "trained_on".
RunResults = Sequence[Mapping[str, Any]]


def parse_row(text: str) -> dict[str, Any]:
    """Parse ``name=value name=value`` into settings."""
    try:
        pairs = dict(token.split("=", 1) for token in shlex.split(text))
    except ValueError as error:
        raise InputError(f"The settings are {text!r}; expected 'name=value name=value'.") from error
    if reserved := sorted(pairs.keys() & RESERVED_SETTINGS):
        raise InputError(f"The experiment sets {reserved[0]} itself. Use --seeds, --folds and --output.")
    return {name: parse_setting(name, parse_option_value(name, value)) for name, value in pairs.items()}


def parse_integers(text: str, option: str) -> list[int]:
    """Parse the comma-separated value of ``option`` into distinct non-negative integers."""
    tokens = text.replace(",", " ").split()
    if not all(token.isdecimal() for token in tokens):
        raise InputError(f"{option} is {text!r}; expected non-negative integers, such as 0,1,2.")
    return list(dict.fromkeys(map(int, tokens)))


def measure_latency_ms(network: torch.nn.Module, model: ModelInfo, device: str) -> float:
    """Return the median of five forward passes on one image, after two warm-up passes."""
    image, inferer = torch.rand(1, model.in_channels, *model.size, device=device), SegmentationInferer()
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    with torch.inference_mode():
        return 1000 * median(timeit.repeat(lambda: inferer(image, network).cpu(), number=1, repeat=7)[2:])


def measure_costs(run: IsolatedRun) -> dict[str, float]:
    """Return the size, training time and latency of a finished run's model. They are cached in result.json."""
    result_path = run.output_dir / "result.json"
    if result_path.exists():
        return read_json(result_path)["costs"]
    model = ModelInfo.read(run.ckpt_dir)
    network, record = load_network(model, [run.ckpt_dir]), read_record(run.ckpt_dir, model) or {}
    device = run.settings.get("device", "cuda" if torch.cuda.is_available() else "cpu")
    costs = {
        "parameters (M)": count_parameters(network) / 1e6,
        "GFLOPs": count_flops(network, (model.in_channels, *model.size)) / 1e9,
        "steps": record["steps"],
        "training (min)": record["minutes"],
        "inference (ms)": measure_latency_ms(network, model, device),
    }
    write_json(result_path, {"costs": costs})
    return costs


def select_scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the defined metrics of a metrics.json that the table shows, by column name."""
    scores = {name: metrics.get(name) for name in METRIC_NAMES}
    groups = (metrics["regions"] if len(metrics["regions"]) > 1 else {}) | metrics["subsets"]
    scores |= {f"dice {name}": group["dice"] for name, group in groups.items()}
    scores["training dice"] = (metrics.get("training") or {}).get("dice")
    return {name: value for name, value in scores.items() if value is not None}


def collect_metric_columns(runs: RunResults, baseline: RunResults) -> dict[str, list[float]]:
    """Return each metric's value in the runs that define it. Runs at equal indices share a fold and a seed."""
    names = dict.fromkeys(name for run in runs for name in run["scores"])
    columns = {name: [run["scores"][name] for run in runs if name in run["scores"]] for name in names}
    differences = [
        run["scores"]["dice"] - other["scores"]["dice"]
        for run, other in zip(runs, baseline, strict=True)
        if "dice" in run["scores"] and "dice" in other["scores"]
    ]
    return ({"dice": columns["dice"], DIFFERENCE_COLUMN: differences} if differences else {}) | columns


def validate_test_split(bundle: Path, config: Mapping[str, Any]) -> None:
    """Raise InputError if ``config``, a train.json with overrides, would leave no test case to score."""
    if config["part"] in (None, "test") and not (config["fold"] is not None and config["fold_role"] == "test"):
        split = create_dataset_split(bundle, config)
        if split.dataset_dir is not None and not split.parts.test:
            raise InputError(
                f"The split of {split.dataset_dir} has no test case, so there is nothing held out to score. Pass "
                "--folds 0,1,2,3,4 without fold_role=val, or set test_fraction."
            )


def write_results_table(output_dir: Path, results: Mapping[str, RunResults]) -> str:
    """Write results.csv, with metrics from 0 to 1, and results.md, in percent.

    Args:
        output_dir: the directory for both files.
        results: the runs of each row, by row label. The first row is the baseline.

    Returns:
        The content of results.md.
    """
    csv_rows, markdown_rows = [], []
    for label, runs in results.items():
        row: dict[str, Any] = {"setting": label, "runs": len(runs)}
        cells = {"setting": "`" + label.replace("|", r"\|").replace("`", "'") + "`", "runs": str(len(runs))}
        for name, values in collect_metric_columns(runs, next(iter(results.values()))).items():
            deviation = stdev(values) if len(values) > 1 else None
            row |= {name: mean(values), f"{name} sd": deviation}
            cells[name] = f"{100 * mean(values):.2f}" + ("" if deviation is None else f" +/- {100 * deviation:.2f}")
        costs = {name: mean(run["costs"][name] for run in runs) for name in runs[0]["costs"]}
        csv_rows.append(row | costs | {TRAINED_ON_COLUMN: sum(run["trained_on"] for run in runs)})
        markdown_rows.append(cells | {name: f"{cost:.{0 if name == 'steps' else 2}f}" for name, cost in costs.items()})
    columns = list(dict.fromkeys(name for cells in markdown_rows for name in cells))
    lines = [columns, ["---"] * len(columns), *([cells.get(name, "") for name in columns] for cells in markdown_rows)]
    text = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    text += (
        f"\nPercent, mean +/- standard deviation over runs. The {DIFFERENCE_COLUMN} is relative to the first row, "
        "paired by fold and seed.\n"
    )
    if any(row[TRAINED_ON_COLUMN] for row in csv_rows):
        text += "Cases that were used for training or validation enter only the training dice.\n"
    write_csv(output_dir / "results.csv", csv_rows)
    write_bytes(output_dir / "results.md", text.encode())
    return text


def run_experiment(
    bundle: Path,
    *,
    settings: Sequence[str],
    output_dir: Path | None = None,
    common: str = "",
    dataset_dir: Path | None = None,
    folds: str = "",
    seeds: str = "0",
    overlays: Sequence[str] = (),
) -> str:
    """Train and evaluate every combination of row, fold and seed. All rows are validated before the first run.

    Args:
        bundle: a bundle directory or a packed zip. Its own model is not changed.
        settings: one ``name=value name=value`` string for each row. The first row is the baseline.
        output_dir: the default is ``bundle/experiments``, or ``<zip stem>-experiments`` in the working directory.
        common: settings of every row, in the same format.
        dataset_dir: the dataset. The default is the bundle's.
        folds: comma-separated fold indices. Each run scores the cases of its fold, unless a row sets ``fold_role``.
            The default is the bundle's ``fold`` and ``fold_role``.
        seeds: comma-separated seeds.
        overlays: names of additional files in the bundle's ``configs`` directory.

    Returns:
        The results table, as Markdown.
    """
    output_dir = output_dir or get_default_output_dir(bundle, "experiments")
    bundle_dir = resolve_readable_bundle(bundle)
    validate_output_dir(output_dir, EXPERIMENT_FILENAMES)
    config = read_config_files(list_config_files(bundle_dir, "training", overlays))
    shared = parse_row(common) | ({"dataset_dir": dataset_dir.resolve()} if dataset_dir else {})
    requested_folds = parse_integers(folds, "--folds")
    if requested_folds and config.get("fold_role") != "test":
        shared.setdefault("fold_role", "test")
    fold_indices: list[int | None] = [*requested_folds] or [config.get("fold")]
    repetitions = list(product(fold_indices, parse_integers(seeds, "--seeds") or [0]))
    rows = {text or "default": apply_test_fraction(config, shared | parse_row(text)) for text in settings}
    row_configs = [validate_settings(config | dict.fromkeys(EVALUATION_SETTINGS), row) for row in rows.values()]
    for row_config in row_configs:
        validate_test_split(bundle_dir, row_config | {"fold": fold_indices[0]})

    row_hashes = {label: compute_settings_hash(bundle_dir, config, row) for label, row in rows.items()}
    results: dict[str, list[dict[str, Any]]] = {label: [] for label in rows}
    for (fold, seed), (label, row) in product(repetitions, rows.items()):
        slug = re.sub(r"[^\w.]+", "_", label)[:60]
        run_name = f"seed{seed}" if fold is None else f"fold{fold}_seed{seed}"
        run_dir = output_dir / f"{slug}-{row_hashes[label]}" / run_name
        run = IsolatedRun(bundle_dir, overlays, row | {"fold": fold, "seed": seed}, run_dir)
        metrics = run.run()
        results[label].append(
            {"scores": select_scores(metrics), "trained_on": metrics["trained_on"], "costs": measure_costs(run)}
        )
    return write_results_table(output_dir, results)
