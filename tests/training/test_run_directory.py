import pytest
from filelock import FileLock

from medseg_monai.model import ModelInfo
from medseg_monai.storage import read_json
from medseg_monai.training import DatasetSplit, SliceDataset, Trainer
from medseg_monai.training.data.training_data import TrainingData
from medseg_monai.training.run_directory import RunDirectory

from ..helpers.bundles import get_error_message, train_bundle
from .helpers import assert_same_weights, read_training_record


class SimulatedKill(BaseException):
    """Ends a run without a checkpoint."""


def raise_kill(*args, **kwargs):
    raise SimulatedKill


def test_run_directory_holds_config_split_curves_and_events(trained):
    (run_dir,) = (trained / "runs").iterdir()
    assert read_json(run_dir / "config.json")["epochs"] == 40
    record = read_json(trained / "models" / "records" / f"{run_dir.name}.json")
    assert read_json(run_dir / "split.json") == record["split"]
    assert read_json(run_dir / "curves.json") == record["curves"]
    assert read_json(run_dir / "versions.json").keys() == {"medseg-monai", "monai", "torch", "numpy"}
    assert len(list(run_dir.glob("tensorboard/events*"))) == 1


def test_resume_ignores_checkpoints_of_other_ckpt_dirs(tmp_path, bundle, kvasir):
    train_bundle(bundle, kvasir, resume=True, ckpt_dir=tmp_path / "other")
    assert read_json(next(tmp_path.glob("other/records/*")))["steps"] < 5
    train_bundle(bundle, kvasir, resume=True, epochs=41)
    assert len(list(bundle.glob("runs/*"))) == 2


def test_concurrent_run_with_same_ckpt_dir_is_rejected(bundle, trained, kvasir):
    with FileLock(bundle / "models" / ".lock"):
        assert "Another training run holds the lock" in get_error_message(train_bundle, bundle, kvasir)
    assert_same_weights(bundle, trained)
    assert len(list(bundle.glob("runs/*"))) == 1


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (DatasetSplit, "_select_cases"),
        (TrainingData, "validate_cases"),
        (SliceDataset, "load_samples"),
        (Trainer, "_iteration"),
    ],
)
def test_run_killed_before_first_checkpoint_resumes_from_step_zero(bundle, kvasir, monkeypatch, owner, name):
    (old_run_dir,) = (bundle / "runs").iterdir()
    old_checkpoint = (old_run_dir / "checkpoint.pt").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(SimulatedKill):
        patch.setattr(owner, name, raise_kill)
        train_bundle(bundle, kvasir)
    (run_dir,) = set((bundle / "runs").iterdir()) - {old_run_dir}
    train_bundle(bundle, kvasir, resume=True)
    assert ModelInfo.read(bundle).run == run_dir.name
    assert read_training_record(bundle)["steps"] == 2
    assert (old_run_dir / "checkpoint.pt").read_bytes() == old_checkpoint


def test_registered_run_is_latest_whatever_the_names_of_older_runs(bundle):
    old_run_dir = next((bundle / "runs").iterdir()).rename(bundle / "runs" / "first attempt")
    for epochs in (2, 3):
        RunDirectory(bundle / "runs", bundle / "models", resume=False, config={"epochs": epochs}).register()
    run_dir = RunDirectory(bundle / "runs", bundle / "models", resume=True, config={})
    with run_dir.open():
        assert not run_dir.has_checkpoint
        assert read_json(run_dir.config_path) == {"epochs": 3}
    assert set((bundle / "runs").iterdir()) == {old_run_dir, run_dir.path}
