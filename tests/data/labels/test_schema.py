import pickle

import pytest

from medseg_monai.data.formats import (
    write_mask,
)
from medseg_monai.data.labels import BRATS_SCHEMA, IGNORE_INDEX, LabelSchema
from medseg_monai.errors import InputError

from ..formats.files import (
    BINARY,
    BLOB,
    BRATS,
    CLASSES,
    COLORED,
    COLORS,
    GAPPED_VALUES,
    GEOMETRY,
    INSTANCES,
    write_image,
)


@pytest.mark.parametrize(
    "coding",
    [
        BINARY,
        INSTANCES | {"ignore": 9},
        BRATS | {"comment": "an unknown key"},
        COLORED | {"ignore": [1, 2, 3]},
        {"kind": "values", "values": [0, 1, 2], "names": ["background", "cup", "disc"]},
    ],
)
def test_schema_round_trips_through_config_and_pickle(coding):
    schema = LabelSchema.from_config(coding)
    assert schema.to_config() == coding
    assert {pickle.loads(pickle.dumps(schema))} == {schema}
    assert schema.ignore_index == (IGNORE_INDEX if "ignore" in coding else None)
    assert schema.is_binary == (coding == BINARY)


def test_classes_default_to_generated_names_and_must_match_encoding():
    assert LabelSchema.from_config(GAPPED_VALUES).classes == ("background", "class 1", "class 2", "class 4")
    assert LabelSchema.from_config(COLORED).classes[1] == "colour ff0000"
    with pytest.raises(InputError, match=r"3 classes.*has 2"):
        LabelSchema.from_config(BINARY, ["background", "a", "b"])


def test_regions_are_foreground_classes_or_nested_brats_regions():
    assert LabelSchema.binary("polyp").regions == {"polyp": [1]}
    assert BRATS_SCHEMA.regions == {"whole tumour": [1, 2, 3], "tumour core": [1, 3], "enhancing tumour": [3]}


def test_description_states_class_and_ignore_values():
    schema = LabelSchema.from_config({"kind": "values", "values": [0, 7], "ignore": 9}, ["background", "liver"])
    assert schema.describe() == "The masks hold 2 classes: 0 is background, 7 is liver. Pixels of value 9 are ignored."


@pytest.mark.parametrize(
    ("schema", "name", "expected"),
    [
        (BRATS_SCHEMA, " Necrotic_Core", 1),
        (BRATS_SCHEMA, "Segment_1", None),
        (LabelSchema.binary("polyp"), "Segment_2", 1),
        (LabelSchema.binary("polyp"), "ulcer", None),
        (LabelSchema.binary(), "ulcer", 1),
        (LabelSchema.binary(), "Background", 0),
    ],
)
def test_find_class_index_matches_normalized_and_default_names(schema, name, expected):
    assert schema.find_class_index(name) == expected


def test_predicted_values_extend_schema_only_when_consecutive(tmp_path):
    schema = LabelSchema.from_config({"kind": "values", "values": [0, 1, 2]}, ["background", "disc", "cup"])
    extended = schema.with_predicted_classes([write_image(tmp_path / "a.png", CLASSES)])
    assert extended.classes == ("background", "disc", "cup", "class 3")
    assert extended.to_config() == {"kind": "values", "values": [0, 1, 2, 3]}
    assert schema.with_predicted_classes([write_image(tmp_path / "b.png", BLOB * 5)]) is schema
    assert BRATS_SCHEMA.with_predicted_classes([tmp_path / "a.png"]) is BRATS_SCHEMA


def test_predicted_palette_extends_colors_or_raises(tmp_path):
    paths = [tmp_path / "a.png"]
    write_mask(paths[0], CLASSES, GEOMETRY, COLORED)
    schema = LabelSchema.from_config({"kind": "colors", "colors": COLORS[[0, 1, 3]].tolist()})
    assert schema.with_predicted_classes(paths) == LabelSchema.from_config(COLORED)
    for coding in ({"kind": "values", "values": [0, 2, 4]}, {"kind": "colors", "colors": [[0, 0, 0], [1, 2, 3]]}):
        with pytest.raises(InputError, match=r"a\.png: its model has 4 classes"):
            LabelSchema.from_config(coding).with_predicted_classes(paths)
