"""The DICOM headers that discovery needs: series, patient and study."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..formats.sources import is_dicom

_SERIES_UID_TAG, _IMAGE_POSITION_TAG = "0020|000e", "0020|0032"
_PATIENT_ID_TAG, _STUDY_UID_TAG = "0010|0020", "0020|000d"


def list_dicom_files(directory: Path) -> list[Path]:
    """Return the non-hidden DICOM files directly in ``directory``, in arbitrary order."""
    return [path for path in directory.iterdir() if not path.name.startswith(".") and is_dicom(path)]


def contains_series(paths: Iterable[str]) -> bool:
    """Return whether two of the DICOM files have the same series UID and different image positions."""
    positions: dict[str, str] = {}
    for path in paths:
        series_uid, position = _read_tags(path, _SERIES_UID_TAG, _IMAGE_POSITION_TAG)
        if series_uid and position and positions.setdefault(series_uid, position) != position:
            return True
    return False


def read_patient_and_study(path: Path) -> tuple[str, str]:
    """Return the PatientID and StudyInstanceUID of a DICOM file or series directory, or empty strings."""
    path = min(list_dicom_files(path), default=path) if path.is_dir() else path
    patient_id, study_uid = _read_tags(str(path), _PATIENT_ID_TAG, _STUDY_UID_TAG) if is_dicom(path) else ("", "")
    return patient_id, study_uid


def _read_tags(path: str, *tags: str) -> list[str]:
    """Return each tag's value, or an empty string if it is absent."""
    import SimpleITK as sitk

    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(path)
    with suppress(RuntimeError):  # A corrupt file is reported when it is decoded.
        reader.ReadImageInformation()
        return [reader.GetMetaData(tag).strip(" \0") if reader.HasMetaDataKey(tag) else "" for tag in tags]
    return [""] * len(tags)
