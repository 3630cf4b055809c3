"""Unmodified bundles in MONAI Label's own `monaibundle` app."""

import shutil
import sys
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from medseg_monai.annotation.monai_label.studies import prepare_studies
from medseg_monai.bundling.config import trained_model

from ..annotation import clients
from ..annotation.clients import IRA_AFFINE, convert_brats_values, reorient_volume
from ..helpers.bundles import make_bundle, run_inference, train_bundle
from ..helpers.datasets import FAKES, make_tumor_mask
from .client import run_server

OFFLINE_OPTIONS = ["--host", "127.0.0.1", "--conf", "zoo_source", "local", "--conf", "sam2", "false"]


def run_stock_app(bundle, studies):
    app = bundle.parents[1]
    shutil.copy(Path(sys.prefix) / "monailabel" / "sample-apps" / "monaibundle" / "main.py", app)
    command = [sys.executable, "-m", "monailabel.main", "start_server", "--app", app, "--studies", studies]
    return run_server([*command, "--conf", "models", bundle.name, *OFFLINE_OPTIONS], app)


def test_stock_app_serves_and_trains_on_2d_images(tmp_path, kvasir):
    bundle, studies = make_bundle(tmp_path / "app/model/ours"), clients.write_images(tmp_path / "studies")
    train_bundle(bundle, kvasir, epochs=30)
    with run_stock_app(bundle, studies) as server:
        assert server.get_info()["models"]["ours"]["labels"] == {"polyp": 1}

        def assert_matches_inference(output):
            expected = np.array(Image.open(run_inference(bundle, studies / "f.png", output) / "f.png")) > 0
            assert expected.any()
            assert np.array_equal(server.infer_as_slicer("ours", "f")[0], expected.T[..., None])
            assert np.array_equal(
                Image.open(server.save_response_file(server.infer("ours", {}, image="f"), ".png")), expected
            )
            return expected

        first = assert_matches_inference(tmp_path / "first")
        server.infer_as_qupath("ours", "f", (10, 10, 20, 20), status=500)
        server.save_label("a", clients.write_slicer_image_label(tmp_path / "tmp.nii.gz", "a"), ["polyp"])
        server.save_label("g", clients.write_qupath_label(tmp_path / "g1.xml", "g"))
        server.train("ours", max_epochs=10)
        assert server.request_next_sample("random")["id"] == "f"
        assert (assert_matches_inference(tmp_path / "second") != first).any()


def test_stock_app_serves_and_trains_on_reoriented_volume(tmp_path):
    bundle, names = make_bundle(tmp_path / "app/model/ours", "brats", "dino"), ["Brats18_A_1_1", "Brats18_A_2_1"]
    FAKES["brats"](tmp_path / "brats")
    train_bundle(bundle, tmp_path / "brats", epochs=8)
    for name in names:
        clients.write_brats_case(tmp_path / "cases", name)
    studies = prepare_studies(tmp_path / "cases", trained_model(ckpt_dir=bundle))
    with run_stock_app(bundle, studies) as server:

        def assert_matches_inference(output):
            run_inference(bundle, tmp_path / "cases" / names[1], output)
            expected = convert_brats_values(np.asarray(nibabel.load(output / f"{names[1]}.nii.gz").dataobj))
            mask, affine = server.infer_as_slicer("ours", names[1])
            assert expected.any()
            assert np.array_equal(mask, expected)
            assert np.allclose(affine, IRA_AFFINE)
            return expected

        first = assert_matches_inference(tmp_path / "first")
        label = clients.write_slicer_volume_label(
            tmp_path / "tmp.nii.gz", convert_brats_values(reorient_volume(make_tumor_mask(names[0])))
        )
        server.save_label(names[0], label, server.get_info()["labels"])
        server.send_request(
            "POST", "/train/ours?run_sync=true", json=server.get_default_options("trainers", "ours") | {"max_epochs": 5}
        )
        assert (assert_matches_inference(tmp_path / "second") != first).any()
