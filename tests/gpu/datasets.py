"""Synthetic datasets with ``train``, ``val`` and ``test`` splits. Half of the training images have no mask."""

import nibabel
import numpy as np
from PIL import Image

from medseg_monai.data.synthetic import write_synthetic_dataset

VOLUME_AFFINE = np.diag([-0.8, 0.8, 3, 1])


def remove_alternate_masks(root):
    for path in sorted((root / "train" / "masks").iterdir())[::2]:
        path.unlink()


def create_case_paths(root, counts, suffix):
    for split, count in counts.items():
        directories = [root / split / name for name in ("images", "masks")]
        for directory in directories:
            directory.mkdir(parents=True)
        for index in range(count):
            yield [directory / f"{split}{index:02}{suffix}" for directory in directories]


def draw_ellipsoid(shape, center, radii):
    axes = np.indices(shape, sparse=True)
    return sum(((axis - offset) / radius) ** 2 for axis, offset, radius in zip(axes, center, radii, strict=True)) < 1


def write_images(root):
    write_synthetic_dataset(root, {"train": 80, "val": 4, "test": 10})
    remove_alternate_masks(root)


def write_tiles(root):
    """Write images of two sizes with many small objects, for which ``medseg new`` selects tiling."""
    random = np.random.default_rng(0)
    for index, (image_path, mask_path) in enumerate(create_case_paths(root, {"train": 8, "val": 1, "test": 2}, ".png")):
        shape = (400, 440) if index % 4 < 2 else (360, 500)
        objects = [draw_ellipsoid(shape, random.uniform(0, shape), random.uniform(8, 16, 2)) for _ in range(40)]
        mask = np.any(objects, axis=0)
        image = np.where(mask[..., None], [110, 70, 160], [210, 160, 190]) + random.normal(0, 20, (*shape, 3))
        Image.fromarray(image.clip(0, 255).astype(np.uint8)).save(image_path)
        Image.fromarray(255 * mask.astype(np.uint8)).save(mask_path)
    remove_alternate_masks(root)


def write_volumes(root):
    """Write volumes with two nested foreground classes and a blank first slice."""
    random, shape = np.random.default_rng(0), (96, 80, 14)
    for image_path, mask_path in create_case_paths(root, {"train": 8, "val": 1, "test": 2}, ".nii.gz"):
        center, radii = random.uniform(0.4, 0.6, 3) * shape, random.uniform(0.25, 0.33, 3) * shape
        mask = draw_ellipsoid(shape, center, radii).astype(np.uint8) + draw_ellipsoid(shape, center, 0.65 * radii)
        image = np.array([300, 600, 900])[mask] + random.normal(0, 50, shape)
        image[..., 0] = 0
        nibabel.save(nibabel.Nifti1Image(image.astype(np.float32), VOLUME_AFFINE), image_path)
        nibabel.save(nibabel.Nifti1Image(mask, VOLUME_AFFINE), mask_path)
    remove_alternate_masks(root)


def read_class_indices(path):
    """Read a ground truth or predicted mask without the package's readers."""
    if path.suffix == ".png":
        return (np.asarray(Image.open(path)) > 0).astype(np.uint8)
    return np.asarray(nibabel.load(path).dataobj)


WRITERS = {"images": write_images, "tiles": write_tiles, "volumes": write_volumes}
