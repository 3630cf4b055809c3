"""Helpers of the packing tests."""

from medseg_monai.storage import read_json, write_json

from ...helpers.packing import pack_and_extract


def update_config(bundle, stem, **settings):
    path = bundle / "configs" / f"{stem}.json"
    write_json(path, read_json(path) | settings)


def read_model_card(bundle, output_dir):
    return (pack_and_extract(bundle, output_dir) / "docs" / "README.md").read_text("utf-8")


def read_masks(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.png")}


def get_package_name(packed_dir):
    (package_dir,) = packed_dir.glob("medseg_*")
    return package_dir.name
