"""Runtimes for a trained network: the values of the setting ``runtime``."""

import copy
import io
import threading
import warnings
from collections.abc import Callable

import torch
from monai.utils import optional_import
from torch import Tensor, nn

from ..errors import InputError

Forward = Callable[[Tensor], Tensor]

MAX_MEAN_MAGNITUDE = 4  # of a preprocessed image


class EagerRuntime:
    """Eager PyTorch. Each thread has its own modules with shared weights, since some networks are stateful."""

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.local = threading.local()

    def __call__(self, batch: Tensor) -> Tensor:
        if not hasattr(self.local, "network"):
            shared = {id(tensor): tensor for tensor in (*self.network.parameters(), *self.network.buffers())}
            self.local.network = copy.deepcopy(self.network, shared)
        return self.local.network(batch)


class StaticShapeRuntime:
    """Compiles the network for a single image of a fixed size, and splits batches, so that it compiles only once."""

    lock = threading.Lock()  # The exporter keeps global state.

    def __init__(self, network: nn.Module) -> None:
        self.network = network
        self.local = threading.local()

    def compile_forward(self, image: Tensor) -> Forward:
        raise NotImplementedError

    def __call__(self, batch: Tensor) -> Tensor:
        compiled, key = vars(self.local), f"{batch.shape[1:]} {torch.is_autocast_enabled(batch.device.type)}"
        if key not in compiled:
            with self.lock:
                compiled[key] = self.compile_forward(batch[:1])
        # A CUDA graph overwrites its output buffer at each replay.
        return torch.cat([compiled[key](image).clone() for image in batch.split(1)])


class OnnxRuntime(StaticShapeRuntime):
    """ONNX Runtime, always in float32. The export stays in memory, so it cannot outlive its weights."""

    def __init__(self, network: nn.Module) -> None:
        self.onnxruntime, has_runtime = optional_import("onnxruntime")
        if not (has_runtime and optional_import("onnx")[1]):
            raise InputError("runtime onnx needs two more packages: pip install onnx onnxruntime")
        super().__init__(network)
        self.exports: dict[torch.Size, bytes] = {}

    def export_graph(self, image: Tensor) -> bytes:
        file = io.BytesIO()
        with torch.inference_mode(False), torch.autocast("cpu", enabled=False), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The tracer warns that the size is fixed.
            # The tracing exporter takes a second or two, which is a fraction of the newer one's time.
            torch.onnx.export(self.network, (image.clone(),), file, input_names=["image"], dynamo=False)  # type: ignore[arg-type]
        return file.getvalue()

    def compile_forward(self, image: Tensor) -> Forward:
        if image.shape not in self.exports:
            self.exports[image.shape] = self.export_graph(image)
        options = self.onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = self.onnxruntime.InferenceSession(self.exports[image.shape], options, ["CPUExecutionProvider"])
        return lambda x: torch.from_numpy(session.run(None, {"image": x.contiguous().numpy()})[0])


class CudaGraphRuntime(StaticShapeRuntime):
    """Captures the network's kernels once and replays them in one launch. It needs no compiler."""

    def compile_forward(self, image: Tensor) -> Forward:
        graph, stream, static_input = torch.cuda.CUDAGraph(), torch.cuda.Stream(image.device), image.clone()
        # The graph would keep reading autocast's cached weights after they are freed.
        uncached = torch.autocast("cuda", enabled=torch.is_autocast_enabled("cuda"), cache_enabled=False)
        stream.wait_stream(torch.cuda.current_stream(image.device))
        with uncached, torch.cuda.device(image.device), torch.cuda.stream(stream):
            for _ in range(3):  # Warm-up: library initialization cannot be captured.
                self.network(static_input)
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                logits = self.network(static_input)

        def replay(x: Tensor) -> Tensor:
            static_input.copy_(x)
            graph.replay()
            return logits

        return replay


RUNTIMES: dict[str, dict[str, Callable[[nn.Module], Forward]]] = {
    "cpu": {"torch": EagerRuntime, "onnx": OnnxRuntime},
    "cuda": {"torch": EagerRuntime, "cuda_graph": CudaGraphRuntime},
}


def create_runtime(network: nn.Module, runtime: str, device: str | torch.device) -> Forward:
    """Move ``network`` to ``device``, and return a function that runs it there with the named ``runtime``."""
    device_type = torch.device(device).type
    choices = RUNTIMES.get(device_type, {"torch": EagerRuntime})
    if not isinstance(runtime, str) or runtime not in choices:
        raise InputError(f"runtime is {runtime!r}; on the device {device_type}, expected one of {', '.join(choices)}.")
    return choices[runtime](network.eval().to(device, memory_format=torch.channels_last))  # type: ignore[call-overload]


def with_runtime(network: nn.Module, runtime: str, device: str | torch.device) -> Forward:
    """Prepare a network for ``SegmentationInferer``, for a caller that does its own preprocessing.

    Args:
        network: a trained network. Its weights must not change afterwards.
        runtime: ``torch``, ``onnx`` (CPU) or ``cuda_graph`` (GPU).
        device: where to run it.

    Returns:
        A function from preprocessed ``(B, C, H, W)`` images to logits. Call it under ``torch.inference_mode()``; on a
        CPU, several threads may do so at once. It raises ``InputError`` if its first batch is plainly unscaled.
    """
    forward, is_validated = create_runtime(network, runtime, device), False

    def validate_and_forward(batch: Tensor) -> Tensor:
        nonlocal is_validated
        if not is_validated and (magnitude := float(batch.float().abs().mean())) > MAX_MEAN_MAGNITUDE:
            raise InputError(
                f"The images have a mean magnitude of {magnitude:.0f}; expected preprocessed values of about 0 to 1. "
                "Pass raw pixel values to Segmenter.predict, which applies the model's preprocessing."
            )
        is_validated = True  # Later batches are not checked, since that would synchronize a GPU.
        return forward(batch)

    return validate_and_forward
