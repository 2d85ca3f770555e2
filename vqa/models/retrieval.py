"""The wrapper that gives a classifier stored examples: their votes, evidence, teaching and forgetting.

The store's arithmetic is in exemplar.py. Nothing here plays a part in the loss.
"""

import hashlib
import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from vqa.batching.batch import Batch
from vqa.batching.inputs import Input
from vqa.errors import VQAError
from vqa.models.exemplar import EXACT_MATCH_WEIGHT, Examples, ExemplarMemory, Votes
from vqa.nn.parts import ModelOutput, masked_mean
from vqa.result import Answer, Evidence, Lesson

if TYPE_CHECKING:
    from vqa.models.classifier import Classifier, Probabilities

WITHHELD = "(withheld)"

log = logging.getLogger(__name__)


class Retrieval:
    def __init__(self, model: "Classifier", store: ExemplarMemory) -> None:
        self.model = model
        self.store = store
        self._is_final = False  # true once further training cannot change the keys

    # Storing the training examples

    def start_training(self) -> None:
        self._is_final = False
        if lessons := len(self.store.taught_answers):
            log.warning(
                "Training rebuilds the memory: teach its %d taught examples again afterwards.", lessons
            )

    def refresh(self, train: Iterable[Batch]) -> None:
        """Replaces the store by the training examples of all ranks, as the current weights see them."""
        if self._is_final:
            return
        self._is_final = self.store.has_frozen_keys and self.model.backbone_tail is None
        pieces = []
        for batch in train:
            features = self.features(batch).half().cpu()
            records = list(zip(batch.images, batch.texts, strict=True))
            examples = Examples(features, batch.labels.cpu(), batch.inputs["picture_ids"].cpu(), records)
            rows = np.where(np.arange(len(features)) < batch.slice.real, batch.slice.rows, -1)  # -1 pads
            pieces.append((rows, examples))
        pieces = self.model.from_all_ranks(pieces)
        rows = np.concatenate([rows for rows, _ in pieces])
        every = _concatenate([examples for _, examples in pieces])
        order = np.argsort(rows)  # the same store for any number of ranks
        order = order[(rows[order] >= 0) & (every.answers.numpy()[order] >= 0)]
        records = [every.records[place] for place in order.tolist()]
        self.store.refresh(
            Examples(every.features[order], every.answers[order], every.image_ids[order], records)
        )

    def features(self, batch: Batch, output: ModelOutput | None = None) -> Tensor:
        """What a key is made from: the query, the question, and the grid where the last layer looked."""
        states = batch.inputs.get("word_states")
        words = [] if states is None else [masked_mean(states.to(self.store.centre), batch.questions.mask)]
        if self.store.has_frozen_keys:
            if (fused := batch.inputs.get("fusion_states")) is not None:
                words = list(fused[:, :2].to(self.store.centre).unbind(1))  # these have seen the image too
            regions = self.model.network.prepare_regions(batch.inputs.get("grids"))
            image = [] if regions is None else [regions.mean(regions.values)[regions.index]]
            return self.store.encode([*words, *image])
        output = output or self.query(batch)
        assert output.query is not None and output.question is not None and output.attended is not None
        features = [output.query, *(words or [output.question.vector])]
        if output.regions is not None and output.attended.regions is not None:
            weights = output.attended.regions[:, -1:]
            features.append(output.regions.pool(weights, output.regions.values).squeeze(1))
        return self.store.encode(features)

    def query(self, batch: Batch) -> ModelOutput:
        """A forward pass whose logits are not needed."""
        return self.model(batch)

    # Answering

    def vote(self, batch: Batch, output: ModelOutput, probabilities: Tensor) -> Votes | None:
        if not self.store.records:
            return None
        return self.store.vote(self.features(batch, output), batch.inputs["picture_ids"], probabilities)

    def annotate(self, answers: list[Answer], batch: Batch, found: "Probabilities", explain: bool) -> None:
        """Adds to each answer what teaching did to it and, to `explain` it, the examples that voted."""
        if (votes := found.votes) is None:
            return
        for row, answer in enumerate(answers):
            answer.taught_share = 0.0
            if explain:
                answer.evidence = self._evidence(votes.neighbours[row], votes.similarities[row])
        if not len(self.store.taught_answers):
            return
        shares, untaught = self.teaching(batch, found)
        for answer, share in zip(answers, shares.tolist(), strict=True):
            answer.taught_share = share
        for task, probabilities in untaught.items():
            for answer, probability in zip(answers, probabilities.tolist(), strict=True):
                if probability >= 0:
                    answer.untaught_probabilities[task] = probability

    def teaching(self, batch: Batch, found: "Probabilities") -> tuple[Tensor, dict[str, Tensor]]:
        """[Q] each of `Answer.taught_share` and `untaught_probabilities`, with -1 where that has none."""
        votes = found.votes
        assert votes is not None
        # Teaching's share is the taught examples' votes, and all of an answer that training never saw.
        total = 1 + votes.taught.sum(1, keepdim=True)
        is_trained = total.new_tensor(self.model.vocabulary.counts) > 0
        shares = torch.where(is_trained, votes.taught / total, found.answers).sum(1).clamp(max=1 - 1e-6)
        shares = torch.where(total[:, 0] >= EXACT_MATCH_WEIGHT, 1.0, shares)

        # The classifier's probabilities and the vote as they were before anything was taught.
        classes = self.model.softmax(found.output.logits)
        classes[:, self.model.vocabulary.classes :] = 0
        earlier = self.vote(batch, found.output, F.normalize(classes, p=1))
        assert earlier is not None
        untaught = replace(found, answers=F.normalize(earlier.untaught, p=1), votes=None)
        untaught = self.model.with_choices(batch, untaught)
        probabilities = {}
        for task, field in (("open_ended", "answers"), ("multiple_choice", "choices")):
            if (now := getattr(found, field)) is not None:
                before, best = getattr(untaught, field).max(1)
                probabilities[task] = torch.where(best == now.argmax(1), before, -1)
        return shares, probabilities

    def _evidence(self, neighbours: Tensor, similarities: Tensor) -> list[Evidence]:
        evidence = []
        for place, similarity in zip(neighbours.tolist(), similarities.tolist(), strict=True):
            if math.isfinite(similarity):
                image, question = self.store.records[place]
                answer = self.model.vocabulary.answers[int(self.store.answers[place])]
                evidence.append(Evidence(image, question, answer, similarity, place >= self.store.trained))
        return evidence

    # Teaching and forgetting

    @property
    def lessons(self) -> list[Lesson]:
        store = self.store
        taught = slice(store.trained, None)
        columns = (store.records[taught], store.answers[taught].tolist(), store.image_ids[taught].tolist())
        return [
            Lesson(name, question, self.model.vocabulary.answers[answer], image_id)
            for (name, question), answer, image_id in zip(*columns, strict=True)
        ]

    def teach(self, batches: Iterable[tuple[Batch, str]], inputs: Mapping[str, Input]) -> int:
        """Stores all of the examples or, if one is bad, none. Each batch comes with its image's name.

        An example replaces any earlier one of its image and question. Returns how many new ones stay.
        """
        if not self.store.trained:
            raise VQAError("This checkpoint is from before the first epoch's end, so its memory is empty.")
        pieces = []
        texts: list[str] = []
        for batch, name in batches:
            records = [(name, question) for question in batch.texts]
            pieces.append(Examples(self.features(batch), batch.labels, batch.inputs["picture_ids"], records))
            texts += map(str, batch.answers)
        if not pieces:
            return 0
        try:
            ids = [self.model.vocabulary.add_answer(text) for text in texts]
            self.add_answers(ids, inputs)
            self.store.append(replace(_concatenate(pieces), answers=self.store.answers.new_tensor(ids)))
            keys = [(lesson.image_id, self._wording(lesson.question)) for lesson in self.lessons]
            latest = {key: place for place, key in enumerate(keys)}
            stays = [latest[key] == place for place, key in enumerate(keys)]
            self.store.keep_taught(stays)
            return sum(stays[-len(ids) :])
        finally:
            self._drop_untaught_answers()

    def forget(self, answer: str | None, question: str | None, image: int | str | None) -> int:
        """Removes the lessons that match all that is given. `image` is an image's id or its name."""
        answer_id = None if answer is None else int(self.model.vocabulary.answer_ids([answer])[0])
        wording = None if question is None else self._wording(question)
        matches = [
            answer_id in (None, taught)
            and image in (None, lesson.image_id, lesson.image)
            and wording in (None, self._wording(lesson.question))
            for lesson, taught in zip(self.lessons, self.store.taught_answers.tolist(), strict=True)
        ]
        self.store.keep_taught([not matched for matched in matches])
        self._drop_untaught_answers()
        return sum(matches)

    def add_answers(self, ids: list[int], inputs: Mapping[str, Input]) -> None:
        """For a network that can score more than its classes: these entries of the table are taught."""

    def renumber_answers(self, new_ids: Tensor) -> None:
        """The answer table has changed: answer i is now `new_ids[i]`, or gone if that is -1."""
        self.store.answers = new_ids[self.store.answers]

    def _drop_untaught_answers(self) -> None:
        """An answer that training never saw stays in the table only while a lesson has it."""
        vocabulary = self.model.vocabulary
        kept = np.array(vocabulary.counts) > 0
        kept[self.store.taught_answers.tolist()] = True
        self.renumber_answers(torch.from_numpy(vocabulary.keep_answers(kept)).to(self.model.device))

    # The stored state

    def after_loading(self) -> None:
        self.store.check_state(len(self.model.vocabulary.answers))
        self._drop_untaught_answers()

    def state_without_text(self) -> dict[str, Any]:
        """The entries of `state_dict` that hold questions and image names, with those left out."""
        if all(name == WITHHELD for name, _ in self.store.records):
            return {}
        records = [(WITHHELD, WITHHELD)] * self.store.trained
        records += [(WITHHELD, self._wording(lesson.question)) for lesson in self.lessons]
        return {"network.memory._extra_state": self.store.get_extra_state() | {"records": records}}

    def _wording(self, question: str) -> str:
        """A digest of a question's words, by which a lesson is replaced or forgotten without its text."""
        if question.startswith(WITHHELD):
            return question
        words = repr(self.model.vocabulary.tokenize(question))
        return f"{WITHHELD} {hashlib.blake2b(words.encode(), digest_size=8).hexdigest()}"


def _concatenate(pieces: list[Examples]) -> Examples:
    return Examples(
        features=torch.cat([piece.features for piece in pieces]),
        answers=torch.cat([piece.answers for piece in pieces]),
        image_ids=torch.cat([piece.image_ids for piece in pieces]),
        records=[record for piece in pieces for record in piece.records],
    )
