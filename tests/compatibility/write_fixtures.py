"""Write fixtures/ from synthetic data. This runs only in a checkout of the released commit, 13deabd.

The fixtures represent files that users already have, so never regenerate them to make a test pass. The imports below
are that commit's internal modules; do not update them when modules move. To add a fixture, copy this directory into
such a checkout and run there:

    python -m tests.compatibility.write_fixtures
"""

# Import order would depend on which of the released modules still exist.
# ruff: noqa: I001

import gzip
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import nibabel
import numpy as np
from monai.bundle import ConfigParser
from PIL import Image

from . import support

RELEASED_COMMIT = "13deabd"
UNET = {"_target_": "monai.networks.nets.UNet", "spatial_dims": 2, "channels": [8, 12], "strides": [2], "norm": "batch"}
SPLIT_OPTIONS = [
    {"seed": 0},
    {"seed": 3, "split_seed": 1, "labeled_fraction": 0.25},
    {"seed": 0, "fold": 1, "fold_role": "val"},
    {"seed": 0, "fold": 2, "fold_role": "test"},
]


def validate_checkout():
    import medseg_monai

    command = ["git", "diff", "--quiet", RELEASED_COMMIT, "--", "."]
    if subprocess.run(command, cwd=Path(medseg_monai.__file__).parent, check=False).returncode:
        raise SystemExit(f"The imported medseg_monai differs from commit {RELEASED_COMMIT}. Check out that commit.")


def write_json(name, content):
    path = Path("expected") / name
    path.parent.mkdir(exist_ok=True)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))
    else:
        rows = ",\n".join(f" {json.dumps(key)}: {json.dumps(value)}" for key, value in content.items())
        path.write_text(f"{{\n{rows}\n}}\n")


def generate_image(rng, height, width):
    """Return an RGB image of a red ellipse on a textured background, and its mask."""
    rows, columns = np.meshgrid(np.linspace(0, 1, height), np.linspace(0, 1, width), indexing="ij")
    center, radii = rng.uniform(0.3, 0.7, 2), rng.uniform(0.14, 0.28, 2)
    mask = np.hypot((rows - center[0]) / radii[0], (columns - center[1]) / radii[1]) < 1
    # Strong texture keeps the cases from being grouped as near duplicates.
    texture = Image.fromarray(rng.integers(0, 100, (16, 16), dtype=np.uint8)).resize((width, height), Image.NEAREST)
    pixels = np.array(texture)[..., None] + np.where(mask[..., None], [150, 40, 30], [40, 70, 80])
    return Image.fromarray(pixels.astype(np.uint8)), Image.fromarray(np.uint8(255) * mask)


def write_images(root):
    """JPEGs decode at 1/4 scale to exactly image_size, so no CPU-dependent interpolation enters the data checksum."""
    rng = np.random.default_rng(0)
    for name in ("data/images", "data/masks", "inputs/nested"):
        (root / name).mkdir(parents=True)
    for index in range(15):
        side, suffix = (128, "jpg") if index % 2 else (32, "png")
        image, mask = generate_image(rng, side, side)
        image.save(root / f"data/images/case{index:02}.{suffix}")
        mask.save(root / f"data/masks/case{index:02}.png")
    sizes = {"large.jpg": (150, 210), "native.png": (32, 32), "small.png": (24, 28), "nested/tall.png": (70, 45)}
    for name, size in sizes.items():
        generate_image(rng, *size)[0].save(root / "inputs" / name)


def generate_volume(rng, shape):
    """Return an MRI-like volume with label values 2 and 5 and 5 mm slices along x, and its mask."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape), indexing="ij")
    labels = np.zeros(shape, np.uint8)
    for value, offset in ((2, -0.4), (5, 0.4)):
        center = rng.uniform(-0.15, 0.15, 2)
        labels[(x / 3) ** 2 + (y - offset - center[0]) ** 2 + (z - center[1]) ** 2 < 0.16] = value
    values = 400 + 30 * rng.integers(0, 4, shape) + 500 * (labels == 2) - 250 * (labels == 5)
    values[np.hypot(y, z) > 1.2] = 0
    affine = np.array([[5, 0, 0, -12], [0, -1, 0, 20], [0, 0, 1, 7], [0, 0, 0, 1.0]])
    return nibabel.Nifti1Image(values.astype(np.int16), affine), nibabel.Nifti1Image(labels, affine)


def write_volumes(root):
    rng = np.random.default_rng(1)
    for name in ("data/images", "data/masks", "inputs"):
        (root / name).mkdir(parents=True)
    for index in range(7):
        image, mask = generate_volume(rng, (5, 32, 32))
        nibabel.save(image, root / f"data/images/case{index}.nii.gz")
        if index < 5:
            nibabel.save(mask, root / f"data/masks/case{index}.nii.gz")
    nibabel.save(generate_volume(rng, (6, 44, 36))[0], root / "inputs/thick_x.nii.gz")


def write_trained_bundle(root, **settings):
    """Create a bundle as ``medseg new`` does, with a small MONAI network, then train, evaluate and predict."""
    from medseg_monai.bundling.generate import write_bundle
    from medseg_monai.bundling.new import dataset_recipe
    from medseg_monai.bundling.recipe import compose_recipe
    from medseg_monai.data import survey

    settings |= {"image_size": 32, "pretrained": False, "learning_rate": 0.02, "encoder_rate_factor": 1}
    recipe = compose_recipe(dataset_recipe(survey(root / "data")), "fmbff", settings)
    network = {**UNET, "in_channels": "@in_channels", "out_channels": "$len(@classes)"}
    recipe.configs["train"]["network_def"] = network
    untrained = recipe.configs["inference"]["model"]["untrained"]
    untrained["network"] = {"class" if key == "_target_" else key: value for key, value in UNET.items()}
    untrained["network"] |= {"in_channels": untrained["in_channels"], "out_channels": len(untrained["classes"])}
    bundle_dir = root / "bundle"
    write_bundle(bundle_dir, recipe)
    support.run_workflow(bundle_dir, "training", dataset_dir=root / "data", bundle_root=bundle_dir)
    support.run_workflow(bundle_dir, "evaluation", dataset_dir=root / "data")
    support.run_workflow(bundle_dir, "inference", dataset_dir=root / "inputs", output_dir=root / "predictions")
    shutil.rmtree(next(bundle_dir.glob("runs/*/tensorboard")))
    for name in ("eval/report.html", "models/.lock"):
        (bundle_dir / name).unlink(missing_ok=True)


def iterate_components(config):
    if isinstance(config, dict):
        if "_target_" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for child in config:
            yield from iterate_components(child)


def iterate_recipe_configs():
    """Yield the configs of every dataset and model, with and without the paper overlay."""
    from medseg_monai.bundling.recipe import compose_recipe, read_recipe, recipe_names

    for dataset in recipe_names("datasets"):
        for model in recipe_names("models"):
            configs = compose_recipe(read_recipe("datasets", dataset), model).configs
            yield from (configs[name] for name in ("train", "evaluate", "inference"))
            if "paper" in configs:
                parser = ConfigParser(json.loads(json.dumps(configs["train"])))
                parser.update(configs["paper"])
                yield parser.get()


def write_recipe_names():
    configs = list(iterate_recipe_configs())
    targets = {}
    for component in iterate_components(configs):
        targets.setdefault(component["_target_"], set()).add(tuple(sorted(component.keys() - {"_target_"})))
    write_json("targets.json", {target: sorted(targets[target]) for target in sorted(targets)})
    expressions = sorted(set(re.findall(r"@(?:model|split)\.[\w.]+", json.dumps(configs))))
    write_json("attributes.json", {"expressions": expressions})


def write_network_fixtures():
    from medseg_monai.bundling.recipe import compose_recipe, read_recipe

    def get_config(model, **arguments):
        recipe = compose_recipe(read_recipe("datasets", "kvasir_seg"), model)
        config = recipe.configs["inference"]["model"]["untrained"]["network"]
        return {"_target_": config.pop("class"), **config, **arguments}

    configs = {
        "fmbff": get_config("fmbff"),
        "fmbff_paper": get_config("fmbff", full_resolution=True, dropout=0.5),
        "fused_attention_small": get_config("fused_attention"),
        "fused_attention_paper": get_config("fused_attention", size="paper"),
        "dino_with_refiner": get_config("dino"),
        "dino_without_refiner": get_config("dino", clicks=False, unfrozen_blocks=0),
    }
    networks = {name: {"config": config, **support.describe_network(config)} for name, config in configs.items()}
    write_json("networks.json.gz", networks)
    configs = {
        "fmbff": get_config("fmbff", **support.SMALL_FMBFF),
        "fmbff_paper": get_config("fmbff", **support.SMALL_FMBFF, full_resolution=True),
        "fused_attention": get_config("fused_attention"),
        "dino": get_config("dino", encoder="test_vit", width=32, pixels_per_token=8, unfrozen_blocks=2),
    }
    logits = {name: support.compute_logits(config).astype(float).round(6).tolist() for name, config in configs.items()}
    write_json("logits.json", {name: {"config": configs[name], "logits": logits[name]} for name in configs})


def write_method_fixtures(temporary_dir):
    methods = {
        method: support.train_method(Path("images/bundle"), Path("images/data"), temporary_dir / method, method)
        for method in ("supervised", "weak_to_strong", "cross_level")
    }
    write_json("methods.json", methods)


def write_split_fixtures(dataset_dir):
    from medseg_monai.data import find_cases, split_cases

    support.write_split_dataset(dataset_dir)
    cases, splits = find_cases(dataset_dir, "folder"), {}
    for options in SPLIT_OPTIONS:
        name = "-".join(f"{key}={value}" for key, value in options.items())
        options = {"test_fraction": 0.2, "val_fraction": 0.1, **options}
        splits[name] = {"options": options, "case_ids": support.get_case_ids(split_cases(cases, **options))}
    write_json("splits.json", splits)


def write_fixtures():
    validate_checkout()
    shutil.rmtree(support.FIXTURES_DIR, ignore_errors=True)
    support.FIXTURES_DIR.mkdir()
    os.chdir(support.FIXTURES_DIR)  # Relative paths keep this machine's directories out of the run's config.json.
    write_images(Path("images"))
    write_trained_bundle(Path("images"), epochs=40, fold=0)
    write_volumes(Path("volumes"))
    muon = {"_target_": "medseg_monai.training.Muon"}
    write_trained_bundle(Path("volumes"), epochs=40, method="weak_to_strong", optimizer=muon, intensity="zscore")
    write_recipe_names()
    write_network_fixtures()
    with tempfile.TemporaryDirectory() as temporary_dir:
        write_method_fixtures(Path(temporary_dir))
        write_split_fixtures(Path(temporary_dir) / "data")
    Path(".gitattributes").write_text("# Splits and checksums depend on the exact bytes.\n* -text\n")
    Path("checksums.json").write_text(json.dumps(support.compute_checksums(Path()), indent=1) + "\n")


if __name__ == "__main__":
    write_fixtures()
