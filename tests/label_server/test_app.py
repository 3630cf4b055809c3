"""The annotation loop through `medseg label`, on synthetic images."""

import sys

import nibabel
import numpy as np
import psutil
from PIL import Image

from medseg_monai.data import find_cases
from medseg_monai.storage import read_json
from medseg_monai.workflows.new import create_bundle

from ..annotation import clients
from ..annotation.clients import (
    IMAGE_SUFFIX_BY_ID,
    IRA_AFFINE,
    convert_brats_values,
    parse_asap_polygons,
    rasterize_polygons,
    reorient_volume,
)
from ..helpers.bundles import make_bundle, run_inference
from ..helpers.datasets import SHAPE, make_mask, make_tumor_mask
from .client import run_server


def run_medseg_label(bundle, studies):
    return run_server([sys.executable, "-m", "medseg_monai.cli", "label", bundle, "--studies", studies], bundle.parent)


def assert_rejects_browsers(server):
    listening = [c for child in psutil.Process().children() for c in child.net_connections() if c.status == "LISTEN"]
    assert [tuple(connection.laddr) for connection in listening] == [("127.0.0.1", server.port)]
    route = "/datastore/image?image=a"
    assert server.send_request("GET", route).content.startswith(b"\x89PNG")
    for headers in ({"Origin": "https://page.example"}, {"Sec-Fetch-Site": "cross-site"}, {"Host": "page.example"}):
        assert "access-control-allow-origin" not in server.send_request("GET", route, 403, headers=headers).headers


def predict_masks(bundle, studies, output):
    run_inference(bundle, studies, output)
    return {name: np.array(Image.open(output / f"{name}.png")) > 0 for name in IMAGE_SUFFIX_BY_ID}


def test_annotation_loop_on_2d_images(tmp_path):
    bundle, studies = make_bundle(tmp_path / "bundle", model="dino"), clients.write_images(tmp_path / "studies")
    weights = bundle / "models" / "model.pt"
    with run_medseg_label(bundle, studies) as server:
        info = server.get_info()
        assert (info["models"], info["labels"], info["datastore"]["total"]) == ({}, ["polyp"], len(IMAGE_SUFFIX_BY_ID))
        assert_rejects_browsers(server)
        assert "is untrained" in server.infer("segmentation", {}, 400, image="a").text
        assert server.request_next_sample("uncertainty")["id"] in IMAGE_SUFFIX_BY_ID

        server.save_label("a", clients.write_slicer_image_label(tmp_path / "tmp1.nii.gz", "a"), ["polyp"])
        server.train("segmentation", max_epochs=40, max_minutes=10)
        model_types = {name: model["type"] for name, model in server.get_info()["models"].items()}
        assert model_types == {"segmentation": "segmentation", "clicks": "deepgrow"}
        first = predict_masks(bundle, studies, tmp_path / "first")
        assert all(mask.any() and not mask.all() for mask in first.values())
        for name, expected in first.items():
            mask, affine = server.infer_as_slicer("segmentation", name)
            assert np.array_equal(mask, expected.T[..., None])
            assert np.allclose(np.diag(affine)[:2], -25.4 / 300 if name == "c" else -1)

        # QuPath: the whole image, a region, and an uploaded image.
        assert np.array_equal(
            rasterize_polygons(parse_asap_polygons(server.infer_as_qupath("segmentation", "f")), SHAPE), first["f"]
        )
        row, column = map(int, np.argwhere(first["f"]).mean(0))
        expected_region = np.zeros(SHAPE, bool)
        expected_region[row:, column : column + 9] = first["f"][row:, column : column + 9]
        assert expected_region.any()
        region = server.infer_as_qupath("segmentation", "f", (column, row, 9, 1000))
        assert np.array_equal(rasterize_polygons(parse_asap_polygons(region), SHAPE), expected_region)
        assert "contains no pixel" in server.infer_as_qupath("segmentation", "f", (500, 0, 9, 9), 400)
        uploaded = server.infer_as_qupath("clicks", None, file=studies / "f.png", foreground=[[61, 2]])
        assert rasterize_polygons(parse_asap_polygons(uploaded), SHAPE)[2, 61]

        # CVAT: its detector, then its interactor.
        (annotation,) = server.infer("segmentation", {"output": "json"}, file=studies / "g.jpg").json()["annotations"]
        (element,) = annotation["annotation"]["elements"]
        assert element["label"] == "polyp"
        assert np.array_equal(rasterize_polygons(element["contours"], SHAPE), first["g"])
        clicks = {"output": "mask", "foreground": [[61, 2]], "background": [[column, row]]}
        mask = np.array(
            Image.open(server.save_response_file(server.infer("clicks", clicks, file=studies / "f.png"), ".png"))
        )
        assert (mask.shape, mask[2, 61], mask[row, column]) == (SHAPE, 1, 0)
        slicer_mask, _ = server.infer_as_slicer(
            "clicks", "f", label="polyp", foreground=[[61, 2, 0]], background=[[column, row, 0]]
        )
        assert np.array_equal(slicer_mask[..., 0].T, mask)

        server.save_label("b.v2", clients.write_qupath_label(tmp_path / "b.v2123.xml", "b.v2"))
        server.save_label("c", clients.write_slicer_image_label(tmp_path / "tmp2.nrrd", "c", 25.4 / 300), ["polyp"])
        server.save_label("d #1 $x", clients.write_cvat_label(tmp_path / "d.png", "d #1 $x"))
        server.save_label("a", clients.write_qupath_label(tmp_path / "a1.xml", "a"))
        Image.fromarray(make_mask("a").T).save(tmp_path / "wrong.png")
        assert "48 x 64" in server.save_label("a", tmp_path / "wrong.png", status=400)["detail"]
        saved = sorted(path.name for path in (studies / "labels" / "final").iterdir())
        assert saved == ["a.xml", "b.v2.xml", "c.nrrd", "d #1 $x.png"]

        before = weights.read_bytes()
        server.start_training("segmentation", max_minutes=5)
        server.wait_for_training(["RUNNING"])
        server.send_request("DELETE", "/train/")
        assert server.wait_for_training()["status"] == "STOPPED"
        assert (
            "'magic'"
            in server.send_request("POST", "/train/segmentation?run_sync=1", 400, json={"method": "magic"}).text
        )
        assert weights.read_bytes() == before

        server.train("segmentation", max_epochs=20, max_minutes=10)
        split = read_json(max((bundle / "runs").glob("*/split.json")))
        assert (sorted(split["train"]), sorted(split["unlabeled"])) == (
            list(IMAGE_SUFFIX_BY_ID)[:4],
            list(IMAGE_SUFFIX_BY_ID)[4:],
        )
        second = predict_masks(bundle, studies, tmp_path / "second")
        assert any((first[name] != second[name]).any() for name in IMAGE_SUFFIX_BY_ID)
        for name, expected in second.items():
            assert np.array_equal(server.infer_as_slicer("segmentation", name)[0], expected.T[..., None])
        ranked = clients.read_uncertainty_ranking(tmp_path / "second")
        samples = [
            server.send_request("POST", "/activelearning/uncertainty", json={"max_seconds": 99}).json() for _ in "ef"
        ]
        assert samples[0]["uncertainty"] >= samples[1]["uncertainty"]
        assert ranked.index(samples[0]["id"]) < ranked.index(samples[1]["id"])

        Image.fromarray(clients.make_image("h")).save(studies / "h.PNG")
        (tmp_path / "h").mkdir()  # A directory with the study's id, in the server's working directory.
        assert server.infer_as_slicer("segmentation", "h", save_label=True)[0].shape == (64, 48, 1)
        assert (studies / "labels" / "original" / "h.nrrd").is_file()

    assert sum("label" in case for case in find_cases(studies, "folder")) == 4
    assert create_bundle(tmp_path / "long_run", studies).configs["train"]["classes"] == ["background", "polyp"]


def test_brats_cases_are_stacked_and_returned_in_native_axes(tmp_path):
    bundle, studies = make_bundle(tmp_path / "bundle", "brats", "dino"), tmp_path / "studies"
    names = [f"Brats18_TCIA01_10{number}_1" for number in range(3)]
    for name in names:
        clients.write_brats_case(studies, name, with_mask=name == names[0])
    with run_medseg_label(bundle, studies) as server:
        info = server.get_info()
        assert (info["datastore"]["total"], info["datastore"]["completed"]) == (3, 1)
        label = clients.write_slicer_volume_label(
            tmp_path / "tmp.nii.gz", convert_brats_values(reorient_volume(make_tumor_mask(names[1])))
        )
        server.save_label(names[1], label, info["labels"])
        server.send_request("POST", "/train/segmentation?run_sync=true", json={"max_epochs": 25, "max_minutes": 10})
        assert server.request_next_sample("uncertainty")["id"] == names[2]

        output = run_inference(bundle, studies / names[2], tmp_path / "out")
        expected = convert_brats_values(np.asarray(nibabel.load(output / f"{names[2]}.nii.gz").dataobj))
        largest_class = np.bincount(expected[expected > 0]).argmax()
        mask, affine = server.infer_as_slicer("segmentation", names[2])
        assert np.array_equal(mask, expected)
        assert np.allclose(affine, IRA_AFFINE)

        segment = info["labels"][largest_class - 1]
        # Off the diagonal, so that the test detects swapped axes.
        point = (1, *next((y, z) for y, z in np.argwhere(expected[1] == 0).tolist() if y > z + 20))
        clicked, _ = server.infer_as_slicer("clicks", names[2], label=segment, foreground=[point], background=[])
        assert clicked[point] == 1
        assert np.array_equal(np.delete(clicked, 1, axis=0), np.delete(expected == largest_class, 1, axis=0))
        assert "need a 2D image" in server.infer_as_qupath("segmentation", names[2], status=400)
