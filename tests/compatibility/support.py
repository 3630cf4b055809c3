"""Code that the tests share with write_fixtures.py. It uses only interfaces that commit 13deabd also has."""

import hashlib
import json
import warnings
from pathlib import Path

import monai.bundle
import nibabel
import numpy as np
import torch
from PIL import Image

FIXTURES_DIR = Path(__file__).parent / "fixtures"
CONFIG_NAMES = {"training": ["train"], "evaluation": ["train", "evaluate"], "inference": ["inference"]}
SMALL_FMBFF = {"_target_": "medseg_monai.networks.FMBFFNet", "encoder": "test_efficientnet", "widths": [16] * 4}


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def read_array(path):
    """Read a PNG or NIfTI file without the package's decoders."""
    if path.name.endswith(".nii.gz"):
        return np.asarray(nibabel.load(path).dataobj)
    with Image.open(path) as image:
        return np.array(image)


def compute_checksums(directory):
    """Map the relative path of each fixture file to its SHA-256."""
    paths = [path for path in sorted(directory.glob("*/**/*")) if path.is_file()]
    return {path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def run_workflow(bundle_dir, run_id, **settings):
    """Call ``monai.bundle.run`` on the CPU in float32."""
    config_files = [str(bundle_dir / "configs" / f"{name}.json") for name in CONFIG_NAMES[run_id]]
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "parsing config_file")
        monai.bundle.run(run_id, config_file=config_files, device="cpu", amp=False, **settings)


def build_network(config):
    return monai.bundle.ConfigParser({"network": dict(config)}).get_parsed_content("network")


def format_shapes(named_tensors):
    return {name: "x".join(map(str, tensor.shape)) for name, tensor in named_tensors}


def describe_network(config):
    """Return the state-dict shapes, and the trainable parameters in the order that indexes optimizer state."""
    network = build_network(config)
    return {
        "shapes": format_shapes(network.state_dict().items()),
        "trainable": [name for name, parameter in network.named_parameters() if parameter.requires_grad],
    }


def generate_bytes(key, shape):
    """Return a pseudorandom uint8 array that depends on ``key`` alone, and on no library version."""
    return np.frombuffer(hashlib.shake_128(key.encode()).digest(int(np.prod(shape))), np.uint8).reshape(shape)


def generate_tensor(key, shape):
    """Return a pseudorandom float32 tensor with values from -1 to 1."""
    return torch.tensor(generate_bytes(key, tuple(shape)) / 127.5 - 1, dtype=torch.float32)


@torch.no_grad()
def compute_logits(config):
    """Return subsampled logits of a network whose parameters are a function of their state-dict names."""
    network = build_network(config).eval()
    for name, parameter in network.named_parameters():
        values = generate_tensor(name, parameter.shape)
        if parameter.ndim > 1:
            parameter.copy_(values * (3 / parameter[0].numel()) ** 0.5)
        else:
            parameter.copy_(0.1 * values + (0 if name.endswith("bias") else 1))
    return network(generate_tensor("image", (1, 3, 64, 80)) / 2 + 0.5)[0, :, 3::8, 3::8].numpy()


def train_method(bundle_dir, dataset_dir, output_dir, method):
    """Train for one epoch, and return the shapes of the checkpoint's ``method`` entries outside the network."""
    run_workflow(
        bundle_dir,
        "training",
        dataset_dir=dataset_dir,
        ckpt_dir=output_dir / "models",
        output_dir=output_dir / "runs",
        network_def=dict(SMALL_FMBFF),
        method=method,
        epochs=1,
        labeled_fraction=0.5,
    )
    (checkpoint_path,) = output_dir.glob("runs/*/checkpoint.pt")
    state = torch.load(checkpoint_path, weights_only=True)["method"]
    weights = torch.load(output_dir / "models" / "model.pt", weights_only=True)
    prefixes = {name.partition(".")[0] for name in state}
    network_prefixes = sorted(prefix for prefix in prefixes if all(f"{prefix}.{name}" in state for name in weights))
    others = [(name, tensor) for name, tensor in state.items() if name.partition(".")[0] not in network_prefixes]
    return {"network_prefixes": network_prefixes, "shapes": format_shapes(others)}


def write_split_dataset(dataset_dir):
    """Write 80 cases, enough for a validation split. BMP is uncompressed, so the bytes are reproducible."""
    for name in ("images", "masks"):
        (dataset_dir / name).mkdir(parents=True)
    for index in range(80):
        pixels = generate_bytes(f"case {index}", (16, 16))
        Image.fromarray(pixels).save(dataset_dir / "images" / f"{index:02}.bmp")
        Image.fromarray(np.uint8(255) * (pixels > 127)).save(dataset_dir / "masks" / f"{index:02}.png")


def get_case_ids(split):
    return {name: [case["id"] for case in getattr(split, name)] for name in ("train", "val", "test", "unlabeled")}
