"""The mapping between an array in display orientation and the array in its file."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

import numpy as np

from .sources import UnreadableFileError

SlicePlane = Literal["sagittal", "coronal", "axial"]  # in the order of the RAS axis that is sliced
AffineRows = tuple[tuple[float, ...], ...]

MM_PER_UNIT = {"meter": 1000.0, "mm": 1.0, "micron": 0.001}
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

# EXIF orientation -> the stored axis (0 is x) of the displayed rows and columns, and whether each is flipped.
_EXIF_ORIENTATIONS = {
    1: ((1, 0), (False, False)),
    2: ((1, 0), (False, True)),
    3: ((1, 0), (True, True)),
    4: ((1, 0), (True, False)),
    5: ((0, 1), (False, False)),
    6: ((0, 1), (False, True)),
    7: ((0, 1), (True, True)),
    8: ((0, 1), (True, False)),
}
# The RAS axis that is sliced -> the RAS axis and direction of D, H and W: sagittal, coronal and axial in the
# radiological convention.
_SLICE_ORIENTATIONS = {
    0: ((0, -1), (2, -1), (1, -1)),
    1: ((1, -1), (2, -1), (0, -1)),
    2: ((2, 1), (1, -1), (0, -1)),
}
_ANISOTROPY_RATIO = 1.9  # An axis whose spacing exceeds both others by this factor is the acquisition's slice axis.


@dataclass(frozen=True)
class Geometry:
    """The grid of an image.

    Attributes:
        shape: ``(H, W)`` as displayed, or ``(D, H, W)`` in the canonical orientation.
        spacing: millimeters in the order of ``shape``, or None unless the file states a distance along every axis.
        axes: for each axis of ``shape``, the corresponding file axis (0 is x). The default is the reverse order.
        flips: for each axis of ``shape``, whether it is reversed relative to the file.
        affine_rows: ``affine``, in a form that can be compared and hashed.
        unit: the unit of ``affine``, a key of ``MM_PER_UNIT``. The affine is the grid on which viewers overlay a mask,
            and its scale may be a default or a frame time: take distances from ``spacing`` only.
        frame_spacing: millimeters along ``(H, W)`` of a calibrated cine, whose ``spacing`` is None.
        nifti_header: the source's NIfTI-1 header, whose qform, sform and codes the outputs copy.
        alternative_affines: where other software places the same voxels, in the form of ``affine_rows``.
    """

    shape: tuple[int, ...]
    spacing: tuple[float, ...] | None = None
    axes: tuple[int, ...] = ()
    flips: tuple[bool, ...] = ()
    affine_rows: AffineRows | None = None
    unit: str = "mm"
    frame_spacing: tuple[float, ...] | None = None
    nifti_header: bytes | None = field(default=None, compare=False, repr=False)
    alternative_affines: tuple[AffineRows, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "axes", self.axes or tuple(reversed(range(len(self.shape)))))
        object.__setattr__(self, "flips", self.flips or (False,) * len(self.shape))

    @property
    def is_volume(self) -> bool:
        """Whether ``shape`` has three axes."""
        return len(self.shape) == 3

    @property
    def in_plane_spacing(self) -> tuple[float, ...] | None:
        """Millimeters along ``(H, W)``, or None. A cine can have this without a ``spacing``."""
        return self.spacing[-2:] if self.spacing else self.frame_spacing

    @property
    def is_exif_rotated(self) -> bool:
        """Whether a 2D image is displayed rotated or mirrored relative to its stored pixels."""
        return not self.is_volume and (self.axes, self.flips) != _EXIF_ORIENTATIONS[1]

    @property
    def affine(self) -> np.ndarray | None:
        """The 4 x 4 matrix from the file's own indices to RAS coordinates; None for formats such as PNG and TIFF."""
        return None if self.affine_rows is None else np.array(self.affine_rows)

    @property
    def native_shape(self) -> tuple[int, ...]:
        """``(x, y[, z])`` as stored."""
        return tuple(self.shape[axis] for axis in np.argsort(self.axes))

    @property
    def slice_plane(self) -> SlicePlane | None:
        """The anatomical plane of a volume's slices; None for a 2D image or a stack without a spacing, as a cine."""
        if self.affine is None or self.spacing is None or not self.is_volume:
            return None
        return get_args(SlicePlane)[_find_ras_axes(self.affine)[0][self.axes[0]]]

    def to_native(self, array: np.ndarray) -> np.ndarray:
        """Return a view of ``(..., *shape)`` as ``(..., x, y[, z])``: the file's index order, before EXIF rotation."""
        return self._permute(self._flip(array), tuple(np.argsort(self.axes)))

    def from_native(self, array: np.ndarray) -> np.ndarray:
        """Return a view of ``(..., x, y[, z])`` as ``(..., *shape)``: the inverse of ``to_native``."""
        return self._flip(self._permute(array, self.axes))

    def _flip(self, array: np.ndarray) -> np.ndarray:
        return np.flip(array, tuple(axis - len(self.flips) for axis, flip in enumerate(self.flips) if flip))

    def _permute(self, array: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
        leading_dims = array.ndim - len(order)
        return array.transpose(*range(leading_dims), *(leading_dims + axis for axis in order))


def to_affine_rows(affine: np.ndarray) -> AffineRows:
    """Return a 4 x 4 matrix in a form that can be compared and hashed."""
    return tuple(map(tuple, affine.tolist()))


def create_image_geometry(width: int, height: int, exif_orientation: int | None) -> Geometry:
    """Return the geometry of ``width`` x ``height`` stored pixels. An invalid ``exif_orientation`` counts as 1."""
    axes, flips = _EXIF_ORIENTATIONS.get(exif_orientation or 1, _EXIF_ORIENTATIONS[1])
    return Geometry(tuple((width, height)[axis] for axis in axes), None, axes, flips)


def create_scan_geometry(
    size: tuple[int, ...],
    affine: np.ndarray,
    *,
    unit: str = "mm",
    spacing: Sequence[float | None] | None = None,
) -> Geometry:
    """Create the geometry of a file with an affine.

    Args:
        size: ``(x, y, z)`` voxels. With ``z == 1`` the result is a 2D image.
        affine: the 4 x 4 matrix from voxel indices to RAS coordinates.
        unit: the unit of ``affine``, a key of ``MM_PER_UNIT``.
        spacing: millimeters along ``(x, y, z)``, each None if unknown or not a distance. Defaults to the affine's
            scale. Without a distance along z, the slices are the stored frames.

    Raises:
        UnreadableFileError: if ``affine`` is singular or not finite.
    """
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise UnreadableFileError("the header has no valid voxel size and orientation. Export it again.")
    if spacing is None:
        spacing = (np.linalg.norm(affine[:3, :3], axis=0) * MM_PER_UNIT[unit]).tolist()
    axes, flips = _EXIF_ORIENTATIONS[1] if size[2] == 1 else _find_canonical_orientation(size, affine, spacing)
    distances = tuple(float(spacing[axis] or 0) for axis in axes)
    return Geometry(
        tuple(int(size[axis]) for axis in axes),
        distances if all(distances) else None,
        axes,
        flips,
        to_affine_rows(affine),
        unit,
        frame_spacing=distances[-2:] if all(distances[-2:]) and not distances[0] else None,
    )


def reslice_geometry(geometry: Geometry, plane: SlicePlane) -> Geometry:
    """Return the same grid with its slices in ``plane``. A single slice, or a grid without an affine, is unchanged."""
    if geometry.slice_plane in (None, plane) or geometry.affine is None or 1 in geometry.shape:
        return geometry
    axes, flips = _orient_slices(geometry.affine, get_args(SlicePlane).index(plane))
    order = [geometry.axes.index(axis) for axis in axes]
    spacing = geometry.spacing and tuple(geometry.spacing[index] for index in order)
    shape = tuple(geometry.shape[index] for index in order)
    return replace(geometry, shape=shape, spacing=spacing, axes=axes, flips=flips)


def convert_to_volume_geometry(geometry: Geometry) -> Geometry:
    """Return a 2D image that has an affine as a volume of one slice, in the orientation of a volume's slices."""
    if geometry.is_volume or geometry.affine is None:
        return geometry
    axes, flips = _orient_slices(geometry.affine, _find_ras_axes(geometry.affine)[0][2])
    order = [geometry.axes.index(axis) for axis in axes[1:]]
    thickness = float(np.linalg.norm(geometry.affine[:3, 2])) * MM_PER_UNIT[geometry.unit]
    spacing = geometry.spacing and (thickness, *(geometry.spacing[index] for index in order))
    shape = (1, *(geometry.shape[index] for index in order))
    return replace(geometry, shape=shape, spacing=spacing, axes=axes, flips=flips)


def _find_ras_axes(affine: np.ndarray) -> np.ndarray:
    """Return the nearest RAS axis of each file axis, and its direction, as ``(2, 3)``."""
    from nibabel.orientations import io_orientation

    return io_orientation(affine).astype(int).T


def _find_canonical_orientation(
    size: tuple[int, ...], affine: np.ndarray, spacing: Sequence[float | None]
) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    ras_axis = _find_ras_axes(affine)[0]
    if 1 in size:
        slice_axis = ras_axis[size.index(1)]
    elif None in spacing:
        slice_axis = ras_axis[2]
    else:
        distances = np.array(spacing)
        _, middle, coarsest = np.argsort(distances)
        slice_axis = ras_axis[coarsest] if distances[coarsest] > _ANISOTROPY_RATIO * distances[middle] else 2
    return _orient_slices(affine, slice_axis)


def _orient_slices(affine: np.ndarray, slice_axis: int) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    ras_axis, direction = _find_ras_axes(affine)
    axes = tuple(ras_axis.tolist().index(axis) for axis, _ in _SLICE_ORIENTATIONS[slice_axis])
    return axes, tuple(
        bool(direction[axis] != sign) for axis, (_, sign) in zip(axes, _SLICE_ORIENTATIONS[slice_axis], strict=True)
    )
