import pytest

from medseg_monai.annotation.model import AnnotationModel

from ..helpers.bundles import make_bundle, train_bundle


@pytest.fixture(scope="session")
def refiner_bundle(tmp_path_factory, kvasir):
    """A trained bundle with a click refiner."""
    bundle = make_bundle(tmp_path_factory.mktemp("refiner"), model="dino", unfrozen_blocks=0, cached_views=4)
    train_bundle(bundle, kvasir, epochs=50, **{"train#trainer#click_share": 1})
    return bundle


@pytest.fixture(scope="session")
def brats_info(tmp_path_factory):
    """The ``ModelInfo`` of an untrained BraTS bundle."""
    return AnnotationModel(make_bundle(tmp_path_factory.mktemp("brats"), "brats")).info
