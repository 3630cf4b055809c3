"""A real MONAI Label server on loopback, and the requests that its clients' plugins make."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

import requests
from requests_toolbelt import MultipartDecoder

from ..annotation.clients import read_slicer_label


class ServerClient:
    def __init__(self, port, working_dir):
        self.port, self.working_dir = port, working_dir
        self.session = requests.Session()
        self.session.trust_env = False
        self.session.headers["Connection"] = "close"

    def send_request(self, method, route, status=200, **arguments):
        response = self.session.request(method, f"http://127.0.0.1:{self.port}{route}", timeout=300, **arguments)
        assert response.status_code == status, response.text
        return response

    def get_info(self):
        return self.send_request("GET", "/info/").json()

    def get_default_options(self, section, name):
        """3D Slicer sends every option that /info lists, with the first entry of each list."""
        config = self.get_info()[section][name].get("config", {})
        return {key: value[0] if isinstance(value, list) else value for key, value in config.items()}

    def infer(self, model, params, status=200, image="", file=None):
        files = file and {"file": (str(file), file.read_bytes())}
        form = {"params": json.dumps({**params, "client_id": "test"})}
        return self.send_request("POST", f"/infer/{model}", status, params={"image": image}, data=form, files=files)

    def save_response_file(self, response, suffix):
        path = self.working_dir / f"response{suffix}"
        path.write_bytes(MultipartDecoder.from_response(response).parts[1].content)
        return path

    def infer_as_slicer(self, model, image, **params):
        params |= self.get_default_options("models", model) | {"result_extension": ".nrrd", "result_dtype": "uint8"}
        return read_slicer_label(self.save_response_file(self.infer(model, params, image=image), ".nrrd"))

    def infer_as_qupath(self, model, image, box=(0, 0, 0, 0), status=200, file=None, foreground=()):
        params = {"foreground": foreground, "background": [], "max_workers": 1}
        body = {"level": 0, "location": box[:2], "size": box[2:], "tile_size": [1024, 1024], "min_poly_area": 0}
        body["params"] = params
        if file:
            upload = {"data": {"wsi": json.dumps(body)}, "files": {"file": (file.name, file.read_bytes())}}
            return self.send_request("POST", f"/infer/wsi_v2/{model}?output=asap", status, **upload).text
        return self.send_request(
            "POST", f"/infer/wsi/{model}?output=asap", status, params={"image": image}, json=body
        ).text

    def save_label(self, image, file, segments=(), status=200):
        details = {"label_info": [{"name": name, "idx": n + 1} for n, name in enumerate(segments)]} if segments else {}
        upload = {"data": {"params": json.dumps(details)}, "files": {"label": (file.name, file.read_bytes())}}
        return self.send_request("PUT", "/datastore/label", status, params={"image": image}, **upload).json()

    def start_training(self, model, **overrides):
        self.send_request("POST", f"/train/{model}", json=self.get_default_options("trainers", model) | overrides)

    def wait_for_training(self, statuses=("DONE", "ERROR", "STOPPED")):
        while (task := self.send_request("GET", "/train/").json())["status"] not in statuses:
            time.sleep(0.2)
        return task

    def train(self, model, **overrides):
        self.start_training(model, **overrides)
        task = self.wait_for_training()
        assert task["status"] == "DONE", "\n".join(task["details"])

    def request_next_sample(self, strategy):
        return self.send_request(
            "POST", f"/activelearning/{strategy}", json=self.get_default_options("strategies", strategy)
        ).json()


@contextmanager
def run_server(command, working_dir):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = ServerClient(probe.getsockname()[1], working_dir)
    log = working_dir / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [*command, "--port", str(server.port)], stdout=output, stderr=output, cwd=working_dir
        )
    try:
        while True:
            assert process.poll() is None, "The server did not start."
            try:
                server.get_info()
                break
            except requests.ConnectionError:
                time.sleep(0.2)
        yield server
    finally:
        process.terminate()
        process.wait(60)
        print(log.read_text(errors="replace")[-6000:])
