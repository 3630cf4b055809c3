"""Time inference on a directory, as whole commands, against a stock MONAI bundle around a U-Net.

    pip install segmentation-models-pytorch
    python benchmarks/prediction.py --kvasir DATA/Kvasir-SEG --isic DATA/ISIC2017 --brats DATA/BraTS

Each directory is one output row. Its cases are repeated up to the requested count; of ISIC, only photos of
6 megapixels or more are used. Our bundle has random weights unless a trained one is given. The baseline, in
baselines/inference.yaml, has random weights and predicts no foreground, so its masks are the quickest to write.
"""

import argparse
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from monai.bundle import ConfigParser
from PIL import Image

from medseg_monai.bundling.generate import write_bundle
from medseg_monai.bundling.recipe import compose_recipe, read_recipe
from medseg_monai.data import find_inputs
from medseg_monai.model import find_model_directory, save_model

BASELINE_CONFIG = Path(__file__).resolve().parent / "baselines" / "inference.yaml"
BASELINE_VOLUME_CONFIG = BASELINE_CONFIG.with_stem("inference_volumes")


@dataclass
class Workload:
    title: str
    recipe: str
    count: int


WORKLOADS = {
    "kvasir": Workload("Kvasir-SEG images", "kvasir_seg", 1000),
    "isic": Workload("ISIC photos of 6 megapixels or more", "isic2017", 300),
    "brats": Workload("BraTS volumes", "brats", 4),
}


def read_megapixels(path):
    with Image.open(path) as image:
        return image.width * image.height / 1e6


def find_sources(name, directory):
    """Return each case's image files."""
    if name == "brats":
        return [list(map(Path, case["image"])) for case in find_inputs(directory, "brats", channels=4)]
    paths = [Path(case["image"]) for case in find_inputs(directory, WORKLOADS[name].recipe)]
    return [[path] for path in paths if name != "isic" or read_megapixels(path) >= 6]


def copy_cases(sources, count, directory):
    """Copy ``count`` cases, which also loads them into the page cache for both commands."""
    directory.mkdir()
    cases = []
    for index, files in zip(range(count), itertools.cycle(sources)):
        copies = [str(shutil.copyfile(file, directory / f"n{index}x_{file.name}")) for file in files]
        cases.append({"image": copies if len(copies) > 1 else copies[0]})
    return cases


def prepare_our_bundle(workload, model, trained_bundle, work_dir):
    bundle = work_dir / "bundle"
    write_bundle(bundle, compose_recipe(read_recipe("datasets", workload.recipe), model))
    config = bundle / "configs" / "inference.json"
    if trained_bundle is None:
        info = ConfigParser(ConfigParser.load_config_file(config) | {"bundle_root": bundle}).get_parsed_content("model")
        save_model(bundle / "models", info, info.build_network().state_dict(), {})
    model_dir = find_model_directory(trained_bundle or bundle).resolve()
    return [f"--config_file={config}", f"--ckpt_dir={model_dir}", f"--dataset_dir={work_dir / 'images'}"]


def prepare_baseline(cases, work_dir):
    configs = [str(BASELINE_CONFIG), *[str(BASELINE_VOLUME_CONFIG)] * isinstance(cases[0]["image"], list)]
    network = ConfigParser(ConfigParser.load_config_files(configs)).get_parsed_content("network_def")
    head = network.segmentation_head[0]
    torch.nn.init.zeros_(head.weight)
    torch.nn.init.constant_(head.bias, -1)
    torch.save(network.state_dict(), work_dir / "baseline.pt")
    (work_dir / "cases.json").write_text(json.dumps(cases))
    return [
        f"--config_file={configs}",
        f"--checkpoint={work_dir / 'baseline.pt'}",
        f"--datalist={work_dir / 'cases.json'}",
    ]


def time_inference(arguments, output_dir, count):
    command = [sys.executable, "-m", "monai.bundle", "run", f"--output_dir={output_dir}", *arguments]
    start = time.monotonic()
    process = subprocess.run(command, cwd=output_dir.parent, capture_output=True, encoding="utf-8", errors="replace")
    elapsed = time.monotonic() - start
    masks = [*output_dir.glob("*.png"), *output_dir.glob("*.nii.gz")]
    if process.returncode or len(masks) != count:
        sys.exit(f"{shlex.join(command)} wrote {len(masks)} of {count} masks.\n{process.stderr[-3000:]}")
    return elapsed


def measure_workload(name, options, work_dir):
    workload, count, trained_bundle = (
        WORKLOADS[name],
        getattr(options, f"{name}_count"),
        getattr(options, f"{name}_model"),
    )
    sources = find_sources(name, getattr(options, name))[:count]
    if not sources:
        sys.exit(f"{getattr(options, name)} holds no {workload.title}.")
    cases, device = copy_cases(sources, count, work_dir / "images"), f"--device={options.device}"
    arguments = prepare_our_bundle(workload, options.model, trained_bundle, work_dir)
    our_seconds = time_inference([*arguments, device, *shlex.split(options.ours)], work_dir / "ours", count)
    baseline = speed_up = ""
    if not options.no_baseline:
        baseline_seconds = time_inference(
            [*prepare_baseline(cases, work_dir), device, *shlex.split(options.baseline)], work_dir / "baseline", count
        )
        baseline, speed_up = f"{baseline_seconds:.1f}", f"{baseline_seconds / our_seconds:.1f}x"
    title = f"{count:,} {workload.title}" + f" ({len(sources)} distinct)" * (len(sources) < count)
    weights = "trained" if trained_bundle else "random"
    return f"| {title} | {weights} | {baseline} | {our_seconds:.1f} | {speed_up} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, workload in WORKLOADS.items():
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help=f"a directory with {workload.title}")
        parser.add_argument(
            f"--{name}-count", type=int, default=workload.count, metavar="N", help=f"default {workload.count}"
        )
        parser.add_argument(f"--{name}-model", type=Path, metavar="BUNDLE", help="trained weights for our bundle")
    parser.add_argument("--model", default="fmbff", help="our network, where no trained weights are given")
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument("--ours", default="", metavar="SETTINGS", help="for our command: --ours='--runtime onnx'")
    parser.add_argument(
        "--baseline", default="", metavar="SETTINGS", help="for the baseline: --baseline='--num_workers 0'"
    )
    parser.add_argument("--no-baseline", action="store_true", help="time only our bundle")
    options = parser.parse_args()
    names = [name for name in WORKLOADS if getattr(options, name)]
    if not names:
        parser.error("give at least one of --kvasir, --isic and --brats")
    torch.manual_seed(0)
    gpu_name = "" if options.device == "cpu" else f"{torch.cuda.get_device_name(options.device)}, "
    print(f"{gpu_name}{len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}\n")
    print("| input | our weights | stock bundle, s | ours, s | speed-up |\n" + "| --- " * 5 + "|", flush=True)
    for name in names:
        with tempfile.TemporaryDirectory() as work_dir:
            print(measure_workload(name, options, Path(work_dir)), flush=True)


if __name__ == "__main__":
    main()
