"""MONAI Label's local datastore, extended with this package's file formats and with label validation."""

import tempfile
from pathlib import Path
from typing import Any

from monailabel.datastore.local import LocalDatastore

from ...data.formats import IMAGE_SUFFIXES, MASK_SUFFIXES, split_suffix
from ...data.formats.sources import list_files
from ...errors import InputError
from ...storage import write_bytes
from ..labels import prepare_label
from ..model import AnnotationModel
from .protocol import parse_segment_names
from .studies import FINAL_LABEL_DIR, FINAL_TAG


class StudyDatastore(LocalDatastore):
    """Indexes new files on demand, because the base class's watcher thread clears the index while requests read it."""

    def __init__(self, studies_dir: str, model: AnnotationModel) -> None:
        super().__init__(studies_dir, auto_reload=False)
        self.studies_dir, self.model = Path(studies_dir), model
        self._indexed_paths: list[set[Path]] = []

    def refresh_if_changed(self) -> None:
        """Rebuild the index if an image or a label has been added or removed."""
        directories = (self.studies_dir, *self.studies_dir.glob("labels/*/"))
        paths = [set(directory.iterdir()) for directory in directories if directory.is_dir()]
        if paths != self._indexed_paths:
            self.refresh()
            self._indexed_paths = paths

    def get_image_path(self, image_id: str) -> str:
        """Return an image's file. Unlike ``get_image_uri``, keep a symlink's name, whose suffix selects the decoder."""
        if image_id not in self._datastore.objects:
            raise InputError(
                f"image is {image_id!r}; expected the name, without suffix, of a file in {self.studies_dir}."
            )
        return str(self.studies_dir / (image_id + self._datastore.objects[image_id].image.ext))

    def list_cases(self) -> list[dict[str, str]]:
        """Return a case for each image, sorted by id, with ``label`` if one has been submitted."""
        cases = []
        for image_id in sorted(self.list_images()):
            cases.append({"id": image_id, "image": self.get_image_path(image_id)})
            if label := self._datastore.label(image_id, FINAL_TAG):
                cases[-1]["label"] = str(self.studies_dir / FINAL_LABEL_DIR / (image_id + label.ext))
        return cases

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: dict[str, Any]) -> str:
        """Store a label. A final label is validated first, while the annotator can still correct it."""
        image_path, label_info = self.get_image_path(image_id), label_info or {}
        if label_tag != FINAL_TAG:
            return super().save_label(image_id, label_filename, label_tag, label_info)
        schema, segment_names = self.model.info.label_schema, parse_segment_names(label_info)
        with tempfile.TemporaryDirectory() as temporary_dir:
            source = prepare_label(Path(label_filename), image_path, schema, Path(temporary_dir), segment_names)
            destination = self.studies_dir / FINAL_LABEL_DIR / (image_id + split_suffix(source)[1])
            write_bytes(destination, source.read_bytes())
        for path in list_files(destination.parent, MASK_SUFFIXES):  # Remove a previous label in another format.
            if split_suffix(path)[0] == image_id and not path.samefile(destination):
                path.unlink()
        self.refresh()
        self.update_label_info(image_id, FINAL_TAG, {**label_info, "ts": int(destination.stat().st_mtime)})
        return image_id

    def _to_id(self, file: str) -> tuple[str, str]:
        stem = split_suffix(file)[0]
        return stem, file[len(stem) :]

    def _list_files(self, path: str, patterns: Any) -> dict[str, str]:
        suffixes = IMAGE_SUFFIXES if path == self._datastore.image_path() else MASK_SUFFIXES
        return {file.name: file.name for file in list_files(Path(path), suffixes)}
