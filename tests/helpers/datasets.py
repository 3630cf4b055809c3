"""Small synthetic datasets with the public datasets' file names and irregularities. The target is a bright blob."""

import hashlib
import json
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from PIL import Image, ImageDraw

SHAPE = (48, 64)
KVASIR_TEST = ["cju0u82z3cuma0835wlxrnrjv", "cju15wdt3zla10801odjiw7sy"]
KVASIR_TRAIN = [f"cju9fake{number:017d}" for number in range(6)]


def make_polygon(name, shape=SHAPE):
    """Return the (x, y) vertices of the blob that ``name`` seeds."""
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    size = np.array(shape[::-1])
    center, radii = rng.uniform(0.3, 0.7, 2) * size, rng.uniform(0.14, 0.26, 2) * size
    angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
    vertices = center + radii * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    return [(int(x), int(y)) for x, y in vertices.round()]


def make_mask(name, shape=SHAPE):
    mask = Image.new("1", shape[::-1])
    ImageDraw.Draw(mask).polygon(make_polygon(name, shape), fill=1)
    return np.array(mask)


def make_image(name, mask=None):
    """Return a uint8 (H, W, 3) image whose texture ``name`` seeds."""
    mask = make_mask(name) if mask is None else mask
    rng = np.random.default_rng(zlib.crc32(name.encode()) + 1)
    texture = Image.fromarray(rng.integers(20, 90, (12, 16), dtype=np.uint8))
    texture = np.array(texture.resize(mask.shape[::-1], Image.Resampling.NEAREST))
    return (texture[..., None] + mask[..., None] * np.array([150, 120, 100])).astype(np.uint8)


def save_image(path, pixels, mode=None):
    """Write an image, or a boolean mask as 0 and 255."""
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels)
    (image.convert(mode) if mode else image).save(path)


def save_pair(image_path, mask_path, name=None, mask_mode=None):
    name = name or "/".join(image_path.parts[-2:])
    save_image(image_path, make_image(name))
    save_image(mask_path, make_mask(name), mask_mode)


def save_volume(path, voxels):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([-1.0, -1.0, 1.0, 1.0])), path)


def write_kvasir_seg(root):
    for name in KVASIR_TEST + KVASIR_TRAIN:
        directory = root / "Kvasir-SEG"
        save_pair(directory / f"images/{name}.jpg", directory / f"masks/{name}.jpg", name, "RGB")
    (root / "Kvasir-SEG/images/.DS_Store").write_bytes(b"junk")
    (root / "Kvasir-SEG/kavsir_bboxes.json").write_text("{}")


def write_cvc_clinicdb(root):
    for number in (1, 2, 30, 100, 300):  # 100 and 300 are test frames
        name = f"clinic {number}"
        save_image(root / f"CVC-ClinicDB/Ground Truth/{number}.tif", make_mask(name))
        (root / "CVC-ClinicDB/Original").mkdir(exist_ok=True)
        # The publisher's files have three samples but a grayscale photometric tag.
        path = root / f"CVC-ClinicDB/Original/{number}.tif"
        tifffile.imwrite(path, make_image(name), photometric="minisblack", planarconfig="contig", metadata=None)


def write_cvc_colondb(root):
    for number, suffix in ((1, "tiff"), (77, "tif")):
        directory, name = root / "CVC-ColonDB", f"colon {number}"
        save_pair(directory / f"{number}.{suffix}", directory / f"p{number}.tiff", name)
        save_image(directory / f"cp{number}.tiff", make_mask(name) ^ np.roll(make_mask(name), 1, 0))


def write_cvc_300(root):
    for number in (149, 150):
        save_pair(root / f"CVC-300/images/{number}.png", root / f"CVC-300/masks/{number}.png")


def write_polyp(root):
    for write in (write_kvasir_seg, write_cvc_clinicdb, write_cvc_colondb, write_cvc_300):
        write(root)


def write_isic(root, year):
    images, masks, splits = {
        2016: ("ISBI2016_ISIC_Part1_{}_Data", "ISBI2016_ISIC_Part1_{}_GroundTruth", ["Test"] * 2),
        2017: ("ISIC-2017_{}_Data", "ISIC-2017_{}_Part1_GroundTruth", ["Validation", "Test_v2", "Test_v2"]),
        2018: ("ISIC2018_Task1-2_{}_Input", "ISIC2018_Task1_{}_GroundTruth", ["Validation", "Test", "Test"]),
    }[year]
    for number, split in enumerate(["Training"] * (8 - len(splits)) + splits):
        name, directory = f"ISIC_{number:07d}", root / images.format(split)
        mask = root / masks.format(split) / f"{name}_{'S' if year == 2016 else 's'}egmentation.png"
        save_pair(directory / f"{name}.jpg", mask, name, "P" if number == 1 else None)
        if year == 2017:
            save_image(directory / f"{name}_superpixels.png", make_image(name) // 32)
        (directory / "LICENSE.txt").write_text("CC0")


def write_busi(root):
    for diagnosis, count in (("benign", 4), ("malignant", 3), ("normal", 1)):
        for number in range(1, count + 1):
            name = f"{diagnosis} ({number})"
            directory, mask = root / "Dataset_BUSI_with_GT" / diagnosis, make_mask(name) & (diagnosis != "normal")
            save_image(directory / f"{name}_mask.png", mask, ("1", "RGB", "RGBA")[number % 3])
            if name == "benign (2)":
                second = np.zeros(SHAPE, bool)
                second[1:7, 1:9] = True
                save_image(directory / f"{name}_mask_1.png", second, "1")
                mask = mask | second
            save_image(directory / f"{name}.png", make_image(name, mask)[..., 0], "RGB")


def write_ddti(root):
    for number in range(1, 9):
        name = f"thyroid {number}"
        save_image(root / f"image/{number}.PNG", make_image(name)[..., 0])
        save_image(root / f"mask/{number}.PNG", make_mask(name))
    (root / "category.csv").write_text("ID,CATE\n1.PNG,0\n")


def write_ddti_original(root):
    """Case 2 has two images, the polygon of 3_1 is truncated, and that of 4_1 is empty."""
    for case, count in ((1, 1), (2, 2), (3, 1), (4, 1), (5, 1)):
        marks = ""
        for number in range(1, count + 1):
            name = f"{case}_{number}"
            save_image(root / f"{name}.jpg", make_image(name))
            svg = json.dumps([{"points": [{"x": x, "y": y} for x, y in make_polygon(name)], "regionType": "freehand"}])
            svg = {3: svg[:70], 4: ""}.get(case, svg)
            marks += f"<mark><image>{number}</image><svg>{svg}</svg></mark>"
        (root / f"{case}.xml").write_text(f"<case><number>{case}</number><tirads>4a</tirads>{marks}</case>")


def write_dsb2018(root):
    for number in range(5):
        name, shape = hashlib.sha256(bytes([number])).hexdigest(), (SHAPE, (56, 80))[number % 2]
        directory, mask = root / "stage1_train" / name, make_mask(name, shape)
        save_image(directory / f"images/{name}.png", make_image(name, mask), "RGBA")
        left = np.arange(shape[1]) < np.nonzero(mask)[1].mean()
        for side, nucleus in enumerate((mask & left, mask & ~left)):
            save_image(directory / f"masks/{hashlib.sha256(bytes([number, side])).hexdigest()}.png", nucleus)


def write_monuseg(root):
    """One training image has only a mask of 0 and 1, as in a common mirror."""
    for number in range(4):
        name, training = f"TCGA-A{number}-000{number}-01Z-00-DX1", root / "MoNuSegTrainingData"
        images, polygon_dir = (training / "Tissue Images", training / "Annotations")
        if number == 3:
            images = polygon_dir = root / "MoNuSegTestData"
        save_image(images / f"{name}.tif", make_image(name))
        if number < 2:
            save_image(training / f"Binary_masks/{name}.png", make_mask(name).astype(np.uint8))
        if number > 0:
            vertices = "".join(f'<Vertex X="{x}" Y="{y}" Z="0"/>' for x, y in make_polygon(name))
            region = f'<Regions><Region Id="1"><Vertices>{vertices}</Vertices></Region></Regions>'
            polygon_dir.mkdir(exist_ok=True)
            (polygon_dir / f"{name}.xml").write_text(
                f'<Annotations><Annotation Id="1">{region}</Annotation></Annotations>'
            )


def write_nuclei(root):
    write_dsb2018(root / "DSB2018")
    write_monuseg(root / "MoNuSeg")


def make_tumor_mask(name):
    """Return an (x, y, z) volume with the nested labels 2, 1 and 4, outermost first, on its middle slices."""
    whole_tumor = make_mask(name, (40, 32))
    core = whole_tumor & np.roll(whole_tumor, 3, 0) & np.roll(whole_tumor, -3, 0)
    enhancing = core & np.roll(core, 2, 1) & np.roll(core, -2, 1)
    labels = np.zeros((40, 32, 6), np.uint8)
    labels[..., 1:5] = np.select([enhancing, core, whole_tumor], [4, 1, 2])[..., None]
    return labels


def make_brain_scans(name):
    """Return int16 flair, t1, t1ce and t2 volumes that are zero outside the head."""
    labels, rng = make_tumor_mask(name), np.random.default_rng(zlib.crc32(name.encode()))
    head = np.pad(np.ones((36, 28, 6), bool), ((2, 2), (2, 2), (0, 0)))
    bright = (labels > 0, labels == 1, labels == 4, labels == 2)
    return [((rng.integers(200, 300, labels.shape) + 600 * region) * head).astype(np.int16) for region in bright]


def write_brats(root):
    for number in range(8):
        name = f"Brats18_TCIA01_{100 + number}_1"
        directory = root / ("HGG" if number < 6 else "LGG") / name
        for modality, voxels in zip(("flair", "t1", "t1ce", "t2"), make_brain_scans(name), strict=True):
            save_volume(directory / f"{name}_{modality}.nii.gz", voxels)
        save_volume(directory / f"{name}_seg.nii.gz", make_tumor_mask(name).astype((np.uint8, np.int16)[number % 2]))
    save_volume(directory / "mask.nii.gz", np.ones((40, 32, 6), np.uint8))
    (root / "survival_data.csv").write_text("BraTS18ID,Age,Survival\n")


FAKES: dict[str, Callable[[Path], None]] = {
    "kvasir_seg": write_kvasir_seg,
    "polyp": write_polyp,
    **{f"isic{year}": partial(write_isic, year=year) for year in (2016, 2017, 2018)},
    "busi": write_busi,
    "ddti": write_ddti,
    "nuclei": write_nuclei,
    "brats": write_brats,
}
