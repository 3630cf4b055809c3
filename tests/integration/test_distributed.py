"""Two gloo processes on loopback, on data that does not divide evenly between them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from medseg_monai.storage import read_json

from ..helpers.bundles import evaluate_bundle, make_bundle, run_inference
from .distributed_job import RUNS


def test_two_processes_train_predict_and_evaluate(tmp_path, kvasir):
    bundles = [make_bundle(tmp_path / f"{model}_{method}", model=model) for model, method in RUNS]
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_addr=127.0.0.1"]
    command += [f"--master_port={port}", "-m", "tests.integration.distributed_job", tmp_path, kvasir]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(
        command,
        cwd=Path(__file__).parents[2],
        env=os.environ | loopback,
        capture_output=True,
        encoding="utf-8",
        timeout=600,
    )
    assert result.returncode == 0, result.stderr[-5000:]

    for bundle in bundles:
        first, second = (read_json(bundle / f"rank{rank}.json") for rank in (0, 1))
        (run_dir,) = (bundle / "runs").iterdir()
        assert (first["steps"], first["weight_sum"]) == (second["steps"], second["weight_sum"])
        assert first["batch_sum"] != second["batch_sum"]
        validated_count = first["validated_case_count"] + second["validated_case_count"]
        assert validated_count == len(read_json(run_dir / "split.json")["val"]) > 0
        assert len(list(run_dir.glob("tensorboard/*"))) == 1
        assert not (bundle / "models" / "earlier").exists()

    single_process_dir = run_inference(bundles[-1], next(kvasir.rglob("images")), tmp_path / "single_process")
    assert {path.name: path.read_bytes() for path in (tmp_path / "masks").glob("[!.]*")} == {
        path.name: path.read_bytes() for path in single_process_dir.glob("[!.]*")
    }
    distributed_metrics = read_json(bundles[-1] / "eval" / "metrics.json")
    assert distributed_metrics == evaluate_bundle(bundles[-1], kvasir, part="all")
