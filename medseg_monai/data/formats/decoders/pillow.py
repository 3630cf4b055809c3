"""PNG, JPEG, BMP, GIF and WebP, through Pillow."""

import os
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from ..geometry import create_image_geometry
from ..raster import PIXEL_LIMIT_MESSAGE, Header, Raster
from ..sources import UnreadableFileError

PREDICTION_KEY = "medseg-monai"  # the PNG text key with which write_mask marks a file of class indices


def read_header(path: Path) -> Header:
    """Return the header of a file."""
    with _open_image(path) as image:
        return _create_header(image)


def decode_file(path: Path, min_size: tuple[int, int] | None = None) -> Raster:
    """Decode a file, with its EXIF rotation applied. A JPEG may be reduced to at least ``min_size``, ``(H, W)``."""
    with _open_image(path) as image:
        header, is_lossy = _create_header(image), _is_lossy(image, path)
        geometry = header.geometry
        if min_size:
            height, width = (max(1, side) for side in min_size)
            image.draft(None, (width, height) if geometry.axes == (1, 0) else (height, width))
        values = geometry.from_native(np.atleast_3d(_read_pixels(image, path)).T)
        palette, alpha = None, None
        if image.mode == "P":
            palette, alpha = _read_palette(image, values[0])
        elif len(values) in (2, 4):
            values, alpha = values[:-1], values[-1]
        return Raster(
            header,
            values,
            alpha,
            palette,
            is_lossy=is_lossy,
            is_prediction=PREDICTION_KEY in image.info,
        )


def _open_image(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=("PNG", "JPEG", "BMP", "GIF", "WEBP"))
    except Image.DecompressionBombError:
        raise UnreadableFileError(f"it is too large: {PIXEL_LIMIT_MESSAGE}") from None
    except Image.UnidentifiedImageError:
        raise UnreadableFileError(
            "its content is not PNG, JPEG, BMP, GIF or WebP. Correct its suffix, or copy it again."
        ) from None


def _create_header(image: Image.Image) -> Header:
    # The further frames of a JPEG are previews or depth maps, and a PNG's first frame is its still image.
    if image.format in ("GIF", "WEBP") and getattr(image, "is_animated", False):
        raise UnreadableFileError("it is an animation; expected one frame. Save each frame in its own file.")
    # The PNG class's own getexif decodes all the pixels.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    is_color = image.mode in ("P", "RGB", "RGBA", "CMYK") and _get_png_raw_mode(image) != "LA;16B"
    return Header(create_image_geometry(*image.size, orientation), 3 if is_color else 1, is_color)


def _is_lossy(image: Image.Image, path: Path) -> bool:
    if image.format != "WEBP":
        return image.format in ("JPEG", "MPO")
    with path.open("rb") as file:  # Pillow does not report which bitstream the RIFF container holds.
        file.seek(12)
        while (chunk := file.read(8)) and not chunk.startswith(b"VP8L"):
            size = int.from_bytes(chunk[4:], "little")
            file.seek(16 if chunk.startswith(b"ANMF") else size + size % 2, os.SEEK_CUR)  # ANMF wraps a frame's chunks.
    return not chunk


def _get_png_raw_mode(image: Image.Image) -> str:
    return image.tile[0][3] if image.format == "PNG" else ""  # type: ignore[attr-defined]


def _read_pixels(image: Image.Image, path: Path) -> np.ndarray:
    if _get_png_raw_mode(image) in ("RGB;16B", "RGBA;16B", "LA;16B"):  # Pillow would keep 8 of the 16 bits.
        import imagecodecs

        return imagecodecs.png_decode(path.read_bytes())
    if image.mode in ("1", "CMYK"):
        return np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
    return np.asarray(image, dtype=np.uint16 if image.mode.startswith("I") else None)


def _read_palette(image: Image.Image, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    image.apply_transparency()
    entries = np.array(image.getpalette("RGBA") or [], np.uint8).reshape(-1, 4)
    if indices.max() >= len(entries):
        raise UnreadableFileError("it has indices beyond the end of its palette. Save it as grayscale or RGB.")
    return entries[:, :3], entries[:, 3][indices] if entries[:, 3].min() < 255 else None
