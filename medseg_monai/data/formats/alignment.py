"""Alignment of one file's array to another file's grid, by transposing, flipping and padding. Never resamples."""

from dataclasses import replace

import numpy as np

from .geometry import MM_PER_UNIT, AffineRows, Geometry, to_affine_rows
from .raster import format_size
from .sources import UnreadableFileError

_TOLERANCE = 0.1  # voxels, anywhere in the volume


def align_to_geometry(
    array: np.ndarray, source: Geometry, target: Geometry, target_name: str, *, pad: bool = False
) -> np.ndarray:
    """Rearrange an array from its own grid to another grid with the same voxels.

    Args:
        array: of shape ``(..., *source.shape)``.
        source: the array's grid.
        target: the grid to align to.
        target_name: the target's name in error messages.
        pad: whether the array may cover only part of the target. The rest is zero.

    Returns:
        An array of shape ``(..., *target.shape)``, which may be a view.

    Raises:
        UnreadableFileError: if the voxels of the two grids do not coincide.
    """
    if source == target:
        return array
    native = source.to_native(array)
    if source.affine_rows and (target.affine_rows or pad):
        for affine_rows in _rank_target_affines(source, target):
            aligned = _align_by_affine(native, source, replace(target, affine_rows=affine_rows), pad)
            if aligned is not None:
                return target.from_native(aligned)
        if source.is_volume and target.affine_rows and sorted(source.shape) == sorted(target.shape):
            raise UnreadableFileError(
                f"it is on another grid than {target_name}: their spacing, origin or direction differ. "
                "Resample it onto that image, or copy the image's header to it if their voxels do correspond."
            )
    if source.is_exif_rotated and source.shape == target.shape:
        return array
    if source.native_shape == target.native_shape and not source.is_exif_rotated:
        return target.from_native(native)
    if source.shape == target.shape and not source.is_volume:
        return array
    if source.is_volume != target.is_volume and source.shape[-2:] == target.shape[-2:]:
        actual, expected = ("a stack", "a 2D image") if source.is_volume else ("a 2D image", "a stack")
        raise UnreadableFileError(
            f"it is {actual} of {format_size(source)}, but {target_name} is {expected} of {format_size(target)}. "
            "A TIFF without axis metadata does not state whether its planes are channels or slices: save it with "
            'tifffile.imwrite(path, array, imagej=True, metadata={"axes": "CYX"}) for channels, or "ZYX" for slices.'
        )
    raise UnreadableFileError(
        f"its size is {format_size(source)}, but that of {target_name} is {format_size(target)}. "
        "Check that the files correspond, and save both at the same size."
    )


def _rank_target_affines(source: Geometry, target: Geometry) -> list[AffineRows | None]:
    """An editor copies the affine that it read. That one comes first, since another may mirror the same voxels."""
    if target.affine is None:
        return [None]
    steps = _get_affine_in_mm(source)[:3, :3] / MM_PER_UNIT[target.unit]
    affines = [target.affine, *map(np.array, target.alternative_affines)]
    if target.spacing is None and source.native_shape == target.native_shape:  # Editors differ in a cine's scale.
        affines.append(affines[0] * [*np.linalg.norm(steps, axis=0) / np.linalg.norm(affines[0][:3, :3], axis=0), 1])
    affines.sort(key=lambda affine: not np.allclose(affine[:3, :3], steps, atol=1e-4))
    return [to_affine_rows(affine) for affine in affines]


def _get_affine_in_mm(geometry: Geometry) -> np.ndarray:
    return np.diag([MM_PER_UNIT[geometry.unit]] * 3 + [1.0]) @ np.array(geometry.affine_rows)


def _align_by_affine(native: np.ndarray, source: Geometry, target: Geometry, pad: bool) -> np.ndarray | None:
    """Return the array in the target's native index order, or None unless the voxels of the two grids coincide."""
    source_affine = _get_affine_in_mm(source)
    # ITK puts the first pixel of an image without an affine at the origin.
    target_affine = _get_affine_in_mm(target) if target.affine_rows else np.diag([*np.diag(source_affine)[:3], 1.0])
    if np.linalg.matrix_rank(target_affine) < 4:
        return None
    source_size, target_size = (np.array((*geometry.native_shape, 1)[:3]) for geometry in (source, target))
    transform = (np.linalg.inv(target_affine) @ source_affine)[:3]
    if source_size[2] == target_size[2] == 1:
        transform[:, 2] = 0, 0, 1  # The thickness of a single slice is arbitrary.
    rounded = np.rint(transform).astype(int)
    permutation, translation = rounded[:, :3], rounded[:, 3]
    max_error = (np.abs(transform - rounded) @ [*source_size, 1]).max()
    if max_error > _TOLERANCE or not np.array_equal(permutation @ permutation.T, np.eye(3)):
        return None
    axes, flips = np.abs(permutation).argmax(axis=1), permutation.sum(axis=1) < 0
    start = np.minimum(translation, translation + permutation @ (source_size - 1))
    padding = np.stack([start, target_size - start - source_size[axes]], axis=1)
    if padding.min() < 0 or (padding.any() and not pad):
        return None
    leading_shape = native.shape[: -len(source.shape)]
    reorientation = Geometry(tuple(source_size[axes]), None, tuple(axes), tuple(flips))
    aligned = reorientation.from_native(native.reshape(*leading_shape, *source_size))
    if padding.any():
        aligned = np.pad(aligned, [(0, 0)] * len(leading_shape) + padding.tolist())
    return aligned.reshape(*leading_shape, *target.native_shape)
