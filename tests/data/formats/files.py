"""Tiny synthetic files, written with the formats' own libraries."""

import imagecodecs
import nibabel
import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image

from medseg_monai.data.formats import Geometry

BINARY = {"kind": "binary"}
INSTANCES = {"kind": "instances"}
RNG = np.random.default_rng(0)
GRAY = RNG.integers(0, 256, (12, 20), np.uint8)
RGB = RNG.integers(0, 256, (12, 20, 3), np.uint8)
RGB16 = RNG.integers(0, 65536, (12, 20, 3), np.uint16)
VOLUME = RNG.integers(-500, 1500, (5, 12, 20), np.int16)

_y, _x = np.mgrid[:40, :56]
BLOB = ((_y - 15) ** 2 + (_x - 20) ** 2 < 100).astype(np.uint8)
CLASSES = np.zeros((40, 56), np.uint8)
CLASSES[4:30, 6:30], CLASSES[10:20, 10:20], CLASSES[32:38, 40:52] = 1, 2, 3
BLOB_255 = BLOB * 255
COLORS = np.array([[0, 0, 0], [255, 0, 0], [0, 255, 0], [0, 0, 255]], np.uint8)
GAPPED_VALUES = {"kind": "values", "values": [0, 1, 2, 4]}
SPARSE_VALUES = {"kind": "values", "values": [0, 2, 100, 200]}
COLORED = {"kind": "colors", "colors": COLORS.tolist()}
BRATS = {"kind": "brats"}
GEOMETRY = Geometry((40, 56))
GRAY16 = RGB16[..., 0]


def write_image(path, array, *, mode=None, palette=None, orientation=None, **options):
    image = Image.fromarray(np.ascontiguousarray(array))
    if palette is not None:
        image.putpalette(np.ravel(palette).tolist())
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][274] = orientation
    path.parent.mkdir(parents=True, exist_ok=True)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def write_nifti(path, xyz, affine=None):
    """The default affine is the one that ITK assigns to a plain array."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(xyz, np.diag([-1.0, -1, 1, 1]) if affine is None else affine), path)
    return path


def write_itk(path, zyx, *, spacing=None, origin=None, tags=None, vector=False):
    image = sitk.GetImageFromArray(zyx, isVector=vector)
    image.SetSpacing(spacing or image.GetSpacing())
    image.SetOrigin(origin or image.GetOrigin())
    for key, value in (tags or {}).items():
        image.SetMetaData(key, str(value))
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    writer.SetFileName(str(path))
    writer.Execute(image)
    return path


def write_dicom(path, pixels, *, z=0.0, series="1.2.3", tags=None):
    """One CT slice of int16, encoded here so that every tag is stored exactly as given."""
    ct, uid = "1.2.840.10008.5.1.4.1.1.2", f"{series}.{int(z * 10) + 1}"
    elements = {
        0x00080016: ("UI", ct),
        0x00080018: ("UI", uid),
        0x00080060: ("CS", "CT"),
        0x0020000E: ("UI", series),
        0x00200032: ("DS", f"0\\0\\{z}"),
        0x00200037: ("DS", "1\\0\\0\\0\\1\\0"),
        0x00280002: ("US", 1),
        0x00280004: ("CS", "MONOCHROME2"),
        0x00280010: ("US", pixels.shape[0]),
        0x00280011: ("US", pixels.shape[1]),
        0x00280030: ("DS", "0.5\\0.7"),
        0x00280100: ("US", 16),
        0x00280101: ("US", 16),
        0x00280102: ("US", 15),
        0x00280103: ("US", int(pixels.dtype.kind == "i")),
        0x7FE00010: ("OW", pixels.tobytes()),
    } | (tags or {})
    meta = _encode_elements(
        {0x00020002: ("UI", ct), 0x00020003: ("UI", uid), 0x00020010: ("UI", "1.2.840.10008.1.2.1")}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        bytes(128) + b"DICM" + _encode_elements({0x00020000: ("UL", len(meta))}) + meta + _encode_elements(elements)
    )
    return path


def _encode_elements(elements):
    content = b""
    for tag, (kind, value) in sorted(item for item in elements.items() if item[1]):
        if kind in ("US", "UL"):
            value = value.to_bytes(2 if kind == "US" else 4, "little")
        elif kind != "OW":
            value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = bytes(2) + len(value).to_bytes(4, "little") if kind == "OW" else len(value).to_bytes(2, "little")
        content += (tag >> 16).to_bytes(2, "little") + (tag & 0xFFFF).to_bytes(2, "little") + kind.encode()
        content += length + value
    return content


def write_text(path, content):
    path.write_text(content, "utf-8")
    return path


def create_tiff_writer(array, **options):
    return lambda path: tifffile.imwrite(path, array, **options)


def create_png16_writer(array):
    return lambda path: path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(array)))


def write_appended_pages(path):
    for page in VOLUME:
        tifffile.imwrite(path, page, append=True)


def write_dicom_series(directory, positions=(0, 1, 2, 3, 4)):
    for number, z in enumerate(positions):
        write_dicom(directory / f"IM{9 - number}", VOLUME[number], z=z * 2.5)
    return directory


def format_rectangle(tag, left, top, right, bottom, closed=False):
    points = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)][: 5 if closed else 4]
    return "".join(f'<{tag} X="{x}" Y="{y}"/>' for x, y in points)
