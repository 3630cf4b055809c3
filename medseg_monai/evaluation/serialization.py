"""Case scores as a JSON file, so that the scores of several evaluations can be summarized together."""

import base64
import json
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..storage import read_json, write_bytes
from .case import CaseScore, RegionScore, Thumbnail
from .overlap import ConfusionCounts


def write_scores(path: Path, scores: Iterable[CaseScore]) -> None:
    """Write ``scores`` to the JSON file ``path``, atomically."""
    write_bytes(path, json.dumps([asdict(score) for score in scores], default=_encode_value).encode())


def read_scores(path: Path) -> list[CaseScore]:
    """Return the scores that `write_scores` wrote to ``path``."""
    return [_decode_score(fields) for fields in read_json(path)]


def _encode_value(value: bytes | Path) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


def _decode_score(fields: dict[str, Any]) -> CaseScore:
    thumbnail = fields["thumbnail"]
    decoded: dict[str, Any] = {
        "regions": {
            name: RegionScore(ConfusionCounts(*region["counts"]), region["metrics"])
            for name, region in fields["regions"].items()
        },
        "thumbnail": Thumbnail(
            tuple(thumbnail["shape"]), base64.b64decode(thumbnail["compressed_masks"]), thumbnail["slice_index"]
        ),
        "warnings": tuple(fields["warnings"]),
    }
    return CaseScore(**fields | decoded)
