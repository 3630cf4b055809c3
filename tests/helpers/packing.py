"""A packed bundle as its recipient has it."""

import zipfile

from medseg_monai.bundling.packing import pack_bundle


def pack_and_extract(bundle, output_dir, name="shared", **options):
    """Pack ``bundle`` to ``output_dir/<name>.zip``, extract it there, and return the extracted bundle directory."""
    zip_path = output_dir / f"{name}.zip"
    pack_bundle(bundle, zip_path, **options)
    with zipfile.ZipFile(zip_path) as archive:
        archive.extractall(output_dir)
    return output_dir / name
