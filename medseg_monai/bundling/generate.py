"""Writing a recipe as a flat MONAI bundle.

``python -m medseg_monai.bundling.generate bundles`` regenerates the repository's bundles.
"""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import jinja2

from ..data import DATASETS
from ..storage import write_bytes
from .metadata import build_metadata
from .recipe import SHIPPED_MODELS, Recipe, compose_recipe, list_recipes, read_recipe

TEMPLATE_DIR = Path(__file__).parent / "templates"
LINE_WIDTH = 120


def format_json(value: Any, indent: int = 0, key_width: int = 0) -> str:
    """Serialize JSON, keeping each list or object on one line if it fits in ``LINE_WIDTH``.

    Args:
        value: the JSON content.
        indent: the indentation of the line on which ``value`` starts.
        key_width: the number of characters between the indentation and ``value``.

    Returns:
        The text, without a final newline.
    """
    line = json.dumps(value)
    if indent + key_width + len(line) < LINE_WIDTH or not isinstance(value, dict | list):
        return line
    keys = [f"{json.dumps(key)}: " for key in value] if isinstance(value, dict) else [""] * len(value)
    members = value.values() if isinstance(value, dict) else value
    rows = [
        " " * (indent + 2) + key + format_json(member, indent + 2, len(key))
        for key, member in zip(keys, members, strict=True)
    ]
    return "\n".join([line[0], ",\n".join(rows), " " * indent + line[-1]])


def read_template(filename: str) -> str:
    """Return the text of a file in ``TEMPLATE_DIR``."""
    return (TEMPLATE_DIR / filename).read_text(encoding="utf-8")


def render_template(filename: str, **variables: Any) -> str:
    """Render a Jinja template in ``TEMPLATE_DIR``. An undefined variable is an error."""
    template = jinja2.Template(read_template(filename), trim_blocks=True, undefined=jinja2.StrictUndefined)
    return template.render(variables)


def write_bundle(bundle_dir: Path, recipe: Recipe) -> None:
    """Write the configs, metadata, README and license of an untrained bundle.

    Args:
        bundle_dir: the output directory, created if necessary. Files with the same names are replaced.
        recipe: the result of ``compose_recipe``.

    Raises:
        InputError: a file cannot be written. The files and directories that did not exist before are removed.
    """
    configs = {**recipe.configs, "metadata": build_metadata(recipe)}
    files = {f"configs/{stem}.json": format_json(config) + "\n" for stem, config in configs.items()}
    files["configs/logging.conf"] = read_template("logging.conf")
    files["LICENSE"] = read_template("LICENSE")
    files["docs/README.md"] = render_template(
        "README.md.jinja",
        name=recipe.name,
        summary=recipe.summary,
        has_paper="paper" in configs,
        decisions=recipe.decisions,
        sources=[DATASETS[name] for name in recipe.sources],
    )
    paths = {path for name in files for path in (bundle_dir / name, *(bundle_dir / name).parents)}
    new_paths = [path for path in paths if not os.path.lexists(path)]
    try:
        for name, text in files.items():
            write_bytes(bundle_dir / name, text.encode())
    except BaseException:
        for path in sorted(new_paths, reverse=True):  # A directory sorts before its content.
            with suppress(OSError):
                (path.rmdir if path.is_dir() else path.unlink)()
        raise


def write_shipped_bundles(output_dir: Path) -> None:
    """Write a bundle ``<dataset>_<model>`` into ``output_dir`` for each dataset recipe and shipped model."""
    for dataset in list_recipes("datasets"):
        for model in SHIPPED_MODELS:
            write_bundle(output_dir / f"{dataset}_{model}", compose_recipe(read_recipe("datasets", dataset), model))


if __name__ == "__main__":
    write_shipped_bundles(Path(sys.argv[1]))
