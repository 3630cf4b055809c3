"""The annotation loop on Kvasir-SEG, through the real server, with ground-truth masks as the annotator.

    python benchmarks/annotation.py path/to/Kvasir-SEG

Needs the extra [label]. Every Dice is a mean over images at their original resolution. Test images are never
served as studies.
"""

import argparse
import io
import json
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests
from PIL import Image

from medseg_monai.data import find_cases
from medseg_monai.data.formats import read_mask
from medseg_monai.data.labels import LabelSchema
from medseg_monai.training.methods.clicks import compute_error_depth
from medseg_monai.workflows.new import create_bundle

INITIAL_LABEL_COUNT = 20
CLICK_COUNT = 3


def read_target(case):
    return read_mask(case["label"], LabelSchema.binary()) > 0


def compute_dice(mask, target):
    return 2 * (mask & target).sum() / (mask.sum() + target.sum())


class AnnotationClient:
    def __init__(self, port):
        self.url, self.session = f"http://127.0.0.1:{port}", requests.Session()
        self.session.trust_env = False

    def send_request(self, method, route, **arguments):
        response = self.session.request(method, self.url + route, **arguments)
        if not response.ok:
            sys.exit(f"{route}: {response.text}")
        return response

    def submit_labels(self, cases):
        for case in cases:
            label = {"label": (Path(case["label"]).name, Path(case["label"]).read_bytes())}
            self.send_request("PUT", "/datastore/label", params={"image": Path(case["image"]).stem}, files=label)

    def train(self, **options):
        self.send_request("POST", "/train/segmentation", json=options)
        while (task := self.send_request("GET", "/train/").json())["status"] in ("SUBMITTED", "RUNNING"):
            time.sleep(0.5)
        if task["status"] != "DONE":
            sys.exit("\n".join(task["details"]))

    def segment(self, case, **clicks):
        """Upload the image with each request, as CVAT does. Return the mask and the latency in seconds."""
        upload = {"file": (Path(case["image"]).name, Path(case["image"]).read_bytes())}
        start = time.perf_counter()
        response = self.send_request(
            "POST", "/infer/clicks?output=image", data={"params": json.dumps(clicks)}, files=upload
        )
        seconds = time.perf_counter() - start
        return np.array(Image.open(io.BytesIO(response.content))) > 0, seconds

    def compute_mean_dice(self, cases):
        return np.mean([compute_dice(self.segment(case)[0], read_target(case)) for case in cases])

    def simulate_clicks(self, case):
        """Click the innermost error pixel. Return (Dice, latency in seconds) after 0 to CLICK_COUNT clicks."""
        target, clicks, steps = read_target(case), {"foreground": [], "background": []}, []
        for _ in range(CLICK_COUNT + 1):
            mask, seconds = self.segment(case, **clicks)
            steps.append((compute_dice(mask, target), seconds))
            row, column = divmod(int(compute_error_depth(mask, target).argmax()), target.shape[1])
            clicks["foreground" if target[row, column] else "background"].append([column, row])
        return steps


@contextmanager
def run_server(bundle, studies_dir, log_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "medseg_monai.cli", "label", bundle, "--studies", studies_dir, "--port", str(port)]
    with log_path.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
    client = AnnotationClient(port)
    try:
        while True:
            try:
                client.send_request("GET", "/info/")
                break
            except requests.ConnectionError:
                if process.poll() is not None:
                    sys.exit(log_path.read_text())
                time.sleep(0.5)
        yield client
    finally:
        process.terminate()
        process.wait()


def compare_selection_strategies(client, bundle, unlabeled_cases, test_cases, options):
    """Starting from the same model, double the labels by each selection strategy, and retrain."""
    cases_by_name = {Path(case["image"]).stem: case for case in unlabeled_cases}
    count = min(INITIAL_LABEL_COUNT, len(unlabeled_cases))
    responses = [
        client.send_request("POST", "/activelearning/uncertainty", json={"max_seconds": 600}) for _ in range(count)
    ]
    selections = {
        "uncertainty": [cases_by_name[response.json()["id"]] for response in responses],
        "random": unlabeled_cases[:count],
    }
    initial_model_dir = shutil.copytree(bundle / "models", bundle.parent / "initial_model")
    for strategy, selected in selections.items():
        proposal_dice = client.compute_mean_dice(selected)
        client.submit_labels(selected)
        client.train(**options)
        test_dice = client.compute_mean_dice(test_cases)
        print(f"{count} more by {strategy}: proposal Dice {proposal_dice:.3f}; retrained, test Dice {test_dice:.3f}")
        for case in selected:
            client.send_request("DELETE", "/datastore/label", params={"id": Path(case["image"]).stem, "tag": "final"})
        shutil.copytree(initial_model_dir, bundle / "models", dirs_exist_ok=True)


def measure_clicks(client, test_cases):
    scores, seconds = np.array([client.simulate_clicks(case) for case in test_cases]).T
    print(f"  test Dice after 0 to {CLICK_COUNT} clicks:", ", ".join(f"{score:.3f}" for score in scores.mean(axis=1)))
    first, later = np.median(seconds[0]), np.median(seconds[1:])
    print(f"  median latency: first {1000 * first:.0f} ms, a later click {1000 * later:.0f} ms, {first / later:.1f}x")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--reader", default="kvasir_seg", help="folder, for other data with a test/ directory")
    parser.add_argument(
        "--stages", nargs="+", default=["first", "ranking", "clicks"], help="the ranking stage needs the first stage"
    )
    parser.add_argument("--minutes", type=float, default=1, help="duration of each training on few labels")
    parser.add_argument("--click-minutes", type=float, default=2.5, help="duration of training on 20%% of the labels")
    parser.add_argument("--method", help="overrides the app's training method")
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--test-images", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    cases = sorted(find_cases(arguments.data, arguments.reader), key=lambda case: case["id"])
    test_cases = [case for case in cases if case.get("split") == "test"][: arguments.test_images]
    training_cases = [case for case in cases if case.get("split") != "test"]
    pool = random.Random(arguments.seed).sample(training_cases, arguments.studies)
    options = {"max_minutes": arguments.minutes} | ({"method": arguments.method} if arguments.method else {})

    with tempfile.TemporaryDirectory() as temporary_dir:
        bundle, studies_dir = Path(temporary_dir) / "bundle", Path(temporary_dir) / "studies"
        studies_dir.mkdir()
        for case in pool:
            shutil.copy(case["image"], studies_dir)
        create_bundle(bundle, studies_dir)
        with run_server(bundle, studies_dir, Path(temporary_dir) / "server.log") as client:
            if "first" in arguments.stages:
                client.submit_labels(pool[:INITIAL_LABEL_COUNT])
                start = time.perf_counter()
                client.train(**options)
                client.segment(pool[0])
                seconds, score = time.perf_counter() - start, client.compute_mean_dice(test_cases)
                print(
                    f"{INITIAL_LABEL_COUNT} labels: served after {seconds:.0f} s, Dice {score:.3f} "
                    f"on {len(test_cases)} test images"
                )
            if "ranking" in arguments.stages:
                compare_selection_strategies(client, bundle, pool[INITIAL_LABEL_COUNT:], test_cases, options)
            if "clicks" in arguments.stages:
                labeled_cases = pool[: len(training_cases) // 5]
                client.submit_labels(labeled_cases)
                client.train(**options | {"max_minutes": arguments.click_minutes, "from_current_model": False})
                print(f"{len(labeled_cases)} labels, trained for {arguments.click_minutes:g} minutes:")
                measure_clicks(client, test_cases)


if __name__ == "__main__":
    main()
