"""The ``medseg`` command. Each command imports its implementation when it runs, so ``--help`` loads no torch."""

import logging
import shlex
import sys
from collections import deque
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Context, Option
from typer.core import TyperCommand

from .errors import InputError, find_input_error
from .workflows.paths import resolve_readable_bundle, validate_existing_bundle, validate_writable_bundle

app = typer.Typer(
    help="Segment medical images from few labels, with MONAI bundles. Start with: medseg train BUNDLE --data DIR",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

SETTING_OPTIONS_KEY = "medseg.setting_options"
SETTINGS_HELP = "Every setting in the bundle's {} is also an option, such as {}."

ReadableBundle = Annotated[Path, Argument(metavar="BUNDLE", help="A trained bundle directory, or a packed zip.")]
DataOption = Annotated[
    Path | None, Option(metavar="DIR", help="A directory of images and masks, or a CSV file that lists them.")
]
DatasetOption = Annotated[str | None, Option(help="For a new bundle: a public dataset, such as kvasir_seg or brats.")]
ModelOption = Annotated[str | None, Option(help="For a new bundle: dino, fmbff or fused_attention.")]
MaskValuesOption = Annotated[
    str | None, Option(help="The meaning of mask values, if it cannot be detected: binary, instances or classes.")
]


class ExportFormat(str, Enum):
    """The values of ``medseg export --format``."""

    onnx = "onnx"
    torchscript = "torchscript"


class SettingsCommand(TyperCommand):
    """A command that collects its undeclared options, at any position, as bundle settings."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        declared = {name: parameter for parameter in self.get_params(ctx) for name in parameter.opts}
        pending, remaining, options = deque(args), [], {}
        while pending and pending[0] != "--":
            token = pending.popleft()
            name, separator, value = token.partition("=")
            if not token.startswith("--"):
                remaining.append(token)
            elif (declared_name := name.replace("_", "-")) in declared:
                remaining.append(declared_name + separator + value)
            else:
                has_next_value = not separator and pending and not pending[0].startswith("--")
                text = pending.popleft() if has_next_value else value if separator else None
                options[name[2:].replace("-", "_")] = text
        ctx.meta[SETTING_OPTIONS_KEY] = options
        return super().parse_args(ctx, [*remaining, *pending])


def get_settings(context: Context) -> dict[str, Any]:
    """Return the bundle settings that a ``SettingsCommand`` has collected."""
    from .workflows.settings import parse_options

    return parse_options(context.meta[SETTING_OPTIONS_KEY])


@app.command("demo")
def run_demo_command(
    output_dir: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")] = Path("medseg-demo"),
    minutes: Annotated[float, Option(help="The training time.")] = 1,
) -> None:
    """Generate synthetic data, then train, evaluate and predict through a bundle."""
    print(f"Generating synthetic lesions in {output_dir}. They are not medical data.", flush=True)
    from .workflows.demo import run_demo

    dice, contact_sheet = run_demo(output_dir, minutes)
    print(f"\nDice on the synthetic test images: {dice:.3f}")
    print(f"Overlays (ground truth green, prediction magenta): {contact_sheet}")


@app.command(
    "train",
    cls=SettingsCommand,
    epilog=SETTINGS_HELP.format("configs/train.json", "--max-minutes 5, --resume or --warp#degrees 15")
    + " A new bundle stores its settings, except those of a single run, such as the time limit and the device.",
)
def run_train_command(
    context: Context,
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A bundle directory. Created if it does not exist.")],
    data: DataOption = None,
    dataset: DatasetOption = None,
    model: ModelOption = None,
    mask_values: MaskValuesOption = None,
) -> None:
    """Train a bundle, creating it if necessary, and evaluate it if there is a test split.

    Without --data, the dataset is the one in configs/train.json, else that of the latest run.
    """
    from .workflows.training import train_bundle

    train_bundle(bundle, get_settings(context), data=data, dataset=dataset, model=model, mask_values=mask_values)


@app.command(
    "evaluate", cls=SettingsCommand, epilog=SETTINGS_HELP.format("configs/evaluate.json", "--part all or --flip")
)
def run_evaluate_command(
    context: Context,
    bundle: ReadableBundle,
    data: DataOption = None,
    output: Annotated[
        Path | None,
        Option(metavar="DIR", help="The output directory. Default: BUNDLE/eval, or NAME-eval for NAME.zip."),
    ] = None,
    cross_validate: Annotated[
        int | None,
        Option(
            metavar="K",
            help="Train K models with the settings of the bundle's model, and score each case with the one that never "
            "saw it. Training settings such as --max-minutes apply to each fold. Finished folds are skipped.",
        ),
    ] = None,
) -> None:
    """Score a trained bundle on labeled data, and write metrics.json, cases.csv and report.html.

    Without --data, the dataset is the one that the model was trained on.
    """
    from .workflows.cross_validation import cross_validate_bundle
    from .workflows.inference import evaluate_bundle

    if cross_validate is None:
        evaluate_bundle(bundle, get_settings(context), data=data, output_dir=output)
    else:
        cross_validate_bundle(bundle, get_settings(context), cross_validate, data=data, output_dir=output)


@app.command(
    "predict", cls=SettingsCommand, epilog=SETTINGS_HELP.format("configs/inference.json", "--probabilities or --flip")
)
def run_predict_command(
    context: Context,
    bundle: ReadableBundle,
    input_path: Annotated[Path, Argument(metavar="INPUT", help="An image, a volume, or a directory of them.")],
    output: Annotated[Path, Option(metavar="DIR", help="The directory for the masks.")],
) -> None:
    """Write a mask for each input."""
    from .workflows.inference import predict_files

    predict_files(bundle, get_settings(context), input_path=input_path, output_dir=output)


@app.command("export", cls=SettingsCommand, epilog="--ckpt-dir DIR exports another model than BUNDLE/models.")
def run_export_command(
    context: Context,
    bundle: ReadableBundle,
    export_format: Annotated[ExportFormat, Option("--format", help="The file format.")],
    output: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
) -> None:
    """Export the network, with a JSON file beside it that specifies its preprocessing."""
    from .workflows.inference import export_bundle

    export_bundle(bundle, get_settings(context), export_format=export_format.value, output_path=output)


@app.command("new")
def run_new_command(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A new or empty directory.")],
    data: DataOption = None,
    dataset: DatasetOption = None,
    model: ModelOption = None,
    mask_values: MaskValuesOption = None,
) -> None:
    """Create a bundle for your dataset or for a public dataset, without training it."""
    from .workflows.new import create_bundle

    if (data is None) == (dataset is None):
        raise InputError("Pass exactly one of --data DIR and --dataset NAME.")
    recipe = create_bundle(bundle, data, model, mask_values, dataset=dataset)
    quoted_bundle = shlex.quote(str(bundle))
    monai_command = "python -m monai.bundle run training --config_file configs/train.json"
    print(*recipe.decisions, f"Created the bundle {bundle}. To train it:", sep="\n")
    print(f"  medseg train {quoted_bundle}{' --data DATA' if dataset else ''} --max-minutes 10")
    print(f"or, with MONAI's command:\n  cd {quoted_bundle}")
    print(f"  {monai_command}{' --dataset_dir DATA' if dataset else ''} --max_minutes 10")


@app.command("check")
def run_check_command(
    dataset_dir: Annotated[Path, Argument(metavar="DIR", help="A dataset directory or CSV file.")],
    output: Annotated[Path, Option(help="The directory for the contact sheet.")] = Path("medseg-check"),
    mask_values: MaskValuesOption = None,
) -> None:
    """Audit a dataset: pairing, unreadable files, class balance, duplicates and leakage between splits."""
    from .data import audit_dataset
    from .evaluation.outputs import validate_output_dir

    validate_output_dir(output)
    result = audit_dataset(dataset_dir, output_dir=output, mask_values=mask_values)
    print(result.format_report())
    raise typer.Exit(0 if result.ok else 1)


@app.command("download")
def run_download_command(
    name: Annotated[str, Argument(help="A public dataset, such as kvasir_seg.")],
    output_dir: Annotated[Path, Argument(metavar="DIR", help="The directory for the dataset.")],
) -> None:
    """Download a public dataset, or print instructions if it cannot be downloaded openly."""
    from .data import download_dataset

    download_dataset(name, output_dir)


@app.command("score")
def run_score_command(
    prediction_dir: Annotated[Path, Argument(metavar="PRED_DIR", help="The predicted masks.")],
    target_dir: Annotated[Path, Argument(metavar="TRUTH_DIR", help="The ground-truth masks, or their dataset.")],
    output: Annotated[Path, Option(help="The directory for metrics.json, cases.csv and report.html.")] = Path(
        "medseg-scores"
    ),
    images: Annotated[Path | None, Option(help="The directory of the images, to show them in the report.")] = None,
    only_predicted: Annotated[bool, Option("--only-predicted", help="Skip masks that have no prediction.")] = False,
    mask_values: MaskValuesOption = None,
) -> None:
    """Score masks from any tool against the ground truth."""
    from .evaluation import score_directories, summary_text

    metrics = score_directories(
        prediction_dir, target_dir, output, images_dir=images, mask_values=mask_values, only_predicted=only_predicted
    )
    print(f"{summary_text(metrics)}\nReport: {output / 'report.html'}")


@app.command("experiment")
def run_experiment_command(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A bundle directory, or a packed zip.")],
    setting: Annotated[
        list[str] | None, Option(help="One row of the table, as 'name=value name=value'. Repeatable.")
    ] = None,
    common: Annotated[str, Option(help="Settings of every row, as 'name=value name=value'.")] = "",
    dataset_dir: Annotated[
        Path | None, Option("--dataset-dir", "--dataset_dir", "--data", help="The dataset. Default: the bundle's.")
    ] = None,
    folds: Annotated[str, Option(help="The folds to hold out and score, such as 0,1,2,3,4.")] = "",
    seeds: Annotated[str, Option(help="Seeds, such as 0,1,2.")] = "0",
    overlay: Annotated[
        list[str] | None, Option(help="An additional file in the bundle's configs directory, such as paper.json.")
    ] = None,
    output: Annotated[
        Path | None, Option(help="The output directory. Default: BUNDLE/experiments, or NAME-experiments for NAME.zip.")
    ] = None,
) -> None:
    """Train and evaluate folds x seeds x settings, and write a results table. Finished runs are skipped."""
    from .workflows.experiment import run_experiment

    table = run_experiment(
        bundle,
        settings=setting or [""],
        common=common,
        dataset_dir=dataset_dir,
        folds=folds,
        seeds=seeds,
        overlays=overlay or [],
        output_dir=output,
    )
    print(table)


@app.command("label")
def run_label_command(
    bundle: Annotated[Path, Argument(metavar="BUNDLE", help="A bundle directory.")],
    studies: Annotated[Path, Option(metavar="DIR", help="The images to label. Labels are saved in DIR/labels/final.")],
    port: Annotated[int, Option(help="The port on 127.0.0.1.")] = 8000,
) -> None:
    """Start MONAI Label on a bundle, for 3D Slicer, QuPath or CVAT on this machine."""
    validate_writable_bundle(bundle)
    validate_existing_bundle(bundle, "Create one with: medseg new BUNDLE --data DIR")
    from .annotation.monai_label.server import run_server

    run_server(bundle, studies, port)


@app.command("pack")
def run_pack_command(
    bundle: ReadableBundle,
    output: Annotated[Path, Option(help="The zip to write. Its stem becomes the name of the shared bundle.")],
    weights_url: Annotated[str, Option(help="The URL at which model.pt will be hosted, for the model zoo.")] = "",
) -> None:
    """Pack a trained bundle for sharing: the zip includes its code and no patient data."""
    from .bundling.packing import pack_bundle

    pack_bundle(resolve_readable_bundle(bundle), output, weights_url=weights_url)


def main() -> None:
    """Run ``medseg``. An invalid input or an inaccessible file exits with status 1 and no traceback."""
    logging.basicConfig(format="%(message)s", stream=sys.stdout)
    logging.getLogger(__package__).setLevel(logging.INFO)
    try:
        app()
    except Exception as error:
        if cause := find_input_error(error):
            sys.exit(f"Error: {cause}")
        if isinstance(error, OSError) and error.filename:
            sys.exit(f"Error: Cannot access {error.filename}: {error.strerror}.")
        raise


if __name__ == "__main__":
    main()
