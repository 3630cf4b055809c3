"""The script that test_distributed.py launches with torchrun. All runs share it, because start-up is slow."""

import sys
from itertools import product
from pathlib import Path

from ignite.engine import Events

from medseg_monai.bundling.run import run_bundle
from medseg_monai.devices import get_rank
from medseg_monai.storage import write_json

from ..helpers.bundles import run_inference, train_bundle

RUNS = list(product(("fmbff", "fused_attention", "dino"), ("supervised", "cross_level", "weak_to_strong")))


class ReportHandler:
    """Writes the final state of this process to ``<path><rank>.json``."""

    def __init__(self, path):
        self.path = Path(path)

    def attach(self, engine):
        engine.add_event_handler(Events.COMPLETED, self.write_report)

    def write_report(self, engine):
        report = {
            "steps": engine.progress.step,
            "weight_sum": sum(parameter.double().sum().item() for parameter in engine.method.parameters()),
            "batch_sum": engine.state.batch["image"].sum().item(),
            "validated_case_count": len(engine.validator.confusion_matrices),
        }
        write_json(self.path.with_name(f"{self.path.name}{get_rank()}.json"), report)


if __name__ == "__main__":
    root, dataset_dir = map(Path, sys.argv[1:])
    for model, method in RUNS:
        bundle = root / f"{model}_{method}"
        handlers = {
            "train#handlers": [
                {"_target_": "tests.integration.distributed_job.ReportHandler", "path": str(bundle / "rank")}
            ]
        }
        limits = {"epochs": None, "max_minutes": 0.01} if method == "supervised" else {"epochs": 3}
        train_bundle(
            bundle, dataset_dir, method=method, batch_size=2, labeled_fraction=0.8, fold=0, **limits, **handlers
        )
    run_inference(bundle, next(dataset_dir.rglob("images")), root / "masks")
    run_bundle(bundle, "evaluation", dataset_dir=dataset_dir, part="all")
