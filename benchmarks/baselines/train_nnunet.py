"""nnU-Net v2 in 2D, for a fixed time. Run it with a Python that has nnunetv2.

Its own plan for the full-size images would take a few dozen steps in 20 CPU minutes. So it gets our image size and a
small batch, its learning rate decays over the budget, and planning and preprocessing are not counted.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import torch
from common import create_parser, load_image, load_mask, save_mask
from PIL import Image

DATASET_NAME = "Dataset001_Kvasir"


def plan_and_preprocess(split: dict, output_dir: Path, batch_size: int) -> None:
    raw_dir, cases = output_dir / "raw" / DATASET_NAME, split["train"] + split["val"]
    for directory in ("imagesTr", "labelsTr"):
        (raw_dir / directory).mkdir(parents=True)
    for case in cases:
        Image.fromarray(load_image(case)).save(raw_dir / "imagesTr" / f"{case['id']}_0000.png", compress_level=1)
        Image.fromarray(load_mask(case)).save(raw_dir / "labelsTr" / f"{case['id']}.png")
    description = {"channel_names": dict(enumerate("RGB")), "labels": {"background": 0, "polyp": 1}}
    (raw_dir / "dataset.json").write_text(json.dumps(description | {"numTraining": len(cases), "file_ending": ".png"}))
    planner = Path(sys.executable).with_name("nnUNetv2_plan_and_preprocess")
    subprocess.run([planner, "-d", "1", "-c", "2d", "-np", "1", "-npfp", "1"], check=True)
    path = output_dir / "preprocessed" / DATASET_NAME / "nnUNetPlans.json"
    plans = json.loads(path.read_bytes())
    plans["configurations"]["2d"]["batch_size"] = batch_size
    path.write_text(json.dumps(plans))


def main() -> None:
    options = create_parser().parse_args()
    os.environ |= {f"nnUNet_{name}": str(options.output / name) for name in ("raw", "preprocessed", "results")}
    plan_and_preprocess(options.split, options.output, options.batch_size)
    if options.device == "cpu":  # Its twelve augmentation workers would compete with training for the cores.
        os.environ["nnUNet_n_proc_DA"] = "0"  # noqa: SIM112
    from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
    from nnunetv2.run.run_training import get_trainer_from_args

    device = torch.device(options.device)
    trainer = get_trainer_from_args(DATASET_NAME, "2d", "all", device=device)
    trainer.on_train_start()
    trainer.network.train()
    start, step_count = time.monotonic(), 0
    while (progress := (time.monotonic() - start) / (60 * options.minutes)) < 1:
        trainer.lr_scheduler.step(progress * trainer.num_epochs)
        trainer.train_step(next(trainer.dataloader_train))
        step_count += 1
    trainer.save_checkpoint(str(Path(trainer.output_folder) / "checkpoint_final.pth"))
    (options.output / "steps.json").write_text(json.dumps(step_count))

    predictor = nnUNetPredictor(use_mirroring=False, device=device, allow_tqdm=False)
    predictor.initialize_from_trained_model_folder(trainer.output_folder_base, ["all"])
    for case in options.split["test"]:
        image = load_image(case).transpose(2, 0, 1)[:, None].astype("float32")
        _, probabilities = predictor.predict_single_npy_array(image, {"spacing": (999, 1, 1)}, None, None, True)
        save_mask(probabilities[1, 0], case, options.output)


if __name__ == "__main__":
    main()
