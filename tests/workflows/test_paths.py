import pytest

from medseg_monai.errors import InputError
from medseg_monai.workflows.paths import validate_existing_bundle, validate_writable_bundle


def test_missing_bundle_error_suggests_a_similar_name(tmp_path):
    (tmp_path / "polyps" / "configs").mkdir(parents=True)
    with pytest.raises(InputError, match=r"polips does not exist\. Did you mean .*polyps\?"):
        validate_existing_bundle(tmp_path / "polips")


def test_directory_without_configs_is_not_a_bundle(dataset_dir):
    with pytest.raises(InputError, match="no configs directory"):
        validate_existing_bundle(dataset_dir)


def test_only_a_directory_with_a_zip_suffix_is_writable(tmp_path):
    with pytest.raises(InputError, match="is a zip"):
        validate_writable_bundle(tmp_path / "shared.ZIP")
    (tmp_path / "shared.ZIP").mkdir()
    validate_writable_bundle(tmp_path / "shared.ZIP")
