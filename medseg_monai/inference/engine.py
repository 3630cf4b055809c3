"""One pass of a ``Segmenter`` over a dataset, shared by prediction and evaluation."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from monai.data import Dataset
from monai.engines import Evaluator
from monai.inferers import Inferer
from torch import Tensor, nn
from tqdm import tqdm

from ..data.formats import read_header
from ..devices import all_gather_objects, barrier, get_rank, get_world_size, initialize_device
from ..errors import InputError
from ..evaluation.outputs import validate_output_dir
from ..model import ModelInfo
from ..threads import capture_input_error, map_in_threads
from ..transforms import RestoreMaskd
from .segmenter import CaseTransform, Segmenter

MAX_READ_AHEAD_VALUES = 40_000_000  # of an input. Up to five are in memory at once; a BraTS case has 36 million.


@dataclass(frozen=True)
class Job:
    """A case on its way through an engine. ``result`` is that of ``process_case``, or the error from loading.

    A deferred case is too large to read ahead: it is loaded and completed alone, when its result is due.
    """

    index: int
    case: Any = None
    is_batchable: bool = False
    logits: Tensor | None = None
    result: Any = None
    is_done: bool = False
    is_deferred: bool = False


def _batch_jobs(jobs: Iterable[Job], batch_size: int) -> Iterator[list[Job]]:
    """Group batchable jobs. Any other job is yielded alone, and may overtake them."""
    batch: list[Job] = []
    for job in jobs:
        if not job.is_batchable:
            yield [job]
            continue
        batch.append(job)
        if len(batch) == batch_size:
            yield batch
            batch = []
    if batch:
        yield batch


class CaseEngine(Evaluator):
    """Predicts this rank's shard of a dataset, and passes each case to ``process_case``.

    An unreadable file does not stop the others. The arguments not listed here are those of ``Segmenter``.

    Args:
        dataset: the cases. Its transform is the preprocessing.
        output_dir: where the results are written.
        val_handlers: MONAI handlers. ``state.output`` is the postprocessed case.
    """

    def __init__(
        self,
        *,
        device: str | torch.device,
        dataset: Dataset,
        model: ModelInfo,
        model_dirs: Sequence[str | Path],
        network: nn.Module,
        inferer: Inferer,
        postprocessing: CaseTransform,
        output_dir: str | Path,
        val_handlers: Sequence[Any] | None = None,
        runtime: str = "torch",
    ) -> None:
        self.device = initialize_device(device)
        self.dataset = dataset
        self.shard = range(get_rank(), len(dataset), get_world_size())
        super().__init__(
            self.device, self._run_jobs(), epoch_length=len(self.shard), val_handlers=val_handlers, decollate=False
        )
        self.model = model
        self.model_dirs = model_dirs
        self.network = network
        self.runtime = runtime
        self.has_handlers = bool(val_handlers)  # Only handlers need a case once it is done.
        self.inferer = inferer
        self.postprocessing = postprocessing
        self.output_dir = Path(output_dir)
        self.results: list[tuple[int, Any]] = []

    def process_case(self, case: dict[str, Any]) -> Any:
        """Return the small result to keep of a postprocessed case. Several threads call this at once."""
        raise NotImplementedError

    def prepare_outputs(self) -> None:
        """Called on rank 0 once the model is loaded and all ranks have finished their checks, before any case runs."""

    def run_cases(self) -> tuple[list[Any], list[InputError]]:
        """Run the pass, and return the results and the loading errors of all ranks, in dataset order."""
        if not len(self.dataset):
            raise InputError("There are no input images. Pass --dataset_dir.")
        # Built here, since MONAI also instantiates the engine to check a bundle that has no weights yet.
        self.segmenter = Segmenter(
            model=self.model,
            model_dirs=self.model_dirs,
            network=self.network,
            preprocessing=self.dataset.transform,
            inferer=self.inferer,
            postprocessing=self.postprocessing,
            device=self.device,
            runtime=self.runtime,
        )
        jobs = self._run_jobs()
        self.data_loader, self.results = jobs, []
        validate_output_dir(self.output_dir)
        self.output_dir.mkdir(parents=True, exist_ok=True)  # It holds the temporary files of large cases.
        barrier()  # No rank writes before all have finished their checks.
        if get_rank() == 0:
            self.prepare_outputs()
        barrier()
        if self.shard:
            with closing(jobs):
                super().run()
        results = [result for _, result in sorted(chain.from_iterable(all_gather_objects(self.results)))]
        errors = [result for result in results if isinstance(result, InputError)]
        return [result for result in results if not isinstance(result, InputError)], errors

    def _iteration(self, engine: Any, batchdata: Any) -> Any:
        self.results.append((batchdata.index, batchdata.result))
        return batchdata.case

    def _run_jobs(self) -> Generator[Job, None, None]:
        with closing(map_in_threads(self._read_ahead, self.shard)) as loaded:
            started = map(self._start_batch, _batch_jobs(loaded, self.segmenter.batch_size))
            with closing(map_in_threads(self._complete_batch, started)) as completed:
                jobs = map(self._run_deferred, chain.from_iterable(completed))
                yield from tqdm(jobs, total=len(self.shard), unit="case", disable=True if get_rank() else None)

    def _read_ahead(self, index: int) -> Job:
        header = capture_input_error(read_header, self.dataset.data[index]["image"])
        if not isinstance(header, InputError):  # The loader reports that error, unless it reads other formats.
            # A 2D image that is resized keeps its channels in float32 only at the network's size.
            channels = self.model.in_channels if header.geometry.is_volume or self.model.tiled else 1
            if channels * math.prod(header.geometry.shape) > MAX_READ_AHEAD_VALUES:
                return Job(index, is_deferred=True)
        return self._load_job(index)

    def _run_deferred(self, job: Job) -> Job:
        return self._complete_batch([self._load_job(job.index)])[0] if job.is_deferred else job

    def _load_job(self, index: int) -> Job:
        case = capture_input_error(self.dataset.__getitem__, index)
        if isinstance(case, InputError):
            return Job(index, result=case, is_done=True)
        last_step = (getattr(self.postprocessing, "transforms", None) or [None])[-1]
        # If only process_case sees the probabilities, their sum over the foreground classes suffices.
        merges_classes = type(last_step) is RestoreMaskd and not self.has_handlers
        case = {**case, "temporary_dir": self.output_dir, "merges_classes": merges_classes}
        return Job(index, case, is_batchable=self.segmenter.is_batchable(case))

    def _start_batch(self, batch: list[Job]) -> list[Job]:
        """Do the main thread's part of a batch; workers complete the rest.

        Volumes and large images are completed here, one at a time, to bound memory. For small images a GPU is fed
        from here and only workers wait for it, while a CPU is faster with batches in parallel.
        """
        if not batch[0].is_batchable:
            return self._complete_batch(batch)
        return batch if self.device.type == "cpu" else self._infer_batch(batch)

    def _infer_batch(self, batch: list[Job]) -> list[Job]:
        if not batch[0].is_batchable or batch[0].logits is not None:
            return batch
        logits = self.segmenter.infer_cases([job.case for job in batch])
        return [replace(job, logits=job_logits) for job, job_logits in zip(batch, logits, strict=True)]

    def _complete_batch(self, batch: list[Job]) -> list[Job]:
        return [self._complete_job(job) for job in self._infer_batch(batch)]

    def _complete_job(self, job: Job) -> Job:
        if job.is_done or job.is_deferred:
            return job
        case = self.segmenter.postprocess(
            job.case, self.segmenter.infer_case(job.case) if job.logits is None else job.logits
        )
        if not self.has_handlers:  # Scoring a volume needs the memory that its image takes.
            job.case.clear()
            case.pop("image", None)
        return Job(job.index, case if self.has_handlers else None, result=self.process_case(case), is_done=True)
