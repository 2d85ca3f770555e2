"""The models, as LightningModules, and what a new one is made from."""

from vqa.batching.batch import Batch
from vqa.batching.inputs import GridInput, Input, PictureInput, PixelInput
from vqa.checkpoint import ModelConfig
from vqa.features.pretrained import Pretrained
from vqa.models.base import Model
from vqa.models.classifier import Classifier
from vqa.models.ensemble import Ensemble
from vqa.models.guess import Guess
from vqa.models.memvqa import MemVQA
from vqa.models.recall import Recall
from vqa.models.san import SAN, Blind
from vqa.models.vlm import VLM
from vqa.nn.parts import ModelOutput
from vqa.result import Answer

__all__ = [
    "SAN",
    "VLM",
    "Answer",
    "Batch",
    "Blind",
    "Classifier",
    "Ensemble",
    "GridInput",
    "Guess",
    "Input",
    "MemVQA",
    "Model",
    "ModelConfig",
    "ModelOutput",
    "PictureInput",
    "PixelInput",
    "Pretrained",
    "Recall",
]
