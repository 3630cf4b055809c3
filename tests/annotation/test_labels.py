import nibabel
import numpy as np
from PIL import Image

from medseg_monai.annotation.labels import prepare_label
from medseg_monai.data.formats import read_header, read_mask
from medseg_monai.data.labels import BRATS_SCHEMA, IGNORE_INDEX, LabelSchema

from ..helpers.bundles import get_error_message
from ..helpers.datasets import make_image, make_mask, make_tumor_mask, save_image
from .clients import IRA_AFFINE, convert_brats_values, reorient_volume, write_cvat_label, write_slicer_volume_label


def test_segments_are_matched_by_name_not_by_value(tmp_path):
    image_path = tmp_path / "BRATS_001.nii.gz"  # The Decathlon stores edema as 1 and the necrotic core as 2.
    nibabel.save(nibabel.Nifti1Image(np.ones((6, 40, 32, 4), np.int16), IRA_AFFINE), image_path)
    values = convert_brats_values(reorient_volume(make_tumor_mask("a")))
    names = [BRATS_SCHEMA.classes[index] for index in (1, 3, 2)]
    arguments = write_slicer_volume_label(tmp_path / "label.nii.gz", values), str(image_path), BRATS_SCHEMA, tmp_path
    mask = read_mask(prepare_label(*arguments, names), BRATS_SCHEMA, image=image_path)
    assert np.array_equal(read_header(image_path).geometry.to_native(mask), np.array([0, 1, 3, 2])[values])
    assert "'liver'" in get_error_message(prepare_label, *arguments, ["liver", *names[1:]])


def test_colored_binary_mask_is_stored_as_grayscale(tmp_path):
    save_image(tmp_path / "a.png", make_image("a"))
    label_path = write_cvat_label(tmp_path / "colored.png", "a")
    stored_path = prepare_label(label_path, str(tmp_path / "a.png"), LabelSchema.binary(), tmp_path)
    assert np.array_equal(Image.open(stored_path), 255 * make_mask("a"))


def test_binary_mask_keeps_ignored_pixels(tmp_path):
    schema = LabelSchema.from_config({"kind": "binary", "ignore": 128})
    values = (255 * make_mask("a")).astype(np.uint8)
    values[:3] = 128
    save_image(tmp_path / "a.png", make_image("a"))
    save_image(tmp_path / "mask.png", values)
    stored_path = prepare_label(tmp_path / "mask.png", str(tmp_path / "a.png"), schema, tmp_path)
    assert np.array_equal(read_mask(stored_path, schema), np.where(values == 128, IGNORE_INDEX, make_mask("a")))
