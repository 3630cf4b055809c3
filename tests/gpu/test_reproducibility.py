"""CUDA graphs and resuming must not change what training computes.

Some backward kernels are nondeterministic, so the comparisons have a tolerance.
"""

import copy
import signal
from collections import defaultdict
from itertools import count
from unittest.mock import patch

import pytest
import torch

from medseg_monai.devices import autocast
from medseg_monai.losses import SupervisedLoss
from medseg_monai.networks import DinoSegNet, FMBFFNet, FusedAttentionNet
from medseg_monai.training import Trainer
from medseg_monai.training.cuda_graphs import use_cuda_graphs
from medseg_monai.workflows.new import create_bundle

from .helpers import METHODS, NETWORKS, compute_relative_error, count_graph_replays, run_training

STEP_COUNT = 30
INTERRUPTED_STEP = 20
LOSS_TOLERANCE = 0.1


@pytest.fixture(
    scope="module",
    params=[
        pytest.param((network, method), id=f"{network}-{method}", marks=pytest.mark.xdist_group(f"{network}-{method}"))
        for method in METHODS
        for network in NETWORKS
    ],
)
def reference_run(request, data_root, tmp_path_factory):
    """The network, the method and the losses of an uninterrupted run without CUDA graphs."""
    network, method = request.param
    bundle = tmp_path_factory.mktemp("reference") / "bundle"
    create_bundle(bundle, data_root / "images", network)
    with count_graph_replays() as replay:
        curves = run_training(bundle, STEP_COUNT, method=method, **{"train#trainer#cuda_graphs": False})
    assert not replay.called
    return network, method, curves


def test_resumed_default_run_matches_uninterrupted_eager_run(reference_run, data_root, tmp_path, record_property):
    network, method, expected_curves = reference_run
    bundle, run_iteration, step_counter = tmp_path / "bundle", Trainer._iteration, count(1)
    create_bundle(bundle, data_root / "images", network)

    def run_iteration_with_signal(*arguments):
        if next(step_counter) == INTERRUPTED_STEP:
            signal.raise_signal(signal.SIGINT)
        return run_iteration(*arguments)

    with patch.object(Trainer, "_iteration", run_iteration_with_signal), count_graph_replays() as replay:
        with pytest.raises(SystemExit, match=str(128 + signal.SIGINT)):
            run_training(bundle, STEP_COUNT, method=method)
        curves = run_training(bundle, STEP_COUNT, method=method, resume=True)
    assert next(step_counter) == STEP_COUNT + 1
    assert replay.call_count == (0 if method == "cross_level" else 2 * STEP_COUNT)
    actual, expected = ({point["step"]: point["loss"] for point in points} for points in (curves, expected_curves))
    record_property("loss_errors", [round(actual[step] / expected[step] - 1, 4) for step in expected])
    assert actual == pytest.approx(expected, rel=LOSS_TOLERANCE)


@pytest.mark.parametrize("amp", [False, True], ids=["float32", "mixed_precision"])
@pytest.mark.parametrize(
    ("network_class", "arguments"),
    [(FMBFFNet, {}), (DinoSegNet, {"unfrozen_blocks": 12, "clicks": True}), (FusedAttentionNet, {"size": "small"})],
    ids=NETWORKS,
)
def test_graph_gradients_match_eager_gradients(network_class, arguments, amp, record_property):
    torch.manual_seed(0)
    device = torch.device("cuda")
    eager = network_class(**arguments).to(device, memory_format=torch.channels_last)
    graphed, optimizer = copy.deepcopy(eager), torch.optim.SGD(eager.parameters(), lr=0.01)

    def run_pass(network, image):
        torch.manual_seed(0)
        network.zero_grad()
        with autocast(device, amp):
            logits = network(image).float()
            loss = SupervisedLoss()(logits, (image[:, :1] > 0.5).to(torch.uint8))
        loss.backward()
        gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
        return {"logits": [logits], "gradients": gradients, "buffers": list(network.buffers())}

    # Each step has new inputs and weights, and the first graph is replayed again after the second is captured.
    images = [torch.rand(size, 3, 128, 128, device=device) for size in (4, 4, 8, 4)]
    errors, noise = defaultdict(list), defaultdict(list)
    with use_cuda_graphs(graphed):
        for image in images:
            graphed.load_state_dict(eager.state_dict())
            control = copy.deepcopy(eager)
            expected, repeated, actual = (run_pass(network, image) for network in (eager, control, graphed))
            for name in expected:
                errors[name].append(compute_relative_error(actual[name], expected[name]))
                noise[name].append(compute_relative_error(repeated[name], expected[name]))
            optimizer.step()
    for name in errors:
        record_property(name, f"graph {max(errors[name]):.1e}, repeated eager {max(noise[name]):.1e}")
    for name in errors:
        assert max(errors[name]) < 1e-3 + 3 * max(noise[name]), name
