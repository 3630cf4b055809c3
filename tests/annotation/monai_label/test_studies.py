import numpy as np

from medseg_monai.annotation.model import AnnotationModel
from medseg_monai.annotation.monai_label.studies import prepare_studies
from medseg_monai.data.formats import read_header, read_image, read_mask

from ...helpers.bundles import get_error_message
from ...helpers.datasets import make_image, make_tumor_mask, save_image
from ..clients import convert_brats_values, reorient_volume, write_brats_case


def test_brats_cases_are_stacked_once_with_their_masks(tmp_path, brats_info):
    name = "Brats18_A_1_1"
    write_brats_case(tmp_path, name, with_mask=True)
    studies = prepare_studies(tmp_path, brats_info)
    image_path, label_path = studies / f"{name}.nii.gz", studies / "labels" / "final" / f"{name}.seg.nrrd"
    channel_paths = [tmp_path / name / f"{name}_{role}.nii.gz" for role in ("flair", "t1", "t1ce", "t2")]
    assert np.array_equal(read_image(image_path).pixels, read_image(channel_paths).pixels)
    mask = read_header(image_path).geometry.to_native(read_mask(label_path, brats_info.label_schema, image=image_path))
    assert np.array_equal(mask, convert_brats_values(reorient_volume(make_tumor_mask(name))))
    label_path.unlink()
    assert prepare_studies(tmp_path, brats_info) == studies
    assert not label_path.exists()


def test_nested_images_and_duplicate_stems_are_rejected(tmp_path, trained):
    info = AnnotationModel(trained).info
    save_image(tmp_path / "images" / "a.png", make_image("a"))
    assert str(tmp_path / "images") in get_error_message(prepare_studies, tmp_path, info)
    save_image(tmp_path / "images" / "a.jpg", make_image("a"))
    assert "same study id 'a'" in get_error_message(prepare_studies, tmp_path / "images", info)
