"""Count FusedAttentionNet's parameters and FLOPs in all eleven cases, and time a training step of the small size.

FLOPs are those of one forward pass on a 3 x 256 x 256 image: two for each multiply-add in convolutions, linear layers
and attention, window padding included. Normalisation, activations, softmax and bilinear sampling are not counted.

    python benchmarks/network_sizes.py
"""

import argparse
import time

import torch

from medseg_monai.networks.cost import count_flops, count_parameters
from medseg_monai.networks.fused_attention.network import CASES, FusedAttentionNet

# Millions of parameters in the paper's Table 3.
PUBLISHED_PARAMETER_COUNTS = (18.91, 37.16, 23.74, 22.05, 24.31, 23.46, 45.89, 39.58, 17.47, 38.56, 49.97)


def format_cost(size: str, case: int) -> str:
    network = FusedAttentionNet(3, 2, size=size, case=case)
    return f"{count_parameters(network) / 1e6:.2f} | {count_flops(network, (3, 256, 256)) / 1e9:.2f}"


def measure_step_milliseconds(batch_size: int, image_size: int, bfloat16: bool) -> float:
    """Return the minimum CPU time of five forward and backward passes."""
    network = FusedAttentionNet(3, 2, size="small").to(memory_format=torch.channels_last)
    images = torch.rand(batch_size, 3, image_size, image_size).contiguous(memory_format=torch.channels_last)
    times = []
    for _ in range(5):
        start = time.process_time()
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            logits = network(images)
        logits.float().square().mean().backward()
        times.append(time.process_time() - start)
    return 1000 * min(times)


def main() -> None:
    argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter).parse_args()
    torch.set_num_threads(1)
    print("| case | branches | the paper, M | `paper`, M | `paper`, GFLOPs | `small`, M | `small`, GFLOPs |")
    print("| --- " * 7 + "|")
    for (case, branches), published in zip(CASES.items(), PUBLISHED_PARAMETER_COUNTS, strict=True):
        costs = " | ".join(format_cost(size, case) for size in ("paper", "small"))
        print(f"| {case} | {', '.join(branches)} | {published} | {costs} |")
    print("\n`small`, forward and backward on one thread, ms for each 256x256 image in a batch of 8:")
    for bfloat16 in (False, True):
        image_ms, patches_ms = (
            measure_step_milliseconds(8, 256, bfloat16) / 8,
            measure_step_milliseconds(8 * 16, 64, bfloat16) / 8,
        )
        print(f"{'bfloat16' if bfloat16 else 'float32'}: {image_ms:.1f} whole, {patches_ms:.1f} as 16 patches")


if __name__ == "__main__":
    main()
