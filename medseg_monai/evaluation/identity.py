"""What a training record stores about an image, so that evaluation recognizes the image and its copies."""

import base64
import math
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypedDict

import numpy as np
from PIL import Image
from scipy import ndimage

from ..data.content import hash_pixels
from ..data.discovery.dicom import read_patient_and_study
from ..data.discovery.grouping import infer_group_keys
from ..data.discovery.stems import PATIENT_WORDS, parse_keyword_stem
from ..data.formats import Scan, read_header, read_image, reslice_geometry
from ..data.formats.sources import get_paths

# Records store descriptors, so their computation must not change.
_RESIZED_SIDE, _MARGIN = 32, 4
_SIDE = _RESIZED_SIDE - 2 * _MARGIN
# To bound memory, threads decode images above this size one at a time.
_LARGE_IMAGE_VALUES, _LARGE_IMAGE_LOCK = 40_000_000, threading.Lock()


class _RequiredKeys(TypedDict):
    digest: str


class ImageIdentity(_RequiredKeys, total=False):
    """The identity of one image. A record without ``images`` gives only ``digest`` and ``id``.

    Attributes:
        digest: the SHA-256 of the file's bytes.
        id, group: those of the case.
        patient: the patient that its header or its name states. A dataset with one image a patient has no groups.
        content: the content digest, which a lossless conversion preserves.
        descriptor: the coarse texture, as base64 of int8, which lossy compression and resizing change little.
    """

    id: str
    group: str
    patient: str
    content: str
    descriptor: str


def compute_pixel_identity(case: Mapping[str, Any]) -> dict[str, str]:
    """Decode the image of ``case``, and return its ``content`` and ``descriptor``.

    Raises:
        InputError: if the image is unreadable.
    """
    header = read_header(case["image"])
    with (
        _LARGE_IMAGE_LOCK if header.channels * math.prod(header.geometry.shape) > _LARGE_IMAGE_VALUES else nullcontext()
    ):
        scan = read_image(case["image"])
        return {"content": hash_pixels(scan.pixels), "descriptor": base64.b64encode(_compute_descriptor(scan)).decode()}


def read_patient_keys(cases: Sequence[Any], *, keep_placeholders: bool = False) -> list[str | None]:
    """Return each case's DICOM PatientID, else a numbered patient in its id, such as ``patient07``, else None.

    Args:
        cases: the cases of one dataset.
        keep_placeholders: also return a PatientID such as "anonymous", or one that all cases share.
    """
    if keep_placeholders or not cases:
        patient_ids: Sequence[str | None] = [read_patient_and_study(Path(get_paths(c["image"])[0]))[0] for c in cases]
    else:
        patient_ids = next(iter(infer_group_keys(cases, require_repeats=False).values()))  # The PatientID comes first.
    name_keys = ((parse_keyword_stem(name, PATIENT_WORDS) for name in case["id"].split("/")) for case in cases)
    return [
        patient_id or next(filter(None, keys), None) for patient_id, keys in zip(patient_ids, name_keys, strict=True)
    ]


def decode_descriptors(identities: Sequence[Mapping[str, Any]]) -> np.ndarray:
    """Return the descriptors as float32 (N, 24, 24), each of norm 1, or of norm 0 for a constant image."""
    content = b"".join(base64.b64decode(identity["descriptor"]) for identity in identities)
    descriptors = np.frombuffer(content, np.int8).reshape(-1, _SIDE, _SIDE).astype(np.float32)
    descriptors -= descriptors.mean(axis=(1, 2), keepdims=True)
    return descriptors / np.maximum(np.linalg.norm(descriptors, axis=(1, 2), keepdims=True), 1)


def _compute_descriptor(scan: Scan) -> bytes:
    pixels, geometry = scan.pixels, scan.geometry
    if geometry.is_volume:  # The mean of the central fifth, on an axis that does not depend on the spacing.
        if geometry.slice_plane:
            pixels = reslice_geometry(geometry, "axial").from_native(geometry.to_native(pixels))
        margin = 2 * pixels.shape[1] // 5
        pixels = pixels[:, margin : pixels.shape[1] - margin]
    # Plane by plane, since NumPy's mean over interleaved channels is several times slower.
    planes = [plane for channel in pixels for plane in (channel if channel.ndim == 3 else [channel])]
    total = np.zeros(planes[0].shape, np.float32)
    for plane in planes:
        total += plane
    grayscale = Image.fromarray(total / len(planes))
    resized = np.asarray(grayscale.resize((_RESIZED_SIDE, _RESIZED_SIDE), Image.Resampling.BILINEAR))
    # Images from one device share illumination, borders and a few strong edges: high-pass, crop and clip remove them.
    high_pass = (resized - ndimage.gaussian_filter(resized, 1.0))[_MARGIN:-_MARGIN, _MARGIN:-_MARGIN]
    magnitude = np.abs(high_pass)
    limit = max(np.percentile(magnitude, 80), magnitude.max() / 10, 1e-3 * np.abs(resized).max()) or 1
    return np.rint(127 * np.clip(high_pass / limit, -1, 1)).astype(np.int8).tobytes()
