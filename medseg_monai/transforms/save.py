"""Writing a prediction's files."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

from monai.transforms import Transform

from ..data.discovery.manifest import record_prediction
from ..data.formats import get_output_suffix, write_map, write_mask
from .disk_arrays import release_pages


def list_map_directories(class_count: int) -> list[str]:
    """Return the subdirectories for maps: uncertainty, then each foreground class."""
    classes = [""] if class_count == 2 else [f"/class_{index}" for index in range(1, class_count)]
    return ["uncertainty", *(f"probabilities{name}" for name in classes)]


class SaveMaskd(Transform):
    """Writes ``pred`` to ``output_dir/<id>.png``, or ``.nii.gz`` for a volume, with any maps in subdirectories.

    Data without an ``id`` is not saved: it comes from ``Segmenter.predict`` or a server.

    Args:
        output_dir: the root of the outputs.
        mask_coding, class_count: the label encoding that masks are written in.
    """

    def __init__(self, *, output_dir: str | Path, mask_coding: Mapping[str, Any], class_count: int) -> None:
        self.output_dir = Path(output_dir)
        self.mask_coding = dict(mask_coding)
        self.class_count = class_count

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        if "id" not in data:
            return dict(data)
        geometry = data["geometry"]
        name = data["id"] + get_output_suffix(geometry)
        path = self.output_dir / name
        write_mask(path, data["pred"], geometry, self.mask_coding, class_count=self.class_count, image=data["source"])
        record_prediction(path)
        maps = dict(zip(list_map_directories(self.class_count)[1:], data.get("probabilities", ()), strict=False))
        if "uncertainty_map" in data:
            maps["uncertainty"] = data["uncertainty_map"]
        for directory, values in maps.items():
            write_map(self.output_dir / directory / name, values, geometry)
            record_prediction(self.output_dir / directory / name)
            release_pages()
        return dict(data)
