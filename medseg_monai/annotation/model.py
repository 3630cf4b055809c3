"""A bundle's current model, with a cache of its latest proposals."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import numpy as np
import torch
from torch import Tensor

from ..data import compute_digest
from ..data.formats import Geometry
from ..errors import InputError
from ..inference import Segmenter
from ..model import WEIGHTS_FILENAME, ModelInfo, read_bundle_config
from ..networks.click_refiner import ClickContext, ClickRefiner
from ..networks.protocols import SupportsClicks, get_click_refiner
from ..transforms.slicing import as_volume, get_slices

PROPOSAL_CACHE_SIZE = 2


@dataclass
class Proposal:
    """The prediction for one image, with what is needed to correct it from clicks. A 2D image is a single slice.

    Attributes:
        geometry: the grid of the preprocessed case, whose slice axis can differ from that of ``read_header``.
        image: the network's input, float32 ``(C, D, h, w)``.
        logits: float32 ``(K, D, h, w)``.
        mask: uint8 class indices of ``geometry.shape``.
        uncertainty: the score of ``run inference``'s uncertainty.csv, from 0 to 1.
        click_contexts: the click refiner's inputs by slice index, for the slices that have been encoded.
    """

    geometry: Geometry
    image: Tensor
    logits: Tensor
    mask: np.ndarray
    uncertainty: float
    click_contexts: dict[int, ClickContext] = field(default_factory=dict)


class AnnotationModel:
    """Holds the ``Segmenter`` of a bundle, and replaces it whenever training replaces the weights.

    Args:
        bundle: a bundle directory, which may be untrained.

    Attributes:
        info: the model's description; before the first training, that of the untrained model.
        uncertainties: the uncertainty of each image path that the current weights have predicted.

    Raises:
        InputError: ``bundle`` is a packed zip, or is not a bundle.
    """

    def __init__(self, bundle: Path) -> None:
        if bundle.is_file():
            raise InputError(
                f"The bundle {bundle} is a file; expected a directory, because annotation trains the bundle and "
                "writes into it. If it is a packed zip, extract it first."
            )
        config = read_bundle_config(bundle, "inference")
        self.bundle = bundle
        self.info: ModelInfo = config.get_parsed_content("model")
        self.weights_path = Path(config.get_parsed_content("ckpt_dir")) / WEIGHTS_FILENAME
        self.uncertainties: dict[str, float] = {}
        # Clicks need intermediate features, which only the torch runtime exposes.
        self._settings = {"runtime": "torch"} if "runtime" in config else {}
        self._weights_version: tuple[int, int] | None = None
        self._proposals: dict[str, Proposal] = {}

    @property
    def is_trained(self) -> bool:
        """Whether the bundle has weights."""
        return self.weights_path.is_file()

    @property
    def refiner(self) -> ClickRefiner | None:
        """The loaded network's click refiner. Refiners train on whole images, so a tiled model has none."""
        return None if self.info.tiled else get_click_refiner(self.segmenter.network)

    def load_weights(self) -> None:
        """Build ``segmenter`` and clear the caches, unless the weights are unchanged since the last call.

        Raises:
            InputError: the bundle is untrained, or its weights do not match its network.
        """
        if not self.is_trained:
            raise InputError(f"The bundle {self.bundle} is untrained. Submit at least one label, then train.")
        stat = self.weights_path.stat()
        if (version := (stat.st_ino, stat.st_mtime_ns)) != self._weights_version:
            self.segmenter = Segmenter.from_bundle(self.bundle, **self._settings)
            self.info, self._weights_version = self.segmenter.model, version
            self._proposals, self.uncertainties = {}, {}

    def get_proposal(self, path: str) -> Proposal:
        """Return the current weights' proposal for the image file at ``path``, from the cache if possible."""
        self.load_weights()
        # The key is the content, because a client may upload the same image under a new name with every click.
        digest = compute_digest({"id": path, "image": path})
        proposal = self._proposals.pop(digest, None) or self._compute_proposal(path)
        self.uncertainties[path] = proposal.uncertainty
        self._proposals = dict([*self._proposals.items(), (digest, proposal)][-PROPOSAL_CACHE_SIZE:])
        return proposal

    @torch.inference_mode()
    def get_click_context(self, proposal: Proposal, slice_index: int) -> ClickContext:
        """Return the input of ``refiner``, which must exist, for one slice. The encoder runs at most once a slice."""
        if slice_index not in proposal.click_contexts:
            image = get_slices(proposal.image, [slice_index])
            features = cast(SupportsClicks, self.segmenter.network).encode(image)
            proposal.click_contexts[slice_index] = ClickRefiner.compute_context(features, image)
        return proposal.click_contexts[slice_index]

    @torch.inference_mode()
    def _compute_proposal(self, path: str) -> Proposal:
        case = self.segmenter.preprocess(path)
        image = case["image"].to(self.segmenter.device)
        click_contexts: dict[int, ClickContext] = {}

        def forward_and_capture(batch: Tensor) -> Tensor:
            network = cast(SupportsClicks, self.segmenter.network)
            features = network.encode(batch)
            if not click_contexts:  # The inferer passes the unflipped image first.
                click_contexts[0] = ClickRefiner.compute_context(features, batch)
            return network.decode(features, batch)[0]

        # For any other shape the inferer may pad, tile or slice, and the features would not align with the image.
        can_capture = self.refiner is not None and image.shape[1:] == self.info.size
        logits = self.segmenter.infer(image[None], forward_and_capture if can_capture else None)[0]
        result = self.segmenter.postprocess(case, logits)
        uncertainty = result.get("uncertainty", 0.0)
        return Proposal(
            case["geometry"], as_volume(image), as_volume(logits), result["pred"], uncertainty, click_contexts
        )
