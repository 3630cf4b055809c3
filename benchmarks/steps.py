"""Training throughput against the baseline U-Net: python benchmarks/steps.py Kvasir-SEG [--device cuda]

On a GPU it also times one image through the paper size of FusedAttentionNet, with each runtime.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median
from unittest.mock import patch

import torch

from medseg_monai.bundling.generate import write_bundle
from medseg_monai.bundling.recipe import compose_recipe, read_recipe
from medseg_monai.bundling.run import run_bundle
from medseg_monai.data import find_cases
from medseg_monai.inference import SegmentationInferer, with_runtime
from medseg_monai.networks import FusedAttentionNet
from medseg_monai.training import Batches, Trainer

sys.path.append(str(Path(__file__).parent / "baselines"))
from train_smp import BaselineTrainer


class MeasurementComplete(BaseException):
    """Stops training once its steps are timed."""


def measure_seconds_per_call(function: Callable[[], object], device: torch.device, seconds: float) -> float:
    for _ in range(3):
        function()
    torch.get_device_module(device).synchronize()
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        function()
        count += 1
    torch.get_device_module(device).synchronize()
    return (time.perf_counter() - start) / count


def time_ours(options: argparse.Namespace, model: str, batch_size: int) -> tuple[float, float]:
    """Return the seconds per step, and the fraction of that time spent waiting for data."""
    original_iteration, measurements = Trainer._iteration, []

    def time_steps(trainer: Trainer, *arguments: object) -> None:
        def step() -> None:
            original_iteration(trainer, *arguments)
            trainer.progress.step += 1

        step_seconds = measure_seconds_per_call(step, options.device, options.seconds)
        if options.device.type == "cpu":
            wait_seconds = measure_seconds_per_call(lambda: trainer.batches.get_labeled_batch(0), options.device, 0.3)
        else:  # Batches are made while the GPU works, so only a step without them shows the wait.
            with patch.object(Batches, "get_labeled_batch", return_value=trainer.batches.get_labeled_batch(0)):
                wait_seconds = max(step_seconds - measure_seconds_per_call(step, options.device, options.seconds), 0)
        measurements.extend([step_seconds, wait_seconds / step_seconds])
        raise MeasurementComplete

    with (
        tempfile.TemporaryDirectory() as bundle_dir,
        patch.object(Trainer, "_iteration", time_steps),
        suppress(MeasurementComplete),
    ):
        write_bundle(Path(bundle_dir), compose_recipe(read_recipe("datasets", "kvasir_seg"), model))
        settings = {"batch_size": batch_size, "device": str(options.device), "labeled_fraction": 0.2}
        run_bundle(Path(bundle_dir), "training", dataset_dir=options.kvasir, pretrained=False, **settings)
    return measurements[0], measurements[1]


def time_baseline(options: argparse.Namespace, batch_size: int) -> float:
    trainer = BaselineTrainer(find_cases(options.kvasir, "kvasir_seg")[:320], batch_size, options.device)
    return measure_seconds_per_call(lambda: trainer.step(3e-4), options.device, options.seconds)


@torch.inference_mode()
def measure_latency(forward: Callable, device: torch.device) -> float:
    image, inferer, times = torch.rand(1, 3, 256, 256, device=device), SegmentationInferer(amp=True), []
    for _ in range(60):
        start = time.perf_counter()
        inferer(image, forward)
        torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return median(times[10:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kvasir", type=lambda path: Path(path).resolve())
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[4])
    parser.add_argument("--seconds", type=float, default=6, help="duration of each measurement")
    parser.add_argument("--runtimes", nargs="*", default=["torch", "cuda_graph"])
    options = parser.parse_args()
    rows = ["| network | batch | images per second | waiting for data |", "| --- | --- | --- | --- |"]
    for batch_size in options.batch_sizes:
        rows.append(f"| the baseline U-Net | {batch_size} | {batch_size / time_baseline(options, batch_size):.1f} | |")
        for model in ("fmbff", "dino", "fused_attention"):
            seconds, wait_fraction = time_ours(options, model, batch_size)
            rows.append(f"| `{model}` | {batch_size} | {batch_size / seconds:.1f} | {wait_fraction:.1%} |")
    print(*rows, sep="\n")
    for runtime in options.runtimes if options.device.type == "cuda" else ():
        forward = with_runtime(FusedAttentionNet(size="paper"), runtime, options.device)
        latency_ms = 1000 * measure_latency(forward, options.device)
        print(f"{torch.cuda.get_device_name()}, {runtime}: {latency_ms:.1f} ms per image")


if __name__ == "__main__":
    main()
