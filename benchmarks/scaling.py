"""Time and peak memory of whole commands as synthetic data grows tenfold: python benchmarks/scaling.py

The network is a single convolution, so this measures the data pipeline.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from medseg_monai.bundling.generate import write_bundle
from medseg_monai.bundling.recipe import compose_recipe


def write_case(directory: Path, index: int, is_volume: bool) -> None:
    rng = np.random.default_rng(index)
    shape = (128, 128, 64) if is_volume else (128, 160, 3)
    mask = np.zeros(shape, np.uint8)
    top, left = rng.integers(0, 80, 2)
    mask[top : top + 40, left : left + 40] = 1
    coarse = rng.integers(1, 100, (8, shape[1] // 16, shape[2]), dtype=np.uint8)
    image = coarse.repeat(16, 0).repeat(16, 1) + 120 * mask
    if is_volume:
        for subdirectory, array in (("images", image), ("masks", mask)):
            nibabel.save(nibabel.Nifti1Image(array, np.eye(4)), directory / subdirectory / f"scan{index}x.nii.gz")
    else:
        Image.fromarray(image).save(directory / "images" / f"scan{index}x.jpg")
        Image.fromarray(255 * mask[..., 0]).save(directory / "masks" / f"scan{index}x.png", compress_level=1)


def measure_command(bundle: Path, config: str, *arguments: str) -> str:
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", f"configs/{config}.json", *arguments]
    start = time.monotonic()
    with (bundle / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=bundle, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((bundle / "log").read_text())
    return f"{time.monotonic() - start:.1f} | {usage.ru_maxrss / 1024:.0f}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    print("| data | one epoch, s | peak MB | inference, s | peak MB |\n| --- | --- | --- | --- | --- |")
    for is_volume, count in ((False, 1000), (False, 10000), (True, 5), (True, 50)):
        with tempfile.TemporaryDirectory() as temporary_dir:
            data, bundle = Path(temporary_dir) / "data", Path(temporary_dir) / "bundle"
            for subdirectory in ("images", "masks"):
                (data / subdirectory).mkdir(parents=True)
            for index in range(count):
                write_case(data, index, is_volume)
            channels = 1 if is_volume else 3
            dataset = {"title": "synthetic boxes", "modality": "synthetic", "train": {"in_channels": channels}}
            settings = {"image_size": 128, "pretrained": False, "batch_size": 8, "learning_rate": 0.1}
            recipe = compose_recipe(dataset, "fmbff", settings)
            network = {"_target_": "torch.nn.Conv2d", "in_channels": channels, "out_channels": 2, "kernel_size": 1}
            recipe.configs["train"]["network_def"] = network
            write_bundle(bundle, recipe)
            training = measure_command(bundle, "train", f"--dataset_dir={data}", "--epochs=1")
            inference = measure_command(bundle, "inference", f"--dataset_dir={data / 'images'}")
            print(f"| {count:,} {'volumes' if is_volume else 'images'} | {training} | {inference} |", flush=True)


if __name__ == "__main__":
    main()
