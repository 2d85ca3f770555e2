"""The benchmarks' official scorers: strings in, numbers from 0 to 1 out."""

from vqa.metrics.consensus import vqa_accuracy
from vqa.metrics.scoring import Scoring
from vqa.metrics.wu_palmer import wups

__all__ = ["Scoring", "vqa_accuracy", "wups"]
