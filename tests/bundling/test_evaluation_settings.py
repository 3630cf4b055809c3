import shutil

import pytest

from medseg_monai.bundling.run import run_bundle
from medseg_monai.errors import InputError

from ..helpers.bundles import evaluate_bundle
from ..helpers.cli import run_medseg


@pytest.mark.parametrize(
    ("name", "value"), [("fold", 1), ("test_fraction", 0.5), ("split#split_seed", 3), ("tiled", 1)]
)
def test_training_setting_is_rejected_by_both_commands(tmp_path, trained, kvasir, name, value):
    with pytest.raises(InputError, match=f"{name} is .* but the model was trained with"):
        run_medseg("evaluate", trained, "--output", tmp_path, f"--{name}", value)
    with pytest.raises(InputError, match="but the model was trained with"):
        evaluate_bundle(trained, kvasir, output_dir=tmp_path, **{name: value})
    assert not list(tmp_path.iterdir())


def test_settings_of_the_training_run_and_the_paper_overlay_are_accepted(tmp_path, trained, kvasir):
    bundle = shutil.copytree(trained, tmp_path / "bundle")
    run_medseg("evaluate", bundle, "--epochs", "40")
    run_bundle(bundle, "evaluation", ["paper.json"], dataset_dir=kvasir)
