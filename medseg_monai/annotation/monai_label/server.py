"""Running MONAI Label's server with this package's app, for local clients only."""

import importlib.util
import json
import logging
import os
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import timm
from huggingface_hub import constants, try_to_load_from_cache

from ...errors import InputError, find_input_error
from ...model import read_bundle_config
from ...networks.protocols import SupportsPretrained, get_encoder_name
from ..model import AnnotationModel
from .studies import prepare_studies

logger = logging.getLogger(__name__)

HOST = "127.0.0.1"
ALLOWED_HOST_NAMES = (HOST, "localhost")
BROWSER_HEADERS = ("origin", "referer", "sec-fetch-site")


def run_server(bundle: Path, studies: Path, port: int) -> None:
    """Run the server until it is interrupted.

    Args:
        bundle: a bundle directory, which may be untrained. Training writes into it.
        studies: the directory of images. Submitted labels are saved in its ``labels/final``.
        port: the port on 127.0.0.1.

    Raises:
        InputError: ``bundle`` or ``studies`` is invalid, MONAI Label is not installed, or ``port`` is unavailable.
    """
    model = AnnotationModel(bundle.resolve())
    if importlib.util.find_spec("monailabel") is None:
        raise InputError("MONAI Label is not installed. In the project directory, run: pip install '.[label]'")
    if model.is_trained:
        model.load_weights()
    try:
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port}: {error}. Pass another --port.") from error
    # asyncio does not set this on a socket that it is given, and each small response would wait 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with listener, tempfile.TemporaryDirectory(prefix="medseg-label-") as app_dir:
        studies = prepare_studies(studies.resolve(), model.info)
        _download_encoder_weights(model)
        _configure_monai_label(Path(app_dir), model.bundle, studies, port)
        del model  # The app loads its own copy.
        import uvicorn
        from monailabel.utils.async_tasks.task import AsyncTask

        server = uvicorn.Server(uvicorn.Config(_create_asgi_app(), log_level="warning"))
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        logger.info("MONAI Label serves %s at http://%s:%d. Ctrl-C stops it.", studies, HOST, port)
        try:
            server.run([listener])
        finally:
            AsyncTask.stop("train")


def get_rejection_reason(headers: Mapping[str, str]) -> str | None:
    """Return why a request is forbidden, or None. Any web page that the user visits can send requests to 127.0.0.1.

    Args:
        headers: the request's headers, with lowercase names.
    """
    host = headers.get("host", "")
    if host.lower().partition(":")[0] not in ALLOWED_HOST_NAMES:
        # DNS rebinding: a page whose own domain resolves to 127.0.0.1 passes the browser's same-origin policy.
        return f"The Host header is {host!r}; expected {' or '.join(ALLOWED_HOST_NAMES)}."
    if any(name in headers for name in BROWSER_HEADERS):
        return "The server is running, but rejects web browsers. Enter this address in 3D Slicer, QuPath or CVAT."
    return None


def _download_encoder_weights(model: AnnotationModel) -> None:
    """Cache the pretrained weights that the first training needs, because the server itself runs offline."""
    if model.is_trained or read_bundle_config(model.bundle, "train")["pretrained"] is not True:
        return
    network = model.info.build_network()
    if not isinstance(network, SupportsPretrained) or not (encoder_name := get_encoder_name(network)):
        return
    config = timm.get_pretrained_cfg(encoder_name)
    if config and config.hf_hub_id and not try_to_load_from_cache(config.hf_hub_id, "model.safetensors"):
        logger.info("Downloading the encoder's pretrained weights, once, from huggingface.co/%s", config.hf_hub_id)
        try:
            network.load_pretrained()
        except InputError as error:
            logger.warning("%s\nSet pretrained in configs/train.json to that value before you train.", error)


def _configure_monai_label(app_dir: Path, bundle: Path, studies_dir: Path, port: int) -> None:
    """MONAI Label reads its settings from the environment, both here and in its training subprocess."""
    (app_dir / "main.py").write_text(f"from {__package__}.app import MedsegApp\n", encoding="utf-8")
    settings = {
        "APP_DIR": app_dir,
        "STUDIES": studies_dir,
        "APP_CONF": json.dumps({"bundle": str(bundle)}),
        "SERVER_PORT": port,
        "SESSION_PATH": app_dir / "sessions",
        "AUTO_UPDATE_SCORING": False,
        "TRACKING_ENABLED": False,
    }
    os.environ.update({f"MONAI_LABEL_{name}": str(value) for name, value in settings.items()})
    os.environ.setdefault("PYTHONPATH", str(app_dir))  # MONAI Label cannot start a training run if it is unset.
    os.environ["HF_HUB_OFFLINE"] = "1"
    constants.HF_HUB_OFFLINE = True
    (app_dir / "logs").mkdir()
    logging.getLogger().addHandler(logging.FileHandler(app_dir / "logs" / "app.log", encoding="utf-8"))
    logging.getLogger("task_train").setLevel(logging.INFO)


def _create_asgi_app() -> Any:
    """Return MONAI Label's FastAPI app, with HTTP 403 for browsers and HTTP 400 for an ``InputError``."""
    from fastapi.responses import JSONResponse
    from monailabel.app import app
    from monailabel.interfaces.exception import MONAILabelException

    app.user_middleware.clear()  # Its only entry is a CORS middleware that allows every origin.

    @app.middleware("http")
    async def handle_request(request: Any, call_next: Any) -> Any:
        if reason := get_rejection_reason(request.headers):
            return JSONResponse({"detail": reason}, 403)
        try:
            return await call_next(request)
        except MONAILabelException as error:
            return JSONResponse({"detail": error.msg}, 400)
        except Exception as error:
            if not (cause := find_input_error(error)):
                raise
            logger.warning("%s", cause)
            return JSONResponse({"detail": str(cause)}, 400)

    return app
