from medseg_monai.training.progress import Progress


def test_fraction_follows_the_nearer_limit():
    assert Progress(total_steps=100, budget_seconds=60, step=10, seconds=25, setup_seconds=10).fraction == 0.5
    assert Progress(total_steps=100, budget_seconds=60, step=80, seconds=25).fraction == 0.8


def test_setup_consumes_at_most_half_of_the_time_limit():
    assert Progress(budget_seconds=60, seconds=15, setup_seconds=500).fraction == 0.5
