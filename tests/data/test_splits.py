import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from medseg_monai.data import duplicates, split_cases
from medseg_monai.errors import InputError

from ..helpers.datasets import make_image, save_image

DEFAULT_OPTIONS = {"seed": 0, "test_fraction": 0.2, "val_fraction": 0.1}


def make_cases(count, prefix="c", **keys):
    """Return cases whose files do not exist, which split_cases must accept."""
    return [{"id": f"{prefix}{n}", "image": f"{prefix}{n}.png", "label": "absent.png", **keys} for n in range(count)]


def get_ids(cases):
    return {case["id"] for case in cases}


def get_sizes(split):
    return len(split.train), len(split.val), len(split.test), len(split.unlabeled)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.none() | st.integers(0, 40), st.integers(0, 9)), min_size=1, max_size=120),
    st.integers(0, 5),
    st.sampled_from([0.05, 0.7, 1.0]),
    st.randoms(use_true_random=False),
)
def test_splits_are_disjoint_complete_and_grouped(rows, seed, fraction, random):
    cases = make_cases(len(rows))
    for case, (group, has_label) in zip(cases, rows, strict=True):
        if group is not None:
            case["group"] = f"p{group}"
        if not has_label:
            del case["label"]
    options = {**DEFAULT_OPTIONS, "seed": seed, "labeled_fraction": fraction}
    split = split_cases(cases, **options)
    assigned = split.train + split.val + split.test + split.unlabeled
    assert len(get_ids(assigned)) == len(assigned)
    training, val, test = (
        {case["group"] for case in split_members if "group" in case}
        for split_members in (split.train + split.unlabeled, split.val, split.test)
    )
    assert not (training & val or training & test or val & test)
    assert all(case.get("group") in val | test for case in cases if case["id"] not in get_ids(assigned))
    assert all("label" in case for case in split.train + split.val + split.test)
    assert not any("label" in case for case in split.unlabeled)
    assert len(split.train) >= min(2, sum("label" in case for case in cases))
    assert not any("digest" in case for case in cases)
    random.shuffle(cases)
    assert split_cases(cases, **options) == split


def test_labeled_fraction_includes_validation():
    cases = make_cases(900, split="train") + make_cases(100, "t", split="test")
    small_split, large_split, reseeded_split = (
        split_cases(cases, **{**DEFAULT_OPTIONS, "seed": seed}, labeled_fraction=fraction)
        for fraction, seed in ((0.0222, 0), (0.2, 0), (0.2, 1))
    )
    assert get_sizes(small_split) == (20, 0, 100, 880)
    assert get_sizes(large_split) == (162, 18, 100, 720)
    assert (
        get_ids(small_split.train)
        < get_ids(large_split.train + large_split.val)
        != get_ids(reseeded_split.train + reseeded_split.val)
    )
    assert get_sizes(split_cases(make_cases(10, split="train"), **DEFAULT_OPTIONS, labeled_fraction=0.001)) == (
        2,
        0,
        0,
        8,
    )


def test_validation_requires_fifty_labels_unless_predefined():
    assert get_sizes(split_cases(make_cases(49, split="train"), **DEFAULT_OPTIONS)) == (49, 0, 0, 0)
    assert get_sizes(split_cases(make_cases(50, split="train"), **DEFAULT_OPTIONS)) == (45, 5, 0, 0)
    cases = make_cases(16, split="train") + make_cases(4, "v", split="val")
    assert get_sizes(split_cases(cases, **DEFAULT_OPTIONS)) == (16, 4, 0, 0)
    assert get_sizes(split_cases(cases, **DEFAULT_OPTIONS, labeled_fraction=0.5)) == (8, 2, 0, 8)
    assert get_sizes(split_cases(make_cases(10, split="val"), **DEFAULT_OPTIONS)) == (8, 0, 2, 0)


def test_test_split_depends_only_on_split_seed_and_is_stable_under_new_files():
    cases = make_cases(110)
    test = get_ids(split_cases(cases[:100], **DEFAULT_OPTIONS).test)
    assert len(test) == 20
    assert get_ids(split_cases(cases[:100], **{**DEFAULT_OPTIONS, "seed": 7}, labeled_fraction=0.1).test) == test
    assert get_ids(split_cases(cases[:100], **DEFAULT_OPTIONS, split_seed=1).test) != test
    extended_test = get_ids(split_cases(cases, **DEFAULT_OPTIONS).test) & get_ids(cases[:100])
    assert extended_test <= test or test <= extended_test


def test_min_cases_for_test_disables_only_the_sampled_test_split():
    options = {**DEFAULT_OPTIONS, "min_cases_for_test": 50}
    assert get_sizes(split_cases(make_cases(49), **options)) == (49, 0, 0, 0)
    assert get_sizes(split_cases(make_cases(50), **options)) == (40, 0, 10, 0)
    assert get_sizes(split_cases(make_cases(8) + make_cases(2, "t", split="test"), **options)) == (8, 0, 2, 0)
    assert get_sizes(split_cases(make_cases(10), **options, fold=0, fold_role="test")) == (8, 0, 2, 0)


def test_each_subset_gets_a_test_split():
    cases = (
        make_cases(20, "d", subset="D")
        + make_cases(4, "m", subset="M", split="train")
        + make_cases(1, subset="M", split="test")
    )
    assert sorted(case["subset"] for case in split_cases(cases, **DEFAULT_OPTIONS).test) == ["D"] * 4 + ["M"]


@pytest.mark.parametrize("role", ["val", "test"])
def test_folds_partition_cases(role):
    cases = [{**case, "group": f"p{n // 2}"} for n, case in enumerate(make_cases(20, split="train"))]
    cases += make_cases(5, "t", split="test")
    held_out = [getattr(split_cases(cases, **DEFAULT_OPTIONS, fold=fold, fold_role=role), role) for fold in range(5)]
    assert sorted(case["id"] for split_members in held_out for case in split_members) == sorted(
        get_ids(cases if role == "test" else cases[:20])
    )
    assert {len(split_members) for split_members in held_out} == {5 if role == "test" else 4}
    assert sum(len({case["group"] for case in split_members if "group" in case}) for split_members in held_out) == 10


def test_split_does_not_separate_duplicates(tmp_path):
    cases = []
    for n in range(8):
        save_image(tmp_path / f"{n}.png", make_image(str(n)))
        shutil.copy(tmp_path / f"{n}.png", tmp_path / f"{n}-bytes.png")
        save_image(tmp_path / f"{n}-pixels.bmp", make_image(str(n)))
        Image.fromarray(make_image(str(n)) // 2).resize((128, 96)).crop((1, 1, 128, 96)).save(
            tmp_path / f"{n}-near.jpg"
        )
    cases = [{"id": path.name, "image": str(path), "label": "absent.png"} for path in tmp_path.iterdir()]
    for fold in range(4):
        test = split_cases(cases, **DEFAULT_OPTIONS, fold=fold, folds=4, fold_role="test").test
        assert (len(test), len({case["id"][0] for case in test})) == (8, 2)


def test_inherently_similar_images_are_split(tmp_path):
    for n in range(10):
        save_image(tmp_path / f"{n}.png", make_image("atlas") // 2 + make_image(str(n), np.zeros((48, 64), bool)) // 4)
    cases = [{"id": path.name, "image": str(path), "label": "absent.png"} for path in tmp_path.iterdir()]
    assert get_sizes(split_cases(cases, **DEFAULT_OPTIONS)) == (8, 0, 2, 0)


def test_split_excludes_test_cases_from_unlabeled(tmp_path):
    def write_case(name, content_seed, **keys):
        save_image(tmp_path / name, make_image(content_seed))
        return {"id": Path(name).stem, "image": str(tmp_path / name), **keys}

    cases = [
        write_case("a.png", "a", label="x", split="train"),
        write_case("b.png", "b", label="x", split="train"),
        write_case("copy.png", "t", label="x", split="train"),
        write_case("t.png", "t", label="x", split="test", group="p1"),
        write_case("same patient.png", "c", group="p1"),
        write_case("test without a mask.png", "d", split="test"),
    ]
    extra = [
        write_case("more/t.jpg", "t"),
        write_case("more/d.bmp", "d"),
        write_case("more/a.png", "new", label="x"),
        cases[1],
    ]
    split = split_cases(cases, **DEFAULT_OPTIONS, unlabeled=extra)
    assert {
        split_name: [case["id"] for case in split_members] for split_name, split_members in vars(split).items()
    } == {
        "train": ["a", "b"],
        "val": [],
        "test": ["t"],
        "unlabeled": ["unlabeled/a"],
    }


def test_published_split_is_kept_and_decodes_no_image(monkeypatch, caplog):
    monkeypatch.setattr(duplicates, "compute_descriptor", lambda case: pytest.fail("decoded an image"))
    cases = make_cases(60, split="train") + make_cases(5, "v", split="val") + make_cases(5, "t", split="test")
    cases = [{**case, "dataset": "polyp", "group": "video 1"} for case in cases]
    assert get_sizes(split_cases(cases, **DEFAULT_OPTIONS)) == (60, 5, 5, 0)
    assert "in training and held out: video 1" in caplog.text


@pytest.mark.parametrize("has_test_masks", [True, False])
def test_user_split_excludes_held_out_patients_from_training(caplog, has_test_masks):
    cases = make_cases(6, split="train") + make_cases(2, "v", split="val") + make_cases(1, "t", split="test")
    for index, group in ((0, "a"), (6, "a"), (1, "b"), (7, "b"), (8, "b")):
        cases[index]["group"] = group
    if not has_test_masks:
        del cases[8]["label"]
    split = split_cases(cases, **DEFAULT_OPTIONS)
    assert (get_ids(split.train), get_ids(split.val), split.unlabeled) == ({"c2", "c3", "c4", "c5"}, {"v0"}, [])
    assert "2 of 6 training cases share a patient or an image with a held-out case: c0, c1" in caplog.text


def test_user_split_that_mostly_leaks_is_an_error():
    cases = make_cases(6, split="train", group="a") + make_cases(1, "t", split="test", group="a")
    with pytest.raises(InputError, match=r"6 of 6 training cases.*keep_predefined_split"):
        split_cases(cases, **DEFAULT_OPTIONS)
    assert get_sizes(split_cases(cases, **DEFAULT_OPTIONS, keep_predefined_split=True)) == (6, 0, 1, 0)


def test_mirrored_test_image_is_excluded_from_training_and_unlabeled(tmp_path):
    images = {name: make_image(name) for name in "abct"}
    images |= {"mirrored": np.fliplr(images["t"]), "rotated": np.rot90(images["t"])}
    cases = {}
    for name, pixels in images.items():
        save_image(tmp_path / f"{name}.png", pixels)
        split_name = "test" if name == "t" else "train"
        cases[name] = {"id": name, "image": str(tmp_path / f"{name}.png"), "label": "x", "split": split_name}
    unlabeled = [cases.pop("rotated"), cases.pop("c")]
    split = split_cases(cases.values(), **DEFAULT_OPTIONS, unlabeled=unlabeled)
    assert (get_ids(split.train), get_ids(split.unlabeled)) == ({"a", "b"}, {"c"})


def test_stored_split_is_restored_although_groups_changed():
    cases = make_cases(120)
    split = split_cases(cases, **DEFAULT_OPTIONS, labeled_fraction=0.7)
    stored = {name: {case["id"]: case["digest"] for case in members} for name, members in vars(split).items()}
    regrouped = [{**case, "group": f"p{index // 3}"} for index, case in enumerate(make_cases(125))]
    restored = split_cases(regrouped, **DEFAULT_OPTIONS, stored_split=stored)
    assert list(map(get_ids, vars(restored).values())) == list(map(get_ids, vars(split).values()))
    assert not any("label" in case for case in restored.unlabeled)
    with pytest.raises(InputError, match="'c0', which is now missing or modified"):
        split_cases(cases[1:], **DEFAULT_OPTIONS, stored_split=stored)


@pytest.mark.parametrize(
    "invalid_options",
    [
        {"labeled_fraction": 20},
        {"labeled_fraction": 0},
        {"test_fraction": 1},
        {"val_fraction": "0,1"},
        {"seed": 0.5},
        {"fold": 5},
        {"fold": True},
        {"folds": 1},
        {"min_cases_for_test": -1},
        {"folds": 11, "fold": 0},
        {"fold_role": "train"},
    ],
)
def test_invalid_argument_error_names_parameter(invalid_options):
    with pytest.raises(InputError, match=f"^{next(iter(invalid_options))} is"):
        split_cases(make_cases(10), **{**DEFAULT_OPTIONS, **invalid_options})
