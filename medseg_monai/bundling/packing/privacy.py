"""Detection of paths and case names in config values that packing cannot reset to a default."""

import ast
import re
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from ...data import DATASETS
from ...errors import InputError
from ...model import ModelInfo
from ...storage import read_json
from ..recipe import RECIPE_DIR
from ..settings import PATH_SETTINGS, iterate_strings

STRING_LITERAL = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
PATH_ID = re.compile(rf"(?:^|[#_:])(?:{'|'.join(PATH_SETTINGS)}|dir|folder|path|file|filename)s?$")
PATH_IN_CONFIG = re.compile(r"[/\\]|\.(?:png|jpe?g|tiff?|bmp|dcm|nii|gz|nrrd|mh[ad]|csv|xlsx?|pth?|safetensors)$", re.I)
PATH_IN_PROSE = re.compile(r"""(?:^|[\s("'=])(?:~?/\w|[A-Za-z]:[/\\]|\\\\\w)""")
BUNDLE_RELATIVE_PATH = re.compile(r"""\$(?:str\()?@(?:bundle_root|output_dir|ckpt_dir)\)? *\+ *['"]/\w+['"]""")


def collect_case_names(model_dir: Path) -> set[str]:
    """Return the case names in the training records, except short words and numbers, which match by coincidence."""
    splits = [split for path in model_dir.glob("records/*.json") for split in read_json(path)["split"].values()]
    case_ids = [PurePosixPath(case) for split in splits if isinstance(split, dict) for case in split]
    return {name for case in case_ids for name in (str(case), case.name) if len(name) >= (8 if name.isalpha() else 5)}


def validate_no_private_text(
    configs: dict[str, Any], metadata: dict[str, Any], model: ModelInfo, case_names: set[str]
) -> None:
    """Reject config and metadata values that look like a path or contain a case name.

    Args:
        configs: the packed configs, by file stem.
        metadata: the packed metadata.
        model: the trained model. Its class names and label encoding are allowed.
        case_names: the result of ``collect_case_names``.

    Raises:
        InputError: listing the file, id and value of every match.
    """
    allowed, violations = _collect_allowed_strings(model), []

    def contains_case_name(text: str) -> bool:
        return any(name in text and re.search(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", text) for name in case_names)

    for stem, config in configs.items():
        for id_, value in iterate_strings(config):
            texts = [] if value in allowed else [text for text in _extract_literals(value) if text not in allowed]
            is_path = any(PATH_ID.search(id_) or PATH_IN_CONFIG.search(text) for text in texts)
            if (is_path and not BUNDLE_RELATIVE_PATH.fullmatch(value)) or any(map(contains_case_name, texts)):
                violations.append(f"{stem}.json: {id_} is {value!r}")
    for id_, value in iterate_strings(metadata):
        if value not in allowed and (PATH_IN_PROSE.search(value) or contains_case_name(value)):
            violations.append(f"metadata.json: {id_} is {value!r}")
    if violations:
        heading = "Nothing was packed, because these values look like paths or case names. Remove them, and pack again:"
        raise InputError("\n  ".join([heading, *violations]))


def _extract_literals(value: str) -> list[str]:
    """Return the string literals of an expression, nothing for a reference, and otherwise the value itself."""
    if value.startswith("$"):
        return [ast.literal_eval(literal) for literal in STRING_LITERAL.findall(value)]
    return [] if value.startswith("@") else [value]


def _collect_allowed_strings(model: ModelInfo) -> set[str]:
    recipes = [yaml.safe_load(path.read_bytes()) for path in RECIPE_DIR.rglob("*.yaml")]
    datasets = [vars(dataset) for dataset in DATASETS.values()]
    return {text for _, text in iterate_strings([recipes, datasets, model.mask_coding, list(model.classes)])}
