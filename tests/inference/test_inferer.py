import math

import pytest
import torch
from monai.inferers import sliding_window_inference

from medseg_monai.inference import SegmentationInferer
from medseg_monai.model import Ensemble


def test_flip_and_ensemble_average_probabilities():
    def segment_one_corner(x):
        logits = torch.zeros(len(x), 2, 2, 2)
        logits[:, 1, 0, 0] = math.log(9)
        return logits

    averaged = SegmentationInferer(flip=True)(torch.rand(1, 1, 2, 2), segment_one_corner).softmax(1)
    torch.testing.assert_close(averaged[0, 1], torch.full((2, 2), (0.9 + 3 * 0.5) / 4))
    logits = torch.tensor([0, math.log(9)]).view(1, 2, 1, 1)
    assert Ensemble([torch.nn.Identity(), torch.nn.Threshold(99, 0)])(logits).softmax(1)[0, 1] == pytest.approx(0.7)


@pytest.mark.parametrize("shape", [(5, 7), (16, 13), (9, 50), (28, 21), (29, 22), (61, 5), (40, 47)])
@torch.no_grad()
def test_tiling_equals_sliding_window_inference(shape):
    torch.manual_seed(0)
    network, images = torch.nn.Conv2d(2, 3, 5, padding=2), torch.rand(3, 2, *shape)

    def forward(batch):
        return network(batch.contiguous(memory_format=torch.channels_last))

    expected = sliding_window_inference(images, (16, 12), 8, forward, overlap=0.25, mode="gaussian")
    assert torch.equal(SegmentationInferer(tile_size=(16, 12))(images, network), expected)


@pytest.mark.parametrize("tile_size", [None, (4, 4)])
@pytest.mark.parametrize("nonblank", [[], [1, 2, 5]])
def test_blank_slices_are_background(tile_size, nonblank):
    volume = torch.zeros(1, 1, 7, 6, 5)
    volume[:, :, nonblank] = 1
    logits = SegmentationInferer(tile_size=tile_size, batch_size=2)(volume, lambda x: torch.cat([x, x + 1], 1))
    assert torch.equal(logits.argmax(1), volume[:, 0].long())


def test_small_image_is_padded_by_reflection_as_in_training():
    tiles = []
    inferer = SegmentationInferer(tile_size=(2, 8), padding="reflection")
    image = torch.tensor([1.0, 2]).expand(1, 1, 2, 2)
    torch.testing.assert_close(inferer(image, lambda tile: tiles.append(tile) or tile), image)
    assert tiles[0][0, 0, 0].tolist() == [2, 2, 1, 1, 2, 2, 1, 1]
