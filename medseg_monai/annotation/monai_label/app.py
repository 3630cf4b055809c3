"""The MONAI Label app: the model, training and active learning behind the interfaces that its server calls."""

from pathlib import Path
from typing import Any

from monailabel.interfaces.app import MONAILabelApp
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask
from monailabel.tasks.activelearning.random import Random

from ... import __version__
from ...errors import find_input_error
from ..active_learning import UncertaintySampler
from ..model import AnnotationModel
from ..training import DEFAULT_MAX_MINUTES, list_training_methods, train_model
from .datastore import StudyDatastore
from .protocol import get_label_values, handle_inference_request, parse_integers, parse_training_options

DEFAULT_SCORING_SECONDS = 3


class SegmentationTask(InferTask):
    """Returns a proposal, corrected by the request's clicks if it has any."""

    def __init__(self, model: AnnotationModel, infer_type: InferType, description: str) -> None:
        # With dimension 3, 3D Slicer sends all clicks of a segment, whichever axis the volume is sliced along.
        super().__init__(infer_type, get_label_values(model.info.classes), 3, description)
        self.model = model

    def is_valid(self) -> bool:
        return self.model.is_trained

    def get_path(self, validate: bool = True) -> str:
        return str(self.model.weights_path)

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        return handle_inference_request(self.model, request)


class TrainingTask(TrainTask):
    """Trains the bundle on the datastore."""

    def __init__(self, model: AnnotationModel) -> None:
        super().__init__("Train on the submitted labels and the unlabeled images")
        self.model = model
        self.methods = list_training_methods(model.bundle)

    def config(self) -> dict[str, Any]:
        """Return the options that clients display. The first entry of a list is the default."""
        return {"max_minutes": DEFAULT_MAX_MINUTES, "method": self.methods, "from_current_model": True}

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, Any]:
        try:
            train_model(self.model, datastore.list_cases(), **parse_training_options(request))
        except Exception as error:
            # Clients display the last lines of the output, which should be the message rather than chained tracebacks.
            raise find_input_error(error) or error from None
        return {}


class UncertaintyStrategy(Strategy):
    """Selects the unlabeled image with the highest uncertainty."""

    def __init__(self, model: AnnotationModel) -> None:
        super().__init__("The unlabeled image with the highest uncertainty")
        self.sampler = UncertaintySampler(model)

    def info(self) -> dict[str, Any]:
        return super().info() | {"config": {"max_seconds": DEFAULT_SCORING_SECONDS}}

    def __call__(self, request: dict[str, Any], datastore: StudyDatastore) -> dict[str, Any]:
        (max_seconds,) = parse_integers("max_seconds", [request.get("max_seconds", DEFAULT_SCORING_SECONDS)], (1,))
        image_paths = {image_id: datastore.get_image_path(image_id) for image_id in datastore.get_unlabeled_images()}
        if (sample := self.sampler.select_next(image_paths, max_seconds)) is None:
            return {}
        return {
            "id": sample.case_id,
            "uncertainty": sample.uncertainty,
            "ranked": sample.scored_count,
            "waiting": sample.candidate_count,
        }


class MedsegApp(MONAILabelApp):
    """Serves the bundle directory ``conf["bundle"]`` on the images in ``studies``."""

    def __init__(self, app_dir: str, studies: str, conf: dict[str, str]) -> None:
        self.model = AnnotationModel(Path(conf["bundle"]))
        # The app lists the labels itself, so that 3D Slicer creates their segments before a model exists.
        labels = self.model.info.classes[1:]
        super().__init__(app_dir, studies, conf, "medseg-monai", self.model.bundle.name, __version__, labels)

    def init_datastore(self) -> StudyDatastore:
        return StudyDatastore(self.studies, self.model)

    def init_infers(self) -> dict[str, InferTask]:
        return {
            "segmentation": SegmentationTask(self.model, InferType.SEGMENTATION, "Propose a mask"),
            "clicks": SegmentationTask(self.model, InferType.DEEPGROW, "Correct the proposal with clicks"),
        }

    def init_trainers(self) -> dict[str, TrainTask]:
        return {"segmentation": TrainingTask(self.model)}

    def init_strategies(self) -> dict[str, Strategy]:
        return {"uncertainty": UncertaintyStrategy(self.model), "random": Random()}

    def on_init_complete(self) -> None:
        if self.model.is_trained:
            self.model.load_weights()
        super().on_init_complete()

    def datastore(self) -> StudyDatastore:
        self._datastore.refresh_if_changed()
        return self._datastore

    def info(self) -> dict[str, Any]:
        self._datastore.refresh_if_changed()
        return super().info()

    def infer(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        image_id = request["image"]
        if Path(image_id).is_absolute():  # An uploaded file.
            return super().infer(request, datastore)
        # The base class would resolve the id to a file or directory of that name in the working directory first.
        result = super().infer({**request, "image": self.datastore().get_image_path(image_id)})
        if request.get("save_label") and result["file"]:
            tag, label_info = request.get("label_tag", "original"), {"params": result["params"]}
            result["label"] = self.datastore().save_label(image_id, result["file"], tag, label_info)
        return result

    def infer_wsi(self, request: dict[str, Any], datastore: Any = None) -> dict[str, Any]:
        """Handle QuPath's route. The base class would tile the region, which a model of whole images cannot use."""
        return self.infer({**request, "output": request.get("output") or "json"}, datastore)
