"""Masks for MONAI Label, whose clients index the file's own pixels as (x, y, z)."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from monai.transforms import Transform

from ..data.formats import Geometry, split_suffix
from ..data.formats.geometry import LPS_TO_RAS, MM_PER_UNIT
from ..errors import InputError

LABEL_MAP_SUFFIXES = (".nrrd", ".nii", ".nii.gz")


def get_viewer_affine(geometry: Geometry, image: str | Path) -> np.ndarray:
    """Return the 4 x 4 RAS affine at which ITK, and so 3D Slicer, shows ``image``. ITK reads DPI as spacing."""
    affine = LPS_TO_RAS if geometry.affine is None else geometry.affine
    affine = np.diag([MM_PER_UNIT[geometry.unit]] * 3 + [1.0]) @ affine
    if geometry.affine is not None and not (geometry.nifti_header and geometry.alternative_affines):
        return affine
    import SimpleITK as sitk

    from ..data.formats.decoders.itk import get_lps_affine

    file = sitk.ImageFileReader()
    file.SetFileName(str(image))
    try:
        file.ReadImageInformation()
    except RuntimeError:  # Then no viewer that is built on ITK can open the image.
        return affine
    return LPS_TO_RAS @ get_lps_affine(file)


def get_response_suffix(request: Mapping[Any, Any], geometry: Geometry) -> str:
    """Return the file suffix that a client requested, or the default for ``geometry``."""
    is_plain_2d = not geometry.is_volume and geometry.affine is None
    suffix = request.get("result_extension") or (".png" if is_plain_2d else ".nii.gz")
    allowed = LABEL_MAP_SUFFIXES if geometry.is_volume else (*LABEL_MAP_SUFFIXES, ".png")
    if split_suffix(f"mask{suffix}") not in [("mask", name) for name in allowed]:
        raise InputError(f"result_extension is {suffix!r}; for this image, expected one of {', '.join(allowed)}.")
    return suffix.lower()


class ForMonaiLabeld(Transform):
    """Converts ``pred`` to the layout that the writer of MONAI Label's stock app expects.

    It must be the last transform, and acts only on that app's requests, which have the key ``image_path``.
    """

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if "image_path" not in data:
            return dict(data)
        if any(np.any(data.get(key)) for key in ("location", "size", "roi")) or "tile_size" in data:
            raise InputError("The stock app predicts whole images only. For a region or polygons, use medseg label.")
        geometry = data["geometry"]
        suffix = get_response_suffix(data, geometry)
        mask = geometry.to_native(data["pred"])
        return {
            **data,
            # The writer drops the affine of a 2D array.
            "pred": mask if suffix == ".png" else np.atleast_3d(mask),
            "image_meta_dict": {"original_affine": get_viewer_affine(geometry, data["image_path"])},
            "result_extension": suffix,
            "result_dtype": "uint8",
        }
