import nibabel
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from medseg_monai.data.formats import read_header, read_mask, write_mask
from medseg_monai.data.labels import BRATS_SCHEMA
from medseg_monai.errors import InputError

from ..formats.files import write_nifti


def write_case(directory, image_stem, values):
    """Return the image's path, which only needs a name, and the mask's."""
    voxels = np.broadcast_to(np.array(values, np.uint8)[:, None, None], (len(values), 3, 2))
    return directory / f"{image_stem}.nii.gz", write_nifti(directory / f"{image_stem}-mask.nii.gz", voxels)


def read_classes(case, schema):
    return read_mask(case[1], schema, image=case[0], geometry=read_header(case[1]).geometry)[0, 0].tolist()


@pytest.mark.parametrize("stem", ["BraTS-GLI-00005-100-t2f", "BraTS-MET-00005-000-t2f", "patient-t2f"])
def test_value_4_is_the_resection_cavity_since_2024(tmp_path, stem):
    case = write_case(tmp_path, stem, [0, 1, 2, 3, 4])
    schema = BRATS_SCHEMA.select_edition([write_case(tmp_path, "other-t2f", [0, 2, 3]), case])
    assert schema.to_config() == {"kind": "brats", "resection_cavity": True}
    assert schema.classes == (*BRATS_SCHEMA.classes, "resection cavity")
    assert schema.regions == BRATS_SCHEMA.regions | {"resection cavity": [4]}
    assert read_classes(case, schema) == [0, 1, 2, 3, 4]
    output = tmp_path / "output.nii.gz"
    write_mask(output, read_mask(case[1], schema), read_header(case[1]).geometry, schema, image=case[0])
    assert_array_equal(nibabel.load(output).dataobj, nibabel.load(case[1]).dataobj)


@pytest.mark.parametrize(
    ("stem", "values"),
    [("BraTS2021_00001_flair", [0, 1, 2, 4]), ("BraTS-GLI-00005-000-t2f", [0, 1, 2, 3]), ("BRATS_001", [0, 2, 1, 3])],
)
def test_earlier_editions_have_no_cavity(tmp_path, stem, values):
    case = write_case(tmp_path, stem, values)
    assert BRATS_SCHEMA.select_edition([case]) == BRATS_SCHEMA
    post_treatment_schema = BRATS_SCHEMA.select_edition([write_case(tmp_path, "BraTS-GLI-00005-100-t2f", [0, 2])])
    assert post_treatment_schema.class_count == 5
    assert read_classes(case, post_treatment_schema) == [0, 1, 2, 3]


@pytest.mark.parametrize("stem", ["BraTS-GLI-00005-100-t2f", "BraTS-GLI-00005-100_flair", "patient-t2f"])
def test_schema_without_cavity_rejects_value_4(tmp_path, stem):
    with pytest.raises(InputError, match=r"resection cavity.*medseg new"):
        read_classes(write_case(tmp_path, stem, [0, 2, 4]), BRATS_SCHEMA)


def test_value_4_is_oedema_in_pediatric_cases(tmp_path):
    case = write_case(tmp_path, "BraTS-PED-00005-000-t2f", [0, 1, 2, 3, 4])
    schema = BRATS_SCHEMA.select_edition([case])
    assert (schema.regions["enhancing tumour"], schema.regions["oedema"]) == ([1], [4])
    with pytest.raises(InputError, match="oedema in BraTS-PED"):
        read_classes(case, BRATS_SCHEMA)


def test_predicted_cavity_is_added_to_the_schema(tmp_path):
    prediction = write_case(tmp_path, "BraTS-GLI-00005-000", [0, 3, 4])[1]
    assert BRATS_SCHEMA.with_predicted_classes([prediction]).classes == (*BRATS_SCHEMA.classes, "resection cavity")
