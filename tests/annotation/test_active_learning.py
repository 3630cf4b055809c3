from unittest.mock import patch

from medseg_monai.annotation.active_learning import UncertaintySampler
from medseg_monai.annotation.model import AnnotationModel

from ..helpers.bundles import run_inference
from .clients import read_uncertainty_ranking, write_images


def list_image_paths(directory):
    return {path.stem: str(path) for path in directory.iterdir()}


def test_order_matches_run_inference_with_unreadable_image_last(tmp_path, trained):
    studies = write_images(tmp_path / "studies")
    expected = read_uncertainty_ranking(run_inference(trained, studies, tmp_path / "out"))
    (studies / "corrupt.png").write_bytes(b"not an image")
    sampler = UncertaintySampler(AnnotationModel(trained))
    actual = [sampler.select_next(list_image_paths(studies), 99).case_id for _ in range(9)]
    assert actual == [*expected, "corrupt", expected[0]]
    assert sampler.select_next({}, 99) is None


def test_proposal_of_last_scored_image_is_cached(tmp_path, trained):
    image_paths, model = list_image_paths(write_images(tmp_path / "studies")), AnnotationModel(trained)
    model.load_weights()
    with patch.object(model.segmenter, "infer", wraps=model.segmenter.infer) as infer:
        sample = UncertaintySampler(model).select_next(image_paths, max_seconds=0)
        assert model.get_proposal(image_paths[sample.case_id]).uncertainty == sample.uncertainty
    assert (infer.call_count, sample.scored_count, sample.candidate_count) == (1, 1, len(image_paths))
