"""The language half of a vision-language model, on an image's cached states.

Every text about an image begins with the image's tokens, so the texts form a prefix tree. Its nodes go
through the decoder as one sequence, in which each node has its depth as its position and attends only to
its ancestors. That is the arithmetic of running each text alone.
"""

import inspect
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vqa.errors import VQAError
from vqa.features.pretrained import Pretrained

# A forest's size trades attention, which costs its square, against reading the weights once for each pass.
FOREST_TOKENS = 768
CPU_PASS_TOKENS = 256  # for a loss on a CPU, which takes a single pass


@dataclass
class ChatFormat:
    """How a model's chat template and processor write one question about one image."""

    before: str  # the text before the question, with a placeholder for the image
    after: str  # from the question's end to where the model answers
    answer_lead: str  # what the template puts before an answer, such as a space
    stops: list[int]  # the tokens that end an answer; the first is the template's own
    image_token: int
    prefix: list[int]  # the tokens that every question follows, with `image_token` for each region
    prefix_text_tokens: int  # how many tokens of the text, with its placeholder, `prefix` stands for
    positions: list[list[int]]  # [axes, prefix + 1]; Qwen-VL numbers regions by time, row and column
    bidirectional: bool = False  # whether an image's regions all see each other, as in Gemma 3


@dataclass
class Text:
    image: int
    question: list[int]  # the tokens after the prefix
    answer: Sequence[int] = ()


class LanguageModel(Pretrained):
    """`model` is the decoder. `regions` is [images, regions, width], from the vision tower."""

    def __init__(self, model: Any, processor: Any, chat: ChatFormat) -> None:
        super().__init__(model.get_decoder(), processor.tokenizer)
        self.head = model.get_output_embeddings()
        self.chat = chat
        limits = [getattr(self.model.config, key, 0) for key in ("max_position_embeddings", "sliding_window")]
        self.context = min(filter(None, limits), default=math.inf)
        special = [token.content for token in self.processor.added_tokens_decoder.values() if token.special]
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def text(self, image: int, question: str, answer: str | None = None) -> Text:
        chat = self.chat
        prompt = chat.before + self._as_plain_text(question) + chat.after
        asked = self._tokens(prompt)
        text = Text(image, asked[chat.prefix_text_tokens :])
        if answer is not None:  # a word's tokens depend on what comes before it
            answered = self._tokens(prompt + chat.answer_lead + self._as_plain_text(answer))
            text.answer = [*answered[len(asked) :], chat.stops[0]]
        if (length := len(chat.prefix) + len(text.question) + len(text.answer)) > self.context:
            raise VQAError(
                f"The question {question!r:.60} takes {length:,} tokens with its picture and answer, and "
                f"this model reads {self.context:,}. Shorten it."
            )
        return text

    def log_likelihoods(self, regions: Tensor, texts: Sequence[Text]) -> Tensor:
        """[texts]: log p(answer | image, question)."""
        totals = torch.zeros(len(texts), device=regions.device)
        size = CPU_PASS_TOKENS if regions.is_cpu else FOREST_TOKENS
        for forest, members, ends in self._forests(regions, texts, size):
            owners: list[int] = []
            readers: list[int] = []  # the node that predicts each token of each answer
            targets: list[int] = []
            for member, end in zip(members, ends, strict=True):
                answer = texts[member].answer
                owners += [member] * len(answer)
                readers += forest.ancestors[end][-len(answer) :].tolist()
                targets += answer
            distinct, rows = np.unique(readers, return_inverse=True)
            log_probabilities = forest.run(distinct.tolist())[rows.tolist(), targets]
            totals = totals.index_add(0, torch.tensor(owners, device=totals.device), log_probabilities)
        return totals

    def generate(self, regions: Tensor, texts: Sequence[Text], max_tokens: int) -> list[tuple[str, float]]:
        """Each text's greedy continuation, with its probability."""
        written: list[list[int]] = [[] for _ in texts]
        totals = [0.0] * len(texts)
        for forest, members, ends in self._forests(regions, texts, FOREST_TOKENS):
            tips = dict(zip(members, ends, strict=True))  # the last node of each unfinished text
            while tips:
                values, tokens = forest.run(list(tips.values()), keep=True).max(-1)
                for member, value, token in zip(list(tips), values.tolist(), tokens.tolist(), strict=True):
                    tip = tips.pop(member)
                    totals[member] += value
                    if token in self.chat.stops:
                        continue
                    written[member].append(token)
                    if len(written[member]) < max_tokens and len(forest.ancestors[tip]) < self.context:
                        tips[member] = forest.extend(tip, [token])
        answers = self.processor.batch_decode(written, skip_special_tokens=True)
        return [(answer.strip(), math.exp(total)) for answer, total in zip(answers, totals, strict=True)]

    def _forests(
        self, regions: Tensor, texts: Sequence[Text], size: int
    ) -> Iterator[tuple["Forest", list[int], list[int]]]:
        """Forests of about `size` nodes, each with the texts that it holds and their last nodes."""
        forest = Forest(self, regions)
        members: list[int] = []
        ends: list[int] = []
        for member in sorted(range(len(texts)), key=lambda member: texts[member].image):
            text = texts[member]
            # An image that is cut in two has its prefix computed twice, so it gets more room.
            room = 2 * size + len(self.chat.prefix) if text.image in forest.roots else size
            if len(forest) >= room:
                yield forest, members, ends
                forest = Forest(self, regions)
                members = []
                ends = []
            members.append(member)
            ends.append(forest.extend(forest.root(text.image), [*text.question, *text.answer[:-1]]))
        if members:
            yield forest, members, ends

    def _tokens(self, text: str) -> list[int]:
        return self.processor(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _as_plain_text(self, text: str) -> str:
        """A user's `<image>` becomes `< image>`, which is no control token."""
        return self._special.sub(lambda found: f"{found[0][:1]} {found[0][1:]}", text.strip())


class Forest:
    """A prefix tree of tokens for each image. Nodes are numbered as they are added."""

    def __init__(self, language: LanguageModel, regions: Tensor) -> None:
        self.language = language
        self.regions = regions
        self.roots: dict[int, int] = {}  # by image: the last node of its prefix
        self.ancestors: list[np.ndarray] = []  # of each node, and then itself
        self._tokens: list[int] = []
        self._children: dict[tuple[int, int], int] = {}  # by parent and token
        self._region_nodes: dict[int, np.ndarray] = {}  # by image, until they have been run
        self._cache: Any = None  # the keys and values of the nodes that have been run
        self._done = 0

    def __len__(self) -> int:
        return len(self._tokens)

    def root(self, image: int) -> int:
        if image not in self.roots:
            chat = self.language.chat
            nodes = len(self) + np.arange(len(chat.prefix))
            self._tokens += chat.prefix
            self.ancestors += [nodes[: depth + 1] for depth in range(len(nodes))]
            self._region_nodes[image] = nodes[np.equal(chat.prefix, chat.image_token)]
            self.roots[image] = len(self) - 1
        return self.roots[image]

    def extend(self, node: int, tokens: Sequence[int]) -> int:
        """The node that these tokens lead to from `node`."""
        for token in tokens:
            child = self._children.setdefault((node, token), len(self))
            if child == len(self):
                self._tokens.append(token)
                self.ancestors.append(np.append(self.ancestors[node], child))
            node = child
        return node

    def run(self, wanted: Sequence[int], keep: bool = False) -> Tensor:
        """Runs the nodes that are new. [wanted, vocabulary]: the log probabilities of what follows each.

        `keep` lets the forest grow and be run again.
        """
        from transformers import DynamicCache

        decoder = self.language.model
        device = self.regions.device
        embeddings = decoder.get_input_embeddings()(torch.tensor(self._tokens[self._done :], device=device))
        sees = np.zeros((len(embeddings), len(self)), bool)
        for row, ancestors in enumerate(self.ancestors[self._done :]):
            sees[row, ancestors] = True
        for image, nodes in self._region_nodes.items():
            embeddings[(nodes - self._done).tolist()] = self.regions[image].to(embeddings.dtype)
            sees[np.ix_(nodes - self._done, nodes)] |= self.language.chat.bidirectional

        if keep and self._cache is None:
            self._cache = DynamicCache()
        cache_key = "cache" if "cache" in inspect.signature(decoder.forward).parameters else "past_key_values"
        states = decoder(
            inputs_embeds=embeddings[None],
            attention_mask=torch.from_numpy(sees)[None, None].to(device),
            position_ids=self._positions().to(device),
            use_cache=keep,
            **{cache_key: self._cache},  # transformers 5 renames it
        ).last_hidden_state[0, [node - self._done for node in wanted]]
        self._done = len(self)
        self._region_nodes = {}
        return self.language.head(states).float().log_softmax(-1)

    def _positions(self) -> Tensor:
        """[1, new nodes], or [axes, 1, new nodes]. After the prefix, every axis counts on by one."""
        known = torch.tensor(self.language.chat.positions)
        depths = torch.tensor([len(ancestors) - 1 for ancestors in self.ancestors[self._done :]])
        within = depths.clamp(max=known.shape[1] - 1)
        positions = known[:, within] + depths - within
        return positions if len(known) == 1 else positions[:, None]
