"""Argument parsing and Kvasir-SEG input and output, shared by the baselines' training scripts."""

import argparse
import json
from pathlib import Path

import numpy as np
from PIL import Image

IMAGE_SIZE = 256


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument(
        "split", type=lambda path: json.loads(Path(path).read_bytes()), help="JSON file of the cases by split"
    )
    parser.add_argument("output", type=Path, help="directory for the test masks (masks/) and steps.json")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch-size", type=int, default=4)
    return parser


def load_image(case: dict) -> np.ndarray:
    return np.array(
        Image.open(case["image"]).convert("RGB").resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
    )


def load_mask(case: dict) -> np.ndarray:
    gray = Image.open(case["label"]).convert("L").resize((IMAGE_SIZE, IMAGE_SIZE), Image.Resampling.BILINEAR)
    return (np.array(gray) > 127).astype(np.uint8)


def save_mask(probability: np.ndarray, case: dict, output_dir: Path) -> None:
    resized = Image.fromarray(probability).resize(Image.open(case["image"]).size, Image.Resampling.BILINEAR)
    (output_dir / "masks").mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.array(resized) > 0.5).save(output_dir / "masks" / f"{case['id']}.png")
