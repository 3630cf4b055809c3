import pytest

from medseg_monai.data.discovery.stems import PATIENT_WORDS, learn_common_stems, parse_keyword_stem

SURNAMES = ["abel", "berg", "cruz", "diaz", "eng", "fox", "gray", "hall", "ito", "jung", "kim", "lee"]


@pytest.mark.parametrize("patient_count", [3, 12])
@pytest.mark.parametrize(
    ("template", "variants"),
    [
        ("102{:02}_{}", ["left", "right"]),
        ("{1}_{0}", ["left", "right"]),
        ("A{}-slice{}", range(20)),
        ("A{}slice{}", range(3)),
        ("frame{1}_A{0}", range(3)),
        ("{}{}", "LR"),
        ("img_{:03}{}", ["", "_flip", "_rot90", "_aug1"]),
        ("TCGA_CS_49{:02}_19960816_{}", range(20)),
        ("2020-0{1}-15_77{0:02}_x", [1, 2, 3]),
        ("site1_880{:02}_{}", range(4)),
    ],
)
def test_common_stem_identifies_patient(template, variants, patient_count):
    stems = [template.format(patient, variant) for patient in range(patient_count) for variant in variants]
    keys = learn_common_stems(stems)
    expected = [key for key in keys[:: len(variants)] for _ in variants]
    assert keys == expected
    assert len(set(keys) - {None}) == patient_count


@pytest.mark.parametrize("template", ["{0}_{1}", "{2}_{1}", "site{3}_{0}_{1}", "scan {0} ({1})"])
def test_many_short_prefixes_identify_patients(template):
    stems = [template.format(n, view, name, n % 6) for n, name in enumerate(SURNAMES) for view in range(3)]
    assert len(set(learn_common_stems(stems)) - {None}) == len(SURNAMES)


@pytest.mark.parametrize(
    "templates",
    [
        ["img_{:03}"],
        ["{}"],
        ["frame_{}"],
        ["benign ({})", "malignant ({})", "normal ({})"],
        [f"{name}_{{}}" for name in ("glioma", "meningioma", "pituitary", "normal", "cyst", "abscess")],
        ["ISIC_{:07}", "ISIC_1{:06}"],
        ["2019_{}", "2020_{}", "2021_{}"],
        ["0_{}", "1_{}"],
        [f"center{number}_{{}}" for number in range(8)],
        ["1.2.840.{}.7"],
        ["IMG_20200101_12{:04}"],
        ["study2019_{}_raw"],
    ],
)
def test_counters_and_categories_give_no_common_stem(templates):
    stems = [template.format(number) for template in templates for number in range(40)]
    assert set(learn_common_stems(stems)) == {None}


@pytest.mark.parametrize(
    ("stem", "expected"),
    [("P12-slice3", "p12"), ("CT_Patient_01_3", "patient_01"), ("uk_sub-1_x", "uk_sub-1"), ("crop12", None)],
)
def test_keyword_stem_ends_at_patient_number(stem, expected):
    assert parse_keyword_stem(stem, PATIENT_WORDS) == expected
