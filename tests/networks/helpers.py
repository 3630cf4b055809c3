"""Untrained models on disk, for tests that need no training."""

import torch
from monai.bundle import ConfigParser

from medseg_monai.storage import write_json


def write_model(model_dir, network_config, network=None, **fields):
    """Write model.json and model.pt. The weights are those of ``network``, by default a newly built one."""
    info = {
        "format_version": 1,
        "network": network_config,
        "in_channels": 3,
        "classes": ["background", "foreground"],
        "image_size": 8,
        "tiled": False,
        "intensity": "range",
        "mask_coding": {"kind": "binary"},
        "reader": "folder",
        "run": None,
    }
    write_json(model_dir / "model.json", info | fields)
    if network is None:
        network = ConfigParser({"network": dict(network_config)}).get_parsed_content("network")
    torch.save(network.state_dict(), model_dir / "model.pt")
    return model_dir
