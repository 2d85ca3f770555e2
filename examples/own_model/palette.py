"""A model from outside the package, with an input of its own: it sees only a histogram of colours."""

import numpy as np
from PIL.Image import Image
from torch import nn

from vqa.models import Batch, Classifier, Input, ModelConfig, ModelOutput, PictureInput

LEVELS = 4  # of red, green and blue


class ColourHistogram(PictureInput):
    name = "colours"

    def compute(self, picture: Image) -> np.ndarray:
        counts, _ = np.histogramdd(np.asarray(picture).reshape(-1, 3), LEVELS, [(0, 256)] * 3)
        return np.sqrt(counts.ravel() / counts.sum()).astype(np.float32)

    def describe(self) -> dict:
        return {"levels": LEVELS}


class Palette(Classifier):
    def __init__(self, config: ModelConfig, width: int = 32) -> None:
        super().__init__(config)
        self.words = nn.EmbeddingBag(len(self.vocabulary.words), width, padding_idx=0)
        self.bilinear = nn.Bilinear(width, LEVELS**3, self.vocabulary.classes)

    @classmethod
    def inputs(cls, parts: dict) -> list[Input]:
        return [ColourHistogram()]

    def forward(self, batch: Batch) -> ModelOutput:
        return ModelOutput(self.bilinear(self.words(batch.questions.tokens), batch.inputs["colours"]))
