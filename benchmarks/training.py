"""Time to a baseline's Dice on Kvasir-SEG: python benchmarks/training.py Kvasir-SEG WORK --baseline smp

The baseline trains for --minutes, and our model for each duration in --ours, on the same images and cores. All runs
are scored on the usual 100 test images at full resolution. A finished run in WORK is reused until it is deleted.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from medseg_monai.bundling.generate import write_bundle
from medseg_monai.bundling.recipe import compose_recipe, read_recipe
from medseg_monai.data import find_cases, split_cases

BASELINE_DIR = Path(__file__).parent / "baselines"


def run_baseline(options: argparse.Namespace, split_path: Path, run_dir: Path) -> None:
    command = [options.baseline_python, BASELINE_DIR / f"train_{options.baseline}.py", split_path, run_dir]
    subprocess.run([*command, f"--minutes={options.minutes}", f"--device={options.device}"], check=True)


def run_ours(options: argparse.Namespace, minutes: float, test_cases: list[dict], run_dir: Path) -> None:
    write_bundle(run_dir, compose_recipe(read_recipe("datasets", "kvasir_seg"), options.model))
    (run_dir / "test").mkdir(exist_ok=True)
    for image in (Path(case["image"]) for case in test_cases):
        (run_dir / "test" / image.name).write_bytes(image.read_bytes())
    run = [sys.executable, "-m", "monai.bundle", "run", f"--device={options.device}"]
    training = [f"--dataset_dir={options.kvasir}", f"--max_minutes={minutes}"]
    subprocess.run([*run, "--config_file=configs/train.json", *training], cwd=run_dir, check=True)
    inference = ["--dataset_dir=test", "--output_dir=masks"]
    subprocess.run([*run, "--config_file=configs/inference.json", *inference], cwd=run_dir, check=True)
    record = json.loads(next(run_dir.glob("models/records/*.json")).read_bytes())
    (run_dir / "steps.json").write_text(json.dumps(record["steps"]))


def format_result_row(name: str, minutes: float, test_cases: list[dict], run_dir: Path) -> str:
    dice_values = []
    for case in test_cases:
        paths = run_dir / "masks" / f"{case['id']}.png", case["label"]
        prediction, target = (np.array(Image.open(path).convert("L")) > 127 for path in paths)
        dice_values.append(2 * (prediction & target).sum() / (prediction.sum() + target.sum()))
    return f"| {name} | {minutes:g} | {(run_dir / 'steps.json').read_text()} | {100 * np.mean(dice_values):.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kvasir", type=lambda path: Path(path).resolve())
    parser.add_argument("work", type=lambda path: Path(path).resolve())
    parser.add_argument("--baseline", choices=["smp", "nnunet"], default="smp")
    parser.add_argument("--baseline-python", default=sys.executable)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--ours", type=float, nargs="*", default=[5, 2])
    parser.add_argument("--model", default="fmbff")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    splits = split_cases(find_cases(options.kvasir, "kvasir_seg"), seed=0, test_fraction=0.1, val_fraction=0.1)
    options.work.mkdir(parents=True, exist_ok=True)
    split_path = options.work / "split.json"
    split_path.write_text(json.dumps({"train": splits.train, "val": splits.val, "test": splits.test}))
    run_dir = options.work / f"{options.baseline}_{options.minutes:g}_{options.device}"
    if not (run_dir / "steps.json").exists():
        run_baseline(options, split_path, run_dir)
    rows = [format_result_row(options.baseline, options.minutes, splits.test, run_dir)]
    for minutes in options.ours:
        run_dir = options.work / f"{options.model}_{minutes:g}_{options.device}"
        if not (run_dir / "steps.json").exists():
            run_ours(options, minutes, splits.test, run_dir)
        rows.append(format_result_row(options.model, minutes, splits.test, run_dir))
    print("| model | minutes | steps | test Dice |", "| --- | --- | --- | --- |", *rows, sep="\n")


if __name__ == "__main__":
    main()
