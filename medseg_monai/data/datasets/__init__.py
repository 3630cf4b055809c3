"""The registry of public datasets. To add one, write a module that defines ``DATASETS``, and list it here."""

from . import brats, busi, ddti, isic, nuclei, polyp
from .base import DatasetInfo

DATASETS: dict[str, DatasetInfo] = {
    dataset.name: dataset for module in (polyp, isic, busi, ddti, nuclei, brats) for dataset in module.DATASETS
}
