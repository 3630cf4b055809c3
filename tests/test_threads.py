import threading

import pytest
import torch

from medseg_monai.threads import map_in_threads


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


def test_map_in_threads_divides_torch_threads_and_preserves_order(two_threads):
    barrier = threading.Barrier(2, timeout=30)

    def process_item(number):
        barrier.wait()
        return number, torch.get_num_threads()

    assert list(map_in_threads(process_item, range(6))) == [(number, 1) for number in range(6)]
    later = []
    thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
    thread.start()
    thread.join()
    assert later == [torch.get_num_threads()] == [2]
