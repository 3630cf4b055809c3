from contextlib import ExitStack

import pytest
import torch
from ignite.engine import Engine, Events

from medseg_monai.training.handlers import ThreadCountHandler, thread_count
from medseg_monai.training.loop import TrainingEvents


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(thread_count, "CHECK_INTERVAL_SECONDS", 0)
    engine = Engine(lambda engine, batch: None)
    engine.register_events(*TrainingEvents)
    engine.state.device, engine.exit_stack = torch.device("cpu"), ExitStack()
    ThreadCountHandler().attach(engine)
    torch.set_num_threads(8)
    yield engine
    torch.set_num_threads(1)


def simulate_idle_cores(monkeypatch, core_count):
    monkeypatch.setattr(thread_count, "measure_parallel_seconds", lambda count: 1 if count <= core_count else 25)


@pytest.mark.parametrize(("idle_count", "expected"), [(8, 8), (7, 6), (3, 3), (1, 1)])
def test_thread_count_follows_idle_cores_and_is_restored(engine, monkeypatch, idle_count, expected):
    engine.fire_event(TrainingEvents.SETUP)
    for event, core_count, expected_count in (
        (Events.STARTED, idle_count, expected),
        (TrainingEvents.ENCODING_STARTED, 8, 8),
        (Events.ITERATION_STARTED, idle_count, expected),
    ):
        simulate_idle_cores(monkeypatch, core_count)
        engine.fire_event(event)
        assert torch.get_num_threads() == expected_count
    engine.exit_stack.close()
    assert torch.get_num_threads() == 8


def test_omp_num_threads_disables_adjustment(engine, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    simulate_idle_cores(monkeypatch, 1)
    engine.fire_event(TrainingEvents.SETUP)
    engine.fire_event(Events.ITERATION_STARTED)
    assert torch.get_num_threads() == 8
