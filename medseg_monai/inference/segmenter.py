"""The one prediction path, shared by the Python API, the engines and the annotation server."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from monai.transforms import Compose
from torch import Tensor, nn

from ..data import find_inputs
from ..data.formats import scan_from_array
from ..devices import get_mixed_precision_dtype, initialize_device
from ..errors import InputError, find_input_error
from ..model import ModelInfo, load_network, read_bundle_config
from ..transforms import LoadScand
from ..transforms.blocks import Band, LazyLogits, Logits, assemble_bands, iterate_bands
from ..transforms.disk_arrays import is_large
from ..transforms.restore import RestoreMaskd, Uncertaintyd, reduce_logits
from .inferer import SegmentationInferer
from .prediction import Prediction
from .runtimes import Forward, create_runtime

logger = logging.getLogger(__name__)

CaseTransform = Callable[[dict[str, Any]], dict[str, Any]]
ImageInput = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | np.ndarray | Tensor

BATCH_SIZE = 4
MAX_BATCHED_PIXELS = 512 * 512  # A larger image occupies all cores, and a batch of them would take much memory.


@contextmanager
def _unwrap_input_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise find_input_error(error) or error from None


def _is_streamable(transform: Any) -> bool:
    return type(transform) in (Uncertaintyd, RestoreMaskd)  # A subclass may override __call__.


def _validate_logits(logits: Tensor, source: Any) -> None:
    if logits.sum().isnan():
        raise InputError(
            f"The network's output for {source} is NaN. Unless --amp false helps, the weights are damaged."
        )


class Segmenter:
    """A trained model with its preprocessing and postprocessing.

    Example::

        segmenter = Segmenter.from_bundle("my_bundle")
        mask = segmenter.predict("image.png").mask

    Args:
        model: the content of model.json.
        model_dirs: where the weights are. Several directories form an ensemble.
        network: receives the weights in ``model_dirs[0]``.
        preprocessing, inferer, postprocessing: the components of inference.json with these ids.
        device: ``cpu``, ``cuda`` or ``cuda:N``.
        runtime: ``torch``, ``onnx`` or ``cuda_graph``.
    """

    def __init__(
        self,
        *,
        model: ModelInfo,
        model_dirs: Sequence[str | Path],
        network: nn.Module,
        preprocessing: CaseTransform,
        inferer: Inferer,
        postprocessing: CaseTransform,
        device: str | torch.device,
        runtime: str = "torch",
    ) -> None:
        loaders = [step for step in getattr(preprocessing, "transforms", ()) if isinstance(step, LoadScand)]
        if model.plan and any(loader.plan is None for loader in loaders):
            raise InputError(
                f"The model in {model_dirs[0]} has a preprocessing plan, which this bundle's configs do not apply. "
                "Use the model in the bundle that trained it."
            )
        self.model = model
        self.preprocessing = preprocessing
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.device = initialize_device(device)
        self.network = load_network(model, model_dirs, network)
        self._forward = create_runtime(self.network, runtime, self.device)
        self.uses_amp = getattr(inferer, "amp", False) and get_mixed_precision_dtype(self.device) is not None
        # In float32 on a CPU, a batch takes as long as its images one by one.
        self.batch_size = BATCH_SIZE if self.device.type != "cpu" or (self.uses_amp and runtime == "torch") else 1

    @classmethod
    def from_bundle(cls, bundle: str | os.PathLike[str], **settings: Any) -> "Segmenter":
        """Build the components of a trained bundle's inference.json. Configs are code: use only bundles you trust.

        Args:
            bundle: a bundle directory or a packed zip.
            settings: overrides for inference.json, such as ``device``, ``flip``, ``runtime`` or ``ensemble``.

        Raises:
            InputError: ``bundle`` is not a trained bundle, or a setting is invalid.
        """
        config = read_bundle_config(Path(bundle), "inference")
        for name, value in settings.items():
            if name not in config:
                raise InputError(f"inference.json has no setting {name!r}. See the top of that file for its settings.")
            if isinstance(config[name], bool) and not isinstance(value, bool):
                raise InputError(f"{name} is {value!r}; expected True or False.")
            if name == "ensemble" and not isinstance(value, list | tuple):
                raise InputError(f"ensemble is {value!r}; expected a list of bundles.")
            # MONAI would read a string as config syntax, but leaves a Path alone.
            config[name] = list(map(Path, value)) if name == "ensemble" else Path(value) if "_dir" in name else value
        ids = {name: name for name in ("model", "model_dirs", "preprocessing", "inferer", "postprocessing", "device")}
        ids |= {"network": "network_def"} | ({"runtime": "runtime"} if "runtime" in config else {})
        with _unwrap_input_errors():
            return cls(**{name: config.get_parsed_content(id_) for name, id_ in ids.items()})

    def predict(self, image: ImageInput, *, affine: np.ndarray | None = None) -> Prediction:
        """Segment one image or volume, exactly as ``run inference`` does, without writing a file.

        Args:
            image: a file; the directory of a DICOM series or a BraTS case; a list of files, one for each channel; or
                an array with the values that the file would hold, not rescaled. An array is ``(H, W)`` or
                ``(H, W, C)`` with colors in RGB order or, given ``affine``, ``(X, Y, Z)`` or ``(X, Y, Z, C)``.
            affine: a volume's 4 x 4 matrix from array indices to RAS millimeters, as nibabel gives it.

        Returns:
            The mask, the probabilities and the uncertainty.

        Raises:
            InputError: the file cannot be read, or the array has the wrong shape, dtype or channel count.
        """
        with _unwrap_input_errors():
            case = self.preprocess(image, affine=affine)
            logits = self.infer_case(case)
            case = self.postprocess(case, logits)
        if deviations := case.get("warnings"):
            logger.warning("The mask of %s may be wrong: %s.", case["source"], "; ".join(deviations))
        return Prediction(case, logits, self.model.classes, has_affine=affine is not None)

    def preprocess(self, image: ImageInput, *, affine: np.ndarray | None = None) -> dict[str, Any]:
        """Return a case whose ``image`` is the network's float32 input, ``(C, h, w)`` or ``(C, D, h, w)``.

        The arguments are those of ``predict``.
        """
        if isinstance(image, np.ndarray | Tensor):
            array = image.numpy(force=True) if isinstance(image, Tensor) else image
            return self.preprocessing({"image": scan_from_array(array, affine=affine, channels=self.model.in_channels)})
        paths: Sequence[Any] = image if isinstance(image, list | tuple) else [image]
        if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
            raise InputError(f"image is a {type(image).__name__}; expected a path, a list of paths or a NumPy array.")
        if affine is not None:
            raise InputError("affine was given with a file, which has its own. Pass affine only with an array.")
        files = [str(Path(path).expanduser()) for path in paths]
        if len(files) > 1 or not Path(files[0]).is_dir():
            return self.preprocessing({"image": files if len(files) > 1 else files[0]})
        cases = find_inputs(files[0], self.model.reader, channels=self.model.in_channels)
        if len(cases) != 1:
            raise InputError(
                f"{image} contains {len(cases)} images; expected one. For a directory, use medseg predict."
            )
        return self.preprocessing({"image": cases[0]["image"]})

    def is_batchable(self, case: dict[str, Any]) -> bool:
        """Return whether a preprocessed case is a small 2D image of the network's size, which can share a batch."""
        shape = case["image"].shape[1:]
        return shape == self.model.resize_to and shape.numel() <= MAX_BATCHED_PIXELS

    @torch.inference_mode()
    def infer(self, images: Tensor, forward: Forward | None = None) -> Tensor:
        """Compute logits.

        Args:
            images: preprocessed, ``(B, C, [D,] h, w)``.
            forward: replaces the network, for a caller that needs its intermediate features.

        Returns:
            float32 ``(B, K, [D,] h, w)``, on the device.
        """
        return self.inferer(images.to(self.device, non_blocking=True), forward or self._forward)

    def infer_cases(self, cases: Sequence[dict[str, Any]]) -> Sequence[Tensor]:
        """Return ``(K, [D,] h, w)`` logits for each of up to ``batch_size`` batchable cases, or for any single case."""
        images = [case["image"] for case in cases]
        if not self.is_batchable(cases[0]):
            return self.infer(images[0][None]).unbind()
        # The batch size affects rounding, so the batch is always full: no mask depends on the other inputs.
        return self.infer(torch.stack((images * self.batch_size)[: self.batch_size]))[: len(cases)].unbind()

    def infer_case(self, case: dict[str, Any]) -> Logits:
        """Return the ``(K, [D,] h, w)`` logits of one case: a tensor or, if that would be large, lazy logits."""
        shape = (len(self.model.classes), *case["image"].shape[1:])
        # Another inferer, or a subclass, may compute something else in its __call__.
        if is_large(shape) and type(self.inferer) is SegmentationInferer:
            return LazyLogits(shape, partial(self._infer_bands, self.inferer, case["image"], case["source"]))
        return self.infer_cases([case])[0]

    @torch.inference_mode()
    def _infer_bands(self, inferer: SegmentationInferer, image: Tensor, source: Any) -> Iterator[Band]:
        for band in inferer.infer_bands(image, self._forward, self.device):
            _validate_logits(band.logits, source)
            yield band

    @torch.inference_mode()
    def postprocess(self, case: dict[str, Any], logits: Logits) -> dict[str, Any]:
        """Return the case with ``pred``, uint8 class indices of ``geometry.shape``, from ``(K, [D,] h, w)`` logits.

        Lazy logits are reduced in one pass by the leading ``Uncertaintyd`` and ``RestoreMaskd``. If another transform
        precedes ``RestoreMaskd``, it receives them as a whole tensor, which on a CPU is backed by a temporary file.
        """
        if isinstance(logits, Tensor):
            for part in (band.logits for band in iterate_bands(logits)) if is_large(logits.shape) else [logits]:
                _validate_logits(part, case["source"])
            return self.postprocessing({**case, "pred": logits})
        if type(self.postprocessing) is Compose:
            leading: list[Any] = list(takewhile(_is_streamable, self.postprocessing.transforms))
            if leading and isinstance(leading[-1], RestoreMaskd):
                return self.postprocessing(reduce_logits({**case, "pred": logits}, leading), start=len(leading))
        slices = assemble_bands(iterate_bands(logits), (1, *logits.shape[1:])[-3:], case.get("temporary_dir"))
        return self.postprocessing({**case, "pred": slices.transpose(0, 1).reshape(logits.shape)})
