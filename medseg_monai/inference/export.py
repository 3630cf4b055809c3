"""Export of a trained network to ONNX or TorchScript, with a JSON file that specifies its inputs and outputs."""

import hashlib
import io
import warnings
import zipfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..errors import InputError
from ..model import ModelInfo, find_model_directory, load_network
from ..storage import atomic_write, read_json, write_json
from .specification import INPUT_NAME, OUTPUT_NAME, describe_interface

ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
# torch.export treats a dimension of size 1 as a constant, so the example batch has two images.
EXAMPLE_BATCH_SIZE = 2
VERIFICATION_BATCH_SIZES = (1, 3)
# The largest accepted difference from the eager logits, as a fraction of the largest logit magnitude (at least 1).
RELATIVE_TOLERANCE = 1e-3


Forward = Callable[[Tensor], Tensor]


class Exporter(NamedTuple):
    """The functions that write and read one file format, and the packages that they import."""

    serialize: Callable[[nn.Module, Tensor], bytes]
    load: Callable[[bytes], Forward]
    packages: tuple[str, ...] = ()


def _serialize_onnx(network: nn.Module, example: Tensor) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    program = torch.onnx.export(
        network,
        (example,),
        dynamo=True,
        dynamic_shapes=[{0: "batch"}],
        input_names=[INPUT_NAME],
        output_names=[OUTPUT_NAME],
        verbose=False,
    )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # Each node's metadata holds a stack trace with absolute paths.
    return program.model_proto.SerializeToString()


def _load_onnx(content: bytes) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    return lambda images: torch.from_numpy(session.run([OUTPUT_NAME], {INPUT_NAME: images.numpy()})[0])


def _serialize_torchscript(network: nn.Module, example: Tensor) -> bytes:
    original, stripped = io.BytesIO(), io.BytesIO()
    torch.jit.save(torch.jit.script(network), original)
    with zipfile.ZipFile(original) as source, zipfile.ZipFile(stripped, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):  # These optional records hold the source files' absolute paths.
                target.writestr(zipfile.ZipInfo(name), source.read(name))
    return stripped.getvalue()


EXPORTERS = {
    "onnx": Exporter(_serialize_onnx, _load_onnx, ONNX_PACKAGES),
    "torchscript": Exporter(_serialize_torchscript, lambda content: torch.jit.load(io.BytesIO(content))),
}


def export_model(bundle: str | Path, output: str | Path, *, format: str) -> Path:
    """Write the trained network of a bundle as one file, and its specification as ``<output>.json``.

    The exported network maps preprocessed float32 images ``(B, C, H, W)`` to logits ``(B, K, H, W)``, for any batch
    size. ONNX fixes H and W at the model's ``image_size``. The file is compared with eager PyTorch before it is
    written, and contains no local paths.

    Args:
        bundle: a trained bundle directory, or a packed zip.
        output: the file to write. An existing file is replaced only if it is an unmodified earlier export.
        format: ``"onnx"`` or ``"torchscript"``.

    Returns:
        The path of the JSON specification.

    Raises:
        InputError: if ``format`` is unknown, a required package is missing, the bundle is untrained, an unrelated
            file would be overwritten, or the network cannot be exported with the same outputs.
    """
    if format not in EXPORTERS:
        raise InputError(f"format is {format!r}; expected one of {', '.join(EXPORTERS)}.")
    exporter = EXPORTERS[format]
    if missing := [name for name in exporter.packages if find_spec(name) is None]:
        raise InputError(f"format {format} requires packages that are not installed: pip install {' '.join(missing)}")
    output = Path(output)
    specification_path = Path(f"{output}.json")
    _validate_output(output, specification_path)

    model_dir = find_model_directory(bundle)
    model = ModelInfo.read(model_dir)
    network = load_network(model, [model_dir]).requires_grad_(False)
    content = _export_network(network, (model.in_channels, *model.size), format)

    specification = {
        "export": {"format": format, "sha256": hashlib.sha256(content).hexdigest(), "torch_version": torch.__version__},
        **describe_interface(model),
    }
    with atomic_write(output) as file:
        file.write(content)
        file.flush()
        write_json(specification_path, specification)  # If this fails, an earlier export stays complete.
    return specification_path


def _validate_output(output: Path, specification_path: Path) -> None:
    """Raise unless each path is free or belongs to an earlier export. This protects model.pt and model.json."""
    if output.is_dir():
        raise InputError(f"output is the directory {output}; expected a file path, such as {output / 'model.onnx'}.")
    remedy = "Choose another output path, or delete that file."
    recorded_digest = None
    if specification_path.exists():
        try:
            recorded_digest = read_json(specification_path)["export"]["sha256"]
        except (InputError, KeyError, TypeError) as error:
            raise InputError(f"{specification_path} exists and is not from an earlier export. {remedy}") from error
    if output.exists() and hashlib.sha256(output.read_bytes()).hexdigest() != recorded_digest:
        raise InputError(f"{output} exists and is not an unmodified earlier export. {remedy}")


def _export_network(network: nn.Module, image_shape: tuple[int, ...], format: str) -> bytes:
    """Serialize ``network``, reload it, and compare its logits with eager mode at other batch sizes."""
    exporter, generator = EXPORTERS[format], torch.Generator().manual_seed(0)
    example, *batches = (
        torch.rand(size, *image_shape, generator=generator) for size in (EXAMPLE_BATCH_SIZE, *VERIFICATION_BATCH_SIZES)
    )
    expected_logits = [network(batch) for batch in batches]
    if not all(logits.isfinite().all() for logits in expected_logits):
        raise InputError("The network's logits contain NaN or infinity; expected finite values. Train it again.")
    prefix = f"Cannot export {type(network).__name__} with format {format}"
    remedy = "Try the other format, or MONAI's export commands in docs/sharing.md."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They concern the exporters' internals; the result is verified below.
            content = exporter.serialize(network, example)
            forward = exporter.load(content)
            actual_logits = [forward(batch) for batch in batches]
    except Exception as error:  # torch.export, torch.jit and ONNX Runtime share no narrower base class.
        raise InputError(f"{prefix}: {str(error.__cause__ or error).strip()[:500]}\n{remedy}") from error
    for actual, expected in zip(actual_logits, expected_logits, strict=True):
        tolerance = RELATIVE_TOLERANCE * max(float(expected.abs().max()), 1)
        try:
            torch.testing.assert_close(actual, expected, atol=tolerance, rtol=0)
        except AssertionError as error:
            raise InputError(
                f"{prefix}: at batch size {len(expected)}, its logits differ from eager PyTorch's. {error}\n{remedy}"
            ) from error
    return content
