import pytest

from medseg_monai.training import CosineSchedule, PlateauSchedule


def test_cosine_schedule_warms_up_then_anneals():
    factors = [CosineSchedule(0.2).compute_factor(progress, []) for progress in (0, 0.2, 0.6, 1)]
    assert factors == pytest.approx([0.1, 1, 0.5, 0])


def test_plateau_schedule_decays_after_patience_validations():
    scores = [0.5, 0.4, 0.5, 0.6, 0.1, 0.1, 0.1, 0.1]
    factors = [PlateauSchedule(0.5, patience=2).compute_factor(0, scores[:count]) for count in range(9)]
    assert factors == [1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125]
