import shutil

import pytest

from medseg_monai.errors import InputError
from medseg_monai.evaluation import score_directories, write_results
from medseg_monai.evaluation.outputs import EVALUATION_FILENAMES, validate_output_dir

from ..compatibility.support import FIXTURES_DIR
from .helpers import make_score

USER_FILES = {
    "cases.csv": "case,subset,dice,jaccard,comment\na,,1,1,reviewed\n",
    "metrics.json": '{"format_version": 1, "auc": 0.9}',
    "report.html": "<!doctype html><h1>Results</h1>",
}


@pytest.mark.parametrize("name", USER_FILES)
def test_user_file_is_rejected_before_scoring_and_preserved(tmp_path, name):
    (tmp_path / name).write_text(USER_FILES[name])
    with pytest.raises(InputError, match=f"{name} exists"):
        score_directories(tmp_path / "absent", tmp_path / "absent", tmp_path)
    with pytest.raises(InputError, match=f"{name} exists"):
        write_results([make_score("a", 1, 2)], tmp_path, title="Test")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: USER_FILES[name]}


def test_current_and_released_outputs_are_replaced(tmp_path):
    output_dir = shutil.copytree(FIXTURES_DIR / "images/bundle/eval", tmp_path / "eval")
    for trained_on in (True, False, False):
        write_results([make_score("a", 1, 2, trained_on=trained_on)], output_dir, title="Test")
    assert {path.name for path in output_dir.iterdir()} == set(EVALUATION_FILENAMES)


def test_output_dir_below_a_file_is_rejected_and_a_new_one_is_not_created(tmp_path):
    validate_output_dir(tmp_path / "new" / "nested")
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    for output_dir in (tmp_path / "file", tmp_path / "file" / "nested"):
        with pytest.raises(InputError, match="Cannot write to the output directory"):
            validate_output_dir(output_dir)
