"""Synthetic studies, and labels as MONAI Label's clients save and load them."""

import csv
from xml.etree import ElementTree

import nibabel
import numpy as np
import SimpleITK as sitk
from matplotlib.path import Path as PolygonPath
from PIL import Image

from ..helpers.datasets import make_brain_scans, make_image, make_mask, make_polygon, make_tumor_mask

IMAGE_SUFFIX_BY_ID = {
    "a": ".png",
    "b.v2": ".JPG",
    "c": ".tiff",
    "d #1 $x": ".bmp",
    "e": ".jpeg",
    "f": ".png",
    "g": ".jpg",
}
# The file axes point inferior, right and anterior, so the network slices along the first one.
IRA_AFFINE = np.array([[0, 1.2, 0, -10], [0, 0, 1.0, 20], [-1.5, 0, 0, 5], [0, 0, 0, 1]])


def write_images(directory):
    directory.mkdir(parents=True)
    for name, suffix in IMAGE_SUFFIX_BY_ID.items():
        Image.fromarray(make_image(name)).save(
            directory / (name + suffix), **({"dpi": (300, 300)} if name == "c" else {})
        )
    return directory


def reorient_volume(voxels):
    return voxels.transpose(2, 0, 1)[::-1, ::-1, ::-1]


def write_brats_case(directory, name, with_mask=False):
    (directory / name).mkdir(parents=True)
    files = dict(zip(("flair", "t1", "t1ce", "t2"), make_brain_scans(name), strict=True))
    for role, voxels in (files | ({"seg": make_tumor_mask(name)} if with_mask else {})).items():
        nibabel.save(
            nibabel.Nifti1Image(reorient_volume(voxels), IRA_AFFINE), directory / name / f"{name}_{role}.nii.gz"
        )


def convert_brats_values(values):
    return np.where(values == 4, 3, values).astype(np.uint8)


def write_slicer_image_label(path, name, spacing=1.0):
    label = sitk.GetImageFromArray(make_mask(name).astype(np.uint8)[None])
    label.SetSpacing((spacing, spacing, 1))
    sitk.WriteImage(label, str(path))
    return path


def write_slicer_volume_label(path, label_values):
    nibabel.save(nibabel.Nifti1Image(label_values.astype(np.uint8), IRA_AFFINE), path)
    return path


def write_qupath_label(path, name):
    points = "".join(f'<Coordinate Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(make_polygon(name)))
    path.write_text(
        '<ASAP_Annotations><Annotations><Annotation Name="polyp" Type="Polygon" PartOfGroup="polyp">'
        f"<Coordinates>{points}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    )
    return path


def write_cvat_label(path, name):
    Image.fromarray((make_mask(name)[..., None] * np.array([250, 50, 83])).astype(np.uint8)).save(path)
    return path


def read_slicer_label(path):
    """Return the (x, y, z) voxels and the RAS affine, as 3D Slicer loads them."""
    image = sitk.ReadImage(str(path))
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return sitk.GetArrayFromImage(image).T, np.diag([-1, -1, 1, 1]) @ affine


def parse_asap_polygons(xml):
    annotations = ElementTree.fromstring(xml).iter("Annotation")
    return [[(float(p.get("X")), float(p.get("Y"))) for p in item.iter("Coordinate")] for item in annotations]


def rasterize_polygons(polygons, shape):
    """Return a mask of the pixels whose centers the polygons enclose."""
    centers = np.indices(shape)[::-1].reshape(2, -1).T + 0.5
    inside = [PolygonPath(polygon).contains_points(centers).reshape(shape) for polygon in polygons]
    return np.any([np.zeros(shape, bool), *inside], axis=0)


def read_uncertainty_ranking(output_dir):
    return [row["case"] for row in csv.DictReader((output_dir / "uncertainty.csv").read_text("utf-8-sig").splitlines())]
