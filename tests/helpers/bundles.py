"""Generated bundles with tiny networks, which train in about a second."""

import pytest
import torch

from medseg_monai.bundling.generate import write_bundle
from medseg_monai.bundling.recipe import compose_recipe, merge_configs, read_recipe
from medseg_monai.bundling.run import run_bundle
from medseg_monai.errors import find_input_error
from medseg_monai.storage import read_json

TINY = {"image_size": 32, "pretrained": False, "amp": False, "encoder_rate_factor": 1, "batch_size": 4}
TINY_NETWORKS = {
    "fmbff": {"encoder": "test_efficientnet", "widths": [16, 16, 16, 16]},
    "fused_attention": {},
    "dino": {"encoder": "test_vit", "width": 32, "pixels_per_token": 8},
}


def make_bundle(bundle, dataset="kvasir_seg", model="fmbff", **settings):
    """Write an untrained bundle, with ``settings`` merged into its train.json, and return its directory."""
    blocks = {"unfrozen_blocks": 2} if model == "dino" else {}  # The test encoder has only six blocks.
    overrides = merge_configs({**TINY, **blocks, "network_def": TINY_NETWORKS[model]}, settings)
    write_bundle(bundle, compose_recipe(read_recipe("datasets", dataset), model, overrides))
    return bundle


def train_bundle(bundle, dataset_dir, /, **settings):
    """Run the training workflow, by default for one epoch."""
    run_bundle(bundle, "training", **{"dataset_dir": dataset_dir, "epochs": 1, **settings})


def evaluate_bundle(bundle, dataset_dir, **settings):
    """Run the evaluation workflow, and return the content of metrics.json."""
    run_bundle(bundle, "evaluation", dataset_dir=dataset_dir, **settings)
    return read_json(settings.get("output_dir", bundle / "eval") / "metrics.json")


def run_inference(bundle, input_path, output_dir, **settings):
    """Run the inference workflow, and return ``output_dir``."""
    run_bundle(bundle, "inference", dataset_dir=input_path, output_dir=output_dir, **settings)
    return output_dir


def read_weights(bundle):
    """Return the state dict in the bundle's model.pt."""
    return torch.load(bundle / "models" / "model.pt", weights_only=True)


def get_error_message(function, *args, **kwargs):
    """Call ``function``, which must raise an InputError or an error caused by one, and return its message."""
    with pytest.raises(Exception) as caught:
        function(*args, **kwargs)
    cause = find_input_error(caught.value)
    if cause is None:
        raise caught.value
    return str(cause)
