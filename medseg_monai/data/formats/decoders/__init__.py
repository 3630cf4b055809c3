"""One decoder for each format, selected by suffix and imported on first use."""

from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..raster import Raster
from ..sources import (
    IMAGE_SUFFIXES,
    ITK_SUFFIXES,
    NIFTI_SUFFIXES,
    PILLOW_SUFFIXES,
    TIFF_SUFFIXES,
    UnreadableFileError,
    is_dicom,
    split_suffix,
)

_DECODER_MODULES = {
    **dict.fromkeys(PILLOW_SUFFIXES, ".pillow"),
    **dict.fromkeys(TIFF_SUFFIXES, ".tiff"),
    **dict.fromkeys(NIFTI_SUFFIXES, ".nifti"),
    **dict.fromkeys(ITK_SUFFIXES, ".itk"),
}


def get_decoder(path: Path) -> ModuleType:
    """Return the module whose ``read_header(path)`` and ``decode_file(path)`` read this file or DICOM directory."""
    name = ".dicom" if path.is_dir() or is_dicom(path) else _DECODER_MODULES.get(split_suffix(path)[1])
    if name is None:
        path.stat()  # Report a missing file first: it is the more likely cause.
        raise UnreadableFileError(
            f"its suffix is {path.suffix!r}; expected one of {' '.join(IMAGE_SUFFIXES)}. Rename or convert it."
        )
    return import_module(name, __package__)


def decode_file(path: Path, min_size: tuple[int, int] | None = None, channels: int | None = None) -> Raster:
    """Decode a file or a DICOM directory. Call it inside ``wrap_read_errors``.

    Args:
        path: the file or directory.
        min_size: lets a JPEG be decoded at a reduced size of at least ``(H, W)``.
        channels: the expected channel count, which decides what the planes of a TIFF without axis metadata are.

    Returns:
        The raster, with integer or float values in native byte order.
    """
    decoder = get_decoder(path)
    options = {"pillow": (min_size,), "tiff": (channels,)}.get(decoder.__name__.rpartition(".")[2], ())
    raster = decoder.decode_file(path, *options)
    dtype = raster.values.dtype
    if dtype.kind not in "uif":
        raise UnreadableFileError(f"its dtype is {dtype}; expected integers or real floats. Save the magnitude.")
    return raster if dtype.isnative else replace(raster, values=raster.values.astype(dtype.newbyteorder("=")))


def decode_mask(path: Path) -> Raster:
    """Decode a mask file, whose undeclared planes are slices or alpha, and never channels. See ``decode_file``."""
    return decode_file(path, channels=1)
