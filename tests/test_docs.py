import json
import re
from pathlib import Path

import pytest

from medseg_monai.bundling.recipe import list_recipes, read_base_recipe, read_recipe
from medseg_monai.bundling.settings import SETTINGS, is_config_syntax

ROOT = Path(__file__).parents[1]


def test_settings_page_lists_every_setting_with_its_defaults():
    page = (ROOT / "docs" / "settings.md").read_text(encoding="utf-8")
    documented = dict(re.findall(r"^\| `(\w+)` \| ([^|]+) \| [^|]+ \|$", page, re.MULTILINE))
    assert documented.keys() == SETTINGS.keys()
    base = read_base_recipe()
    for model in list_recipes("models"):
        defaults = base["inference"] | base["evaluate"] | base["train"] | read_recipe("models", model)["train"]
        for name in documented.keys() & defaults.keys():
            if not is_config_syntax(value := defaults[name]):
                assert f"`{value if isinstance(value, str) else json.dumps(value)}`" in documented[name], name


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda path: path.name)
def test_relative_links_resolve(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)$", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
