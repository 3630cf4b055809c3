import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image, PngImagePlugin

from medseg_monai.data import compute_content_digest


def get_digest(path):
    return compute_content_digest({"id": "a", "image": str(path)})


def test_content_digest_is_equal_after_lossless_image_conversion(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (12, 20), np.uint8)
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("Software", "another viewer")
    Image.fromarray(pixels).save(tmp_path / "gray.png")
    Image.fromarray(pixels).save(tmp_path / "metadata.png", compress_level=0, pnginfo=metadata)
    for mode in ("RGB", "RGBA", "P"):
        Image.fromarray(pixels).convert(mode).save(tmp_path / f"{mode}.png")
    for dtype in ("uint8", "uint16", "int32", "float32", "float64"):
        tifffile.imwrite(tmp_path / f"{dtype}.tif", pixels.astype(dtype))
    assert len(set(map(get_digest, tmp_path.iterdir()))) == 1


@pytest.mark.parametrize("scale", [1, 0.25])
def test_content_digest_is_equal_after_lossless_volume_conversion(tmp_path, scale):
    voxels = (np.random.default_rng(0).integers(-900, 900, (10, 8, 4)) * scale).astype(np.float32)
    volume = nibabel.Nifti1Image(voxels, np.diag([1.0, 1, 3, 1]))
    nibabel.save(volume, tmp_path / "a.nii")
    nibabel.save(volume.as_reoriented([[2, -1], [0, 1], [1, -1]]), tmp_path / "reoriented.nii.gz")
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.float64), volume.affine), tmp_path / "float64.nii")
    sitk.WriteImage(sitk.ReadImage(tmp_path / "a.nii"), tmp_path / "a.nrrd")
    assert len(set(map(get_digest, tmp_path.iterdir()))) == 1


def test_content_digest_depends_on_values_and_shape(tmp_path):
    pixels = np.arange(240, dtype=np.float32).reshape(12, 20)
    variants = [pixels, pixels.reshape(20, 12), pixels[::-1], pixels + 256, pixels + 0.5, pixels + (pixels == 7)]
    for index, variant in enumerate(variants):
        tifffile.imwrite(tmp_path / f"{index}.tif", variant)
    assert len(set(map(get_digest, tmp_path.iterdir()))) == len(variants)
