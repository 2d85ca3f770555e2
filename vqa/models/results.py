"""A batch's answers with their reasons, for people to read."""

import numpy as np

from vqa.batching.batch import Batch
from vqa.models.base import Belief, Model, ranked_choices
from vqa.models.network import Network
from vqa.nn.exemplar import ExemplarMemory
from vqa.result import Evidence, Result
from vqa.text import tokenize

MOST_EVIDENCE = 5


def explain(model: Model, batch: Batch, top: int = 5, use_choices: bool = True) -> list[Result]:
    """`model` must be in evaluation mode."""
    batch = batch.to(model.device)
    belief, vocabulary = model.predict(batch), model.vocabulary
    probabilities, ids = belief.answers.sort(descending=True, stable=True)
    choices = ranked_choices(batch, belief)
    results = []
    for i, text in enumerate(batch.texts):
        best = zip(ids[i, :top].tolist(), probabilities[i, :top].tolist(), strict=True)
        ranked = choices[i] if use_choices and choices[i] else [(vocabulary.answers[a], p) for a, p in best]
        words = tokenize(text) or ["?"]
        weights = belief.attended.words if belief.attended else None
        attention, boxes = _attention(batch, belief, i)
        results.append(
            Result(
                answer=ranked[0][0],
                top=ranked[:top],
                attention=attention,
                words=words,
                word_attention=None if weights is None else weights[i, : len(words)].cpu().numpy(),
                unknown_words=[]
                if model.needs_word_states
                else [word for word in dict.fromkeys(words) if word not in vocabulary.word_index],
                evidence=_evidence(model, belief, i, ranked[0][0]),
                boxes=boxes,
            )
        )
    return results


def _attention(batch: Batch, belief: Belief, i: int) -> tuple[np.ndarray, np.ndarray | None]:
    regions = batch.regions
    if regions is None or belief.attended is None or belief.attended.regions is None:
        return np.zeros((0, 0, 0), np.float32), None
    image = int(regions.index[i])
    real = slice(None) if regions.mask is None else regions.mask[image]
    weights = belief.attended.regions[i][:, real].cpu().numpy()
    boxes = None if regions.boxes is None else regions.boxes[image][real].cpu().numpy()
    return weights.reshape(-1, *regions.shape) if regions.shape else weights, boxes


def _evidence(model: Model, belief: Belief, i: int, answer: str) -> list[Evidence]:
    if belief.votes is None:
        return []
    assert isinstance(model, Network) and isinstance(model.memory, ExemplarMemory)
    memory, wanted = model.memory, model.vocabulary.answer_ids([answer])[0]
    places, similarities = belief.votes.neighbours[i], belief.votes.similarities[i]
    agree = (memory.answers[places] == wanted) & similarities.isfinite()
    text, evidence = model.vocabulary.answers[wanted], []
    for place, similarity in zip(places[agree].tolist(), similarities[agree].tolist(), strict=True):
        image, question = memory.records[place]
        evidence.append(Evidence(image, question, text, similarity, place >= memory.trained))
    return evidence[:MOST_EVIDENCE]
