"""Recipe composition and escaping."""

import pytest
from monai.bundle import ConfigParser

from medseg_monai.bundling.recipe import compose_recipe, escape_config_string, read_recipe, unescape_config_string
from medseg_monai.errors import InputError


@pytest.mark.parametrize(("dataset", "unfrozen_blocks"), [("kvasir_seg", 8), ("nuclei", 0), ("brats", 0)])
def test_dino_is_frozen_for_tiles_and_volumes(dataset, unfrozen_blocks):
    train = compose_recipe(read_recipe("datasets", dataset), "dino").configs["train"]
    assert (train["unfrozen_blocks"], train["cached_views"]) == (unfrozen_blocks, 0 if unfrozen_blocks else 16)


def test_dataset_without_title_is_named_after_its_classes():
    classes = ["background", "liver", escape_config_string("lesion #1")]
    recipe = compose_recipe({"modality": "CT", "train": {"classes": classes}}, "dino")
    assert recipe.name == "Segmentation of liver, lesion _1 with DinoSegNet"


def test_unknown_recipe_lists_valid_names():
    with pytest.raises(InputError, match="model is 'unet'; expected one of dino, fmbff, fused_attention"):
        read_recipe("models", "unet")


@pytest.mark.parametrize("text", ["polyp", "$1 + 1", "@seed", "%file::id", "batch #1 é"])
def test_escaped_string_evaluates_to_original(text):
    escaped = escape_config_string(text)
    assert ConfigParser({"value": escaped}).get_parsed_content("value") == text
    assert unescape_config_string(escaped) == text
