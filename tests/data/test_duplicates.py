import nibabel
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from medseg_monai.data.duplicates import DuplicateFinder, label_components

from ..helpers.datasets import save_image, save_volume


def make_texture(seed, shape=(96, 128)):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(0, 200, shape), 2)
    return (128 + noise).clip(0, 255).astype(np.uint8)


def find_clusters(root):
    cases = [{"id": path.stem, "image": str(path)} for path in sorted(root.iterdir())]
    return label_components(len(cases), DuplicateFinder().link_duplicates(cases))


def test_mirrored_rotated_and_panned_copies_are_duplicates(tmp_path):
    transforms = [
        np.asarray,
        np.fliplr,
        np.flipud,
        np.rot90,
        np.transpose,
        lambda pixels: np.asarray(Image.fromarray(pixels).rotate(20, Image.Resampling.BILINEAR)),
        lambda pixels: np.roll(pixels, (5, -12), (0, 1)),
    ]
    for index, transform in enumerate(transforms):  # No two copies have adjacent names.
        for seed in range(6):
            save_image(tmp_path / f"{index}{seed}.png", transform(make_texture(seed)))
    assert find_clusters(tmp_path) == list(range(6)) * len(transforms)


@pytest.mark.parametrize("frame_counts", [[4] * 8, [16] * 3, [16] + [1] * 10])
def test_consecutive_frames_are_connected(tmp_path, frame_counts):
    videos = np.arange(len(frame_counts)).repeat(frame_counts).tolist()
    for index, video in enumerate(videos):
        offset = 7 * (index - videos.index(video))
        save_image(tmp_path / f"{index:03}.png", make_texture(video, (96, 240))[:, offset : offset + 128])
    assert find_clusters(tmp_path) == videos


def test_shifted_objects_on_a_constant_background_are_not_duplicates(tmp_path):
    for index in range(4):
        pixels = np.zeros((96, 96), np.uint8)
        pixels[20 + 12 * index :][:12, 30:42] = 200
        save_image(tmp_path / f"{index}.png", pixels)
    assert find_clusters(tmp_path) == [0, 1, 2, 3]


def test_volumes_with_equal_or_mirrored_voxels_are_duplicates(tmp_path):
    voxels, other = np.random.default_rng(0).integers(-900, 900, (2, 12, 10, 6), np.int16)
    save_volume(tmp_path / "a.nii.gz", voxels)
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.float32), np.diag([2.0, 1, 1, 1])), tmp_path / "b.nii")
    save_volume(tmp_path / "c.nii", np.rot90(voxels))
    save_volume(tmp_path / "d.nii", other)
    save_volume(tmp_path / "e.nii", np.roll(voxels, 1, 0))
    assert find_clusters(tmp_path) == [0, 0, 0, 1, 2]
