"""``medseg demo``: train, evaluate and predict on synthetic data, through a generated bundle."""

from pathlib import Path

from ..bundling.generate import write_bundle
from ..bundling.recipe import compose_recipe
from ..bundling.run import escape_path
from ..data import find_cases
from ..data.formats import read_image, read_mask
from ..data.labels import LabelSchema
from ..data.overlay import draw_contact_sheet, draw_overlay
from ..data.synthetic import write_synthetic_dataset
from ..errors import InputError
from ..storage import atomic_write, read_json, write_bytes
from .inference import predict_files
from .paths import is_unused_path
from .settings import normalize_settings
from .training import train_bundle

MARKER_FILENAME = "SYNTHETIC.txt"
DATASET_RECIPE = {
    "title": "synthetic lesions",
    "modality": "synthetic",
    "train": {"classes": ["background", "lesion"]},
}
# A small encoder at a small image size trains from random initialization in a minute, so nothing is downloaded.
SETTINGS = {
    "image_size": 96,
    "batch_size": 8,
    "pretrained": False,
    "encoder_rate_factor": 1,
    "network_def": {"encoder": "mobilenetv3_small_100"},
}


def write_contact_sheet(path: Path, dataset_dir: Path, predictions_dir: Path) -> None:
    """Write a PNG that overlays the ground truth and the prediction on each image of ``dataset_dir``."""
    schema, tiles = LabelSchema.binary(), []
    for case in find_cases(dataset_dir):
        image_path = Path(str(case["image"]))
        target = read_mask(case["label"], schema)
        prediction = read_mask(str(predictions_dir / image_path.name), schema)
        tiles.append((image_path.stem, draw_overlay(read_image(case["image"]).pixels, target, prediction)))
    with atomic_write(path) as file:
        draw_contact_sheet(tiles).save(file, "PNG")


def run_demo(output_dir: Path, minutes: float = 1) -> tuple[float, Path]:
    """Generate a synthetic dataset, then train, evaluate and predict on it.

    Args:
        output_dir: a new or empty directory, or that of an earlier demo.
        minutes: the training time.

    Returns:
        The Dice on the test split, and the path of a contact sheet of overlays.
    """
    settings = normalize_settings({"max_minutes": minutes})
    if not is_unused_path(output_dir) and not (output_dir / MARKER_FILENAME).exists():
        raise InputError(f"{output_dir} contains other files. Pass a new or empty directory.")
    write_bytes(output_dir / MARKER_FILENAME, b"All files here derive from synthetic images that medseg demo drew.\n")
    dataset_dir, bundle, predictions_dir = (output_dir / name for name in ("data", "bundle", "predictions"))
    write_synthetic_dataset(dataset_dir, {"train": 64, "val": 8, "test": 16})
    write_bundle(bundle, compose_recipe(DATASET_RECIPE, "fmbff", {**SETTINGS, "dataset_dir": escape_path(dataset_dir)}))
    train_bundle(bundle, settings, data=dataset_dir)
    predict_files(bundle, {}, input_path=dataset_dir / "test" / "images", output_dir=predictions_dir)
    contact_sheet = output_dir / "overlays.png"
    write_contact_sheet(contact_sheet, dataset_dir / "test", predictions_dir)
    return read_json(bundle / "eval" / "metrics.json")["dice"], contact_sheet
