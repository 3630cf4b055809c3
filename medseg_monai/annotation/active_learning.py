"""Selecting the next image to label."""

import logging
import random
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import find_input_error
from .model import AnnotationModel

logger = logging.getLogger(__name__)

# Uncertainties are at least 0, so scored images rank first, then unscored ones, then unreadable ones.
UNSCORED_PRIORITY, UNREADABLE_PRIORITY = -0.5, -1.0


class SelectedSample(NamedTuple):
    """The image to label next.

    Attributes:
        case_id: its id.
        uncertainty: its score, or None if it has not been scored.
        scored_count: the number of candidates that have a score.
        candidate_count: the number of images that it was selected from.
    """

    case_id: str
    uncertainty: float | None
    scored_count: int
    candidate_count: int


class UncertaintySampler:
    """Selects the most uncertain image, and repeats none until every image has been selected."""

    def __init__(self, model: AnnotationModel) -> None:
        self.model = model
        self._selected_ids: set[str] = set()

    def select_next(self, image_paths: Mapping[str, str], max_seconds: float) -> SelectedSample | None:
        """Select the next image. Ties are broken at random, and so is the choice before the first training.

        Args:
            image_paths: the file of each unlabeled case, by id.
            max_seconds: the time limit for scoring more images. At least one is scored, and scores are kept until the
                weights change.

        Returns:
            The selection, or None if ``image_paths`` is empty.
        """
        if not image_paths:
            return None
        if self._selected_ids >= image_paths.keys():
            self._selected_ids.clear()
        candidates = [case_id for case_id in image_paths if case_id not in self._selected_ids]
        random.shuffle(candidates)
        if self.model.is_trained:
            self._score_images([image_paths[case_id] for case_id in candidates], max_seconds)
        known = self.model.uncertainties
        scores = {case_id: known[image_paths[case_id]] for case_id in candidates if image_paths[case_id] in known}
        selected_id = max(candidates, key=lambda case_id: scores.get(case_id, UNSCORED_PRIORITY))
        self._selected_ids.add(selected_id)
        return SelectedSample(selected_id, scores.get(selected_id), len(scores), len(candidates))

    def _score_images(self, paths: Sequence[str], max_seconds: float) -> None:
        self.model.load_weights()
        deadline = time.monotonic() + max_seconds
        for path in (path for path in paths if path not in self.model.uncertainties):
            try:
                # This caches the proposal: if only one image is scored in time, its mask is the next request.
                self.model.get_proposal(path)
            except Exception as error:
                if not (cause := find_input_error(error)):
                    raise
                logger.warning("%s", cause)
                self.model.uncertainties[path] = UNREADABLE_PRIORITY
            if time.monotonic() > deadline:
                return
