"""Peak memory of whole processes on a synthetic CT with many classes: python benchmarks/memory.py WORK_DIR

The default network is one convolution that classifies each pixel by its intensity, so this measures everything but the
network. ``--network fmbff --slices 16`` shows what a real one adds. The task ``maps`` needs 4 bytes of free disk for
each voxel and class, and as much again for its outputs.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

TASKS = ("inference", "evaluation", "python", "maps", "probabilities", "training")
SIDE = 512
LOW, HIGH = -200, 800  # the CT window, which the classes divide evenly


def create_labels(height: int, width: int, class_count: int, shift: int = 0) -> np.ndarray:
    """Return a slice with a disk of each foreground class."""
    grid = int(np.ceil(np.sqrt(class_count)))
    rows, columns = (np.linspace(0, grid, length, endpoint=False, dtype=np.float32) for length in (height, width))
    classes = rows.astype(np.uint8)[:, None] * np.uint8(grid) + columns.astype(np.uint8)
    is_inside = (rows[:, None] % 1 - 0.5) ** 2 + (columns % 1 - 0.5) ** 2 < 0.1
    return np.roll(classes * (is_inside & (classes < class_count)), shift, 0)


def write_cases(directory: Path, count: int, shape: tuple[int, ...], class_count: int) -> None:
    for name in ("images", "masks"):
        (directory / name).mkdir(parents=True)
    intensities = np.linspace(LOW, HIGH, class_count).astype(np.int16)
    intensities[0] = -1000
    for index in range(count):
        labels = create_labels(*shape[:2], class_count, index)
        if len(shape) == 2:
            pixels = np.linspace(0, 255, class_count).round().astype(np.uint8)[labels]
            for name, array in (("images", pixels), ("masks", labels)):
                Image.fromarray(array).save(directory / name / f"scan{index}x.png", compress_level=1)
            continue
        for name, array in (("images", intensities[labels]), ("masks", labels)):
            volume = np.broadcast_to(array[..., None], shape)
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), directory / name / f"scan{index}x.nii.gz")


def create_bundle(work_dir: Path, options: argparse.Namespace) -> None:
    import torch

    from medseg_monai.bundling.generate import write_bundle
    from medseg_monai.bundling.recipe import compose_recipe
    from medseg_monai.bundling.run import run_bundle

    count, bundle = options.classes, work_dir / "bundle"
    write_cases(work_dir / "small", 3, (SIDE, SIDE) if options.image_side else (SIDE, SIDE, 2), count)
    shape = (options.image_side,) * 2 if options.image_side else (SIDE, SIDE, options.slices)
    write_cases(work_dir / "large", options.cases, shape, count)
    train = {
        "in_channels": 1,
        "classes": ["background", *(f"organ{index}" for index in range(1, count))],
        "mask_coding": {"kind": "values", "values": list(range(count))},
        "intensity": "range" if options.image_side else [LOW, HIGH],
        "tiled": options.tiled,
    }
    dataset = {"title": "synthetic disks", "modality": "synthetic", "train": train}
    settings = {"image_size": 256, "pretrained": False, "batch_size": 2, "amp": bool(options.network)}
    recipe = compose_recipe(dataset, options.network or "fmbff", settings)
    if not options.network:
        network = {"_target_": "torch.nn.Conv2d", "in_channels": 1, "out_channels": count, "kernel_size": 1}
        recipe.configs["train"]["network_def"] = network
    write_bundle(bundle, recipe)
    run_bundle(bundle, "training", dataset_dir=work_dir / "small", epochs=1)
    if not options.network:  # The class whose intensity is nearest wins.
        centers, sharpness = torch.linspace(0, 1, count), 4 * count**2
        weights = {"weight": 2 * sharpness * centers.view(-1, 1, 1, 1), "bias": -sharpness * centers**2}
        torch.save(weights, bundle / "models" / "model.pt")


def list_arguments(task: str, work_dir: Path) -> list[str]:
    bundle, data, output_dir = (str(work_dir / name) for name in ("bundle", "large", "output"))
    if task in ("python", "probabilities"):
        code = "import sys, medseg_monai; p = medseg_monai.Segmenter.from_bundle(sys.argv[1]).predict(sys.argv[2])"
        image = min((work_dir / "large" / "images").iterdir())
        return ["-c", code + ("; p.probabilities" if task == "probabilities" else ""), bundle, str(image)]
    run = ["-m", "monai.bundle", "run", f"--bundle_root={bundle}", f"--output_dir={output_dir}", "--config_file"]
    train, evaluate, inference = (f"{bundle}/configs/{name}.json" for name in ("train", "evaluate", "inference"))
    if task == "training":
        return [*run, train, f"--dataset_dir={data}", f"--ckpt_dir={output_dir}/models", "--max_minutes=0.1"]
    if task == "evaluation":
        return [*run, str([train, evaluate]), f"--dataset_dir={data}", "--part=all"]
    maps = ["--probabilities=True", "--uncertainty=True"] if task == "maps" else []
    return [*run, inference, f"--dataset_dir={data}/images", *maps]


def run_process(arguments: list[str], log_path: Path) -> str:
    """Run Python, and return its CPU seconds and peak resident gigabytes as table cells."""
    with log_path.open("w") as log:
        process = subprocess.Popen([sys.executable, *arguments], stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(log_path.read_text())
    return f"{usage.ru_utime + usage.ru_stime:.0f} | {usage.ru_maxrss * 1024 / 1e9:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work_dir", type=Path, help="its bundle and data are reused if it has them")
    parser.add_argument("--tasks", nargs="*", choices=TASKS, default=TASKS[:4])
    parser.add_argument("--classes", type=int, default=30)
    parser.add_argument("--slices", type=int, default=600)
    parser.add_argument("--cases", type=int, default=1)
    parser.add_argument("--tiled", action="store_true")
    parser.add_argument("--image-side", type=int, help="use a square 2D image instead of a volume")
    parser.add_argument("--network", choices=("fmbff", "dino", "fused_attention"))
    parser.add_argument("--create", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    work_dir = options.work_dir.resolve()
    if options.create:
        return create_bundle(work_dir, options)
    work_dir.mkdir(parents=True, exist_ok=True)
    if not (work_dir / "bundle").exists():  # In a subprocess, since a child's peak includes its parent's memory.
        run_process([*sys.argv, "--create"], work_dir / "log")
    print("| task | CPU s | peak GB |\n| --- | --- | --- |")
    for task in options.tasks:
        print(f"| {task} | {run_process(list_arguments(task, work_dir), work_dir / 'log')} |", flush=True)
        shutil.rmtree(work_dir / "output", ignore_errors=True)


if __name__ == "__main__":
    main()
