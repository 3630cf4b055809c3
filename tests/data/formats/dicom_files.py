"""DICOM objects with sequences and several frames, written with pydicom."""

from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import ExplicitVRBigEndian, ExplicitVRLittleEndian, RLELossless, generate_uid

_STORAGE = "1.2.840.10008.5.1.4.1.1."
SOP_CLASSES = {
    kind: _STORAGE + suffix
    for kind, suffix in {
        "CR": "1", "DX": "1.1", "MG": "1.2", "CT": "2", "US": "6.1", "SC": "7", "XA": "12.1", "OP": "77.1.5.1",
    }.items()
}  # fmt: skip
CINE, ENHANCED_CT, ENHANCED_MR = (_STORAGE + suffix for suffix in ("3.1", "2.1", "4.1"))


def create_item(**attributes):
    item = Dataset()
    for name, value in attributes.items():
        setattr(item, name, value)
    return item


def create_region(delta_y, delta_x, *, spatial_format=1, x_unit=3):
    return create_item(
        RegionSpatialFormat=spatial_format,
        PhysicalUnitsXDirection=x_unit,
        PhysicalUnitsYDirection=3,
        PhysicalDeltaX=delta_x,
        PhysicalDeltaY=delta_y,
    )


def write_dataset(
    path, pixels, sop_class=SOP_CLASSES["SC"], *, color=None, syntax=ExplicitVRLittleEndian, **attributes
):
    """``pixels`` is ``([frames, ]rows, columns)``, with a last axis of 3 if ``color`` names a color space."""
    shape, bits = pixels.shape[: -1 if color else None], 8 * pixels.itemsize
    defaults = {
        "SOPClassUID": sop_class,
        "SOPInstanceUID": generate_uid(),
        "Rows": shape[-2],
        "Columns": shape[-1],
        "SamplesPerPixel": 3 if color else 1,
        "PhotometricInterpretation": color or "MONOCHROME2",
        "BitsAllocated": bits,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        "PixelData": (pixels.byteswap() if syntax == ExplicitVRBigEndian else pixels).tobytes(),
    }
    defaults |= {"PlanarConfiguration": 0} if color else {}
    defaults |= {"NumberOfFrames": shape[0]} if len(shape) == 3 else {}
    dataset = create_item(**defaults | attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian if syntax == RLELossless else syntax
    if syntax == RLELossless:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)
    return path
