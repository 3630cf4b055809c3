"""Time every command and every MONAI Label request: python benchmarks/commands.py DATA [DATA ...]

Each dataset is one column of the output. Needs the extra [label].
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from annotation import run_server
from monai.utils import ensure_tuple

from medseg_monai.data import find_cases
from medseg_monai.storage import read_json

MEDSEG_COMMAND = [sys.executable, "-m", "medseg_monai.cli"]
BUNDLE_COMMAND = [sys.executable, "-m", "monai.bundle", "run", "--config_file"]
TRAINING_SECONDS = 20
MAX_STUDY_COUNT = 100
NIFTI_PARAMS = {"result_extension": ".nii.gz"}
CLICK_PARAMS = {"foreground": [[100, 100, 0]], "background": []}


class Timings(dict):
    @contextmanager
    def measure_duration(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self[name] = time.perf_counter() - start

    def run_command(self, name: str, *command: object, directory: Path) -> None:
        with self.measure_duration(name):
            process = subprocess.run(list(map(str, command)), cwd=directory, capture_output=True, encoding="utf-8")
        if process.returncode:
            sys.exit(f"{name} failed:\n{process.stderr[-3000:]}")


def time_commands(data: Path, work_dir: Path, timings: Timings) -> None:
    train, evaluate, infer = (f"bundle/configs/{name}.json" for name in ("train", "evaluate", "inference"))
    commands = {
        "`medseg --help`": [*MEDSEG_COMMAND, "--help"],
        "`medseg check`": [*MEDSEG_COMMAND, "check", data],
        "`medseg new`": [*MEDSEG_COMMAND, "new", "bundle", "--data", data],
        f"`run training` for {TRAINING_SECONDS} s": [*BUNDLE_COMMAND, train, "--max_minutes", TRAINING_SECONDS / 60],
        "`run evaluation`, the test split": [*BUNDLE_COMMAND, [train, evaluate]],
        "`run inference`, all cases": [*BUNDLE_COMMAND, infer, "--dataset_dir", data, "--output_dir", "masks"],
        "`medseg score`, all cases": [*MEDSEG_COMMAND, "score", "masks", data],
        "`medseg pack`": [*MEDSEG_COMMAND, "pack", "bundle", "--output", "packed.zip"],
    }
    for name, command in commands.items():
        timings.run_command(name, *command, directory=work_dir)


def time_requests(data: Path, work_dir: Path, timings: Timings) -> None:
    studies_dir = work_dir / "studies"
    studies_dir.mkdir()
    model = read_json(work_dir / "bundle/models/model.json")
    for case in find_cases(data, model["reader"])[:MAX_STUDY_COUNT]:
        for file in ensure_tuple(case["image"]):
            shutil.copy(file, studies_dir)
    with ExitStack() as stack:
        with timings.measure_duration("`medseg label`, until it responds"):
            server = stack.enter_context(run_server(work_dir / "bundle", studies_dir, work_dir / "server.log"))

        def time_request(name: str, method: str, route: str, **arguments: object):
            with timings.measure_duration(f"request: {name}"):
                return server.send_request(method, route, **arguments)

        time_request("info", "GET", "/info/")
        first, *_, last = time_request("list the studies", "GET", "/datastore/?output=all").json()["objects"]
        time_request("download an image", "GET", "/datastore/image", params={"image": first})
        for name, image in (("the first mask", first), ("another image's mask", last)):
            query = {"image": image, "output": "image"}
            mask = time_request(
                name, "POST", "/infer/segmentation", params=query, data={"params": json.dumps(NIFTI_PARAMS)}
            )
        for name in ("a first click", "a later click"):
            time_request(
                name, "POST", "/infer/clicks", params=query, data={"params": json.dumps(NIFTI_PARAMS | CLICK_PARAMS)}
            )
        segments = {"params": json.dumps({"label_info": [{"name": name} for name in model["classes"][1:]]})}
        label = {"label": ("label.nii.gz", mask.content)}
        time_request("submit a label", "PUT", "/datastore/label", params={"image": last}, data=segments, files=label)
        time_request("next sample, by uncertainty", "POST", "/activelearning/uncertainty", json={})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="+", help="dataset directories")
    timings_by_dataset = {directory.resolve(): Timings() for directory in parser.parse_args().data}
    for data, timings in timings_by_dataset.items():
        with tempfile.TemporaryDirectory() as work_dir:
            time_commands(data, Path(work_dir), timings)
            time_requests(data, Path(work_dir), timings)
    print("| seconds |", *(f"{data.name} |" for data in timings_by_dataset))
    print("| --- " * (len(timings_by_dataset) + 1) + "|")
    for name in timings:
        print(f"| {name} |", *(f"{column[name]:.2f} |" for column in timings_by_dataset.values()))


if __name__ == "__main__":
    main()
