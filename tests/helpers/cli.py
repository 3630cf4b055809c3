"""In-process runs of the ``medseg`` command, and a small dataset for them."""

import logging
from unittest.mock import patch

import numpy as np
from PIL import Image
from typer.testing import CliRunner

from medseg_monai.cli import app

from .bundles import TINY, TINY_NETWORKS

# The settings that make a new fmbff bundle tiny, as keyword arguments and as options.
TINY_SETTINGS = TINY | {f"network_def#{name}": value for name, value in TINY_NETWORKS["fmbff"].items()}
TINY_OPTIONS = ["--model", "fmbff", *(f"--{name}={value}" for name, value in TINY_SETTINGS.items())]


def run_medseg(*arguments, exit_code=0):
    """Run ``medseg``, assert its exit code, and return its output. An InputError propagates."""
    # A bundle's logging.conf binds a root handler to the runner's stdout, which is closed afterwards.
    with patch.object(logging.root, "handlers", []):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output


def write_multiclass_dataset(dataset_dir):
    """Write six 56 x 40 images. Four have a mask, with two classes stored as the values 100 and 200."""
    generator = np.random.default_rng(0)
    for name in ("images", "masks"):
        (dataset_dir / name).mkdir(parents=True)
    for index in range(6):
        mask = np.zeros((40, 56), np.uint8)
        mask[5 + index : 20, 4:24], mask[24:36, 30 - index : 50] = 100, 200
        image = mask + generator.integers(0, 50, mask.shape, np.uint8)
        Image.fromarray(image).save(dataset_dir / "images" / f"{index}.png")
        if index < 4:
            Image.fromarray(mask).save(dataset_dir / "masks" / f"{index}.png")
    return dataset_dir
