"""A LightningDataModule for each data set. `BaseDataModule` lists their arguments."""

from vqa.data.cocoqa import CocoQA
from vqa.data.custom import CustomDataset
from vqa.data.daquar import Daquar, DaquarReduced
from vqa.data.easy_vqa import EasyVQA
from vqa.data.slake import Slake
from vqa.data.visual7w import Visual7W
from vqa.data.vqa_challenge import VQA, VQA2
from vqa.data.vqa_med import VQAMed
from vqa.datamodules.base import BaseDataModule


class EasyVQADataModule(BaseDataModule):
    name = "easy_vqa"
    dataset_class = EasyVQA


class DAQUARDataModule(BaseDataModule):
    name = "daquar"
    dataset_class = Daquar


class DAQUARReducedDataModule(BaseDataModule):
    name = "daquar_reduced"
    dataset_class = DaquarReduced


class COCOQADataModule(BaseDataModule):
    name = "cocoqa"
    dataset_class = CocoQA


class VQADataModule(BaseDataModule):
    name = "vqa"
    dataset_class = VQA


class VQA2DataModule(BaseDataModule):
    name = "vqa2"
    dataset_class = VQA2


class Visual7WDataModule(BaseDataModule):
    name = "visual7w"
    dataset_class = Visual7W


class SLAKEDataModule(BaseDataModule):
    name = "slake"
    dataset_class = Slake


class VQAMedDataModule(BaseDataModule):
    name = "vqa_med"
    dataset_class = VQAMed


class CustomDataModule(BaseDataModule):
    """A table of your own, as in `CustomDataModule(questions="questions.csv", images="pictures")`."""

    name = "custom"
    dataset_class = CustomDataset
