"""The contract that every encoder, attention and memory keeps, as checks for your own tests.

Each takes the part's class and the keys of its YAML file, as in `check_attention(UpDown, hidden=16)`, and
raises an `AssertionError` that names the broken rule.
"""

import copy
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vqa.nn.parts import Attention, Encoded, Encoder, Memory, Questions, Regions

__all__ = ["check_attention", "check_encoder", "check_memory"]

# No two sizes are equal, so that a swapped axis cannot pass.
_VOCABULARY, _TEXT_WIDTH, _CHANNELS, _QUESTION_WIDTH, _WORD_WIDTH, _QUERY_WIDTH = 30, 10, 12, 14, 16, 18
_LENGTHS = (4, 1, 7, 2, 5)  # words in each question
_IMAGES = (0, 0, 1, 2, 0)  # each question's image
_REGIONS = (9, 4, 6)  # real regions in each image
_ALL = tuple(range(len(_LENGTHS)))
_WORDS = max(_LENGTHS)

Outputs = dict[str, Tensor]  # each has a row per question
Run = Callable[[Any, Sequence[int]], Outputs]  # a part and the questions of its batch


@torch.random.fork_rng(devices=[])
def check_encoder(encoder: Callable[..., Encoder], **keys: Any) -> None:
    torch.manual_seed(0)
    mask = _mask(_LENGTHS)
    tokens = torch.randint(2, _VOCABULARY, mask.shape) * mask
    states = torch.randn(*mask.shape, _TEXT_WIDTH)

    def run(part: Encoder, batch: Sequence[int], padding: int = 0) -> Outputs:
        rows, length = list(batch), max(_LENGTHS[row] for row in batch) + padding
        real = _resize(mask[rows], length)
        given = _with_noise(_resize(states[rows], length), real) if part.needs_text_model else None
        encoded = _call(part, Questions(_resize(tokens[rows], length), real, given))
        _require_shape(encoded.vector, (len(rows), part.width), "vector", "[Q, width]")
        _require_shape(encoded.words, (len(rows), length, part.word_width), "words", "[Q, T, word_width]")
        _require(torch.equal(encoded.mask, real), "`mask` must be the questions' own")
        return {"vector": encoded.vector, "words": _resize(encoded.words * real[..., None], _WORDS)}

    def build() -> Encoder:
        return encoder(vocabulary_size=_VOCABULARY, text_width=_TEXT_WIDTH, **keys)

    part = build().eval()
    _check_repeatable(part, run)
    _require_same(run(part, _ALL), run(part, _ALL, padding=3), "Padding words")
    _check_any_part(part, run, build)


@torch.random.fork_rng(devices=[])
def check_attention(attention: Callable[..., Attention], **keys: Any) -> None:
    torch.manual_seed(0)
    word_mask, region_mask = _mask(_LENGTHS), _mask(_REGIONS)
    vectors, words = torch.randn(len(_ALL), _QUESTION_WIDTH), torch.randn(*word_mask.shape, _WORD_WIDTH)
    values = torch.randn(*region_mask.shape, _CHANNELS)
    boxes = torch.rand(*region_mask.shape, 4).sort().values

    def run(
        part: Attention,
        batch: Sequence[int],
        padding: tuple[int, int] = (0, 0),
        grid: tuple[int, int] | None = None,
    ) -> Outputs:
        rows, own = list(batch), [_IMAGES[row] for row in batch]
        images = sorted(set(own))
        places = [own[:position].count(image) for position, image in enumerate(own)]
        indices = torch.tensor([images.index(image) for image in own]), torch.tensor(places), max(places) + 1
        if grid:
            real = torch.ones(len(images), grid[0] * grid[1], dtype=torch.bool)
            regions = Regions(torch.randn(*real.shape, _CHANNELS), *indices, shape=grid)
        else:
            count = max(_REGIONS[image] for image in images) + padding[0]
            real = _resize(region_mask[images], count)
            noisy = _with_noise(_resize(values[images], count), real)
            regions = Regions(noisy, *indices, mask=real, boxes=_resize(boxes[images], count))
        length = max(_LENGTHS[row] for row in rows) + padding[1]
        mask = _resize(word_mask[rows], length)
        question = Encoded(vectors[rows], _with_noise(_resize(words[rows], length), mask), mask)

        attended = _call(part, regions, question)
        _require_shape(attended.vector, (len(rows), part.width), "vector", "[Q, width]")
        outputs = {"vector": attended.vector}
        if attended.regions is not None:
            layers = attended.regions.shape[1]
            _require_shape(attended.regions, (len(rows), layers, real.shape[1]), "regions", "[Q, L, R]")
            _require_weights(attended.regions, real[regions.index, None], "regions")
            outputs["regions"] = _resize(attended.regions.transpose(1, 2), max(_REGIONS))
        if attended.words is not None:
            _require_shape(attended.words, (len(rows), length), "words", "[Q, T]")
            _require_weights(attended.words, mask, "words")
            outputs["words"] = _resize(attended.words, _WORDS)
        return outputs

    def build() -> Attention:
        return attention(channels=_CHANNELS, question_width=_QUESTION_WIDTH, word_width=_WORD_WIDTH, **keys)

    part = build().eval()
    for grid in ((1, 1), (3, 5)):
        run(part, _ALL, grid=grid)
    _check_repeatable(part, run)
    _require_same(run(part, _ALL), run(part, _ALL, padding=(3, 0)), "Padding regions")
    _require_same(run(part, _ALL), run(part, _ALL, padding=(0, 3)), "Padding words")
    _check_any_part(part, run, build)


@torch.random.fork_rng(devices=[])
def check_memory(memory: Callable[..., Memory], **keys: Any) -> None:
    torch.manual_seed(0)
    queries, image_ids = torch.randn(len(_ALL), _QUERY_WIDTH), torch.tensor(_IMAGES)

    def run(part: Memory, batch: Sequence[int]) -> Outputs:
        rows, before = list(batch), _tensors(copy.deepcopy(part.state_dict()))
        outputs = {"read": part.read(queries[rows], image_ids[rows])}
        _require_shape(outputs["read"], (len(rows), part.width), "read", "[Q, width]")
        _require(all(map(torch.equal, before, _tensors(part.state_dict()))), "Reading must change nothing")
        return outputs

    def build() -> Memory:
        return memory(query_width=_QUERY_WIDTH, **keys)

    part = build().eval()
    empty = run(part, _ALL)
    count = min(len(_ALL), part.max_writes or len(_ALL))
    for step in range(1, 4):
        written = torch.randn(count, _QUERY_WIDTH), torch.arange(count), image_ids[:count] + 10 * step
        if part.width:
            part.train().write(*written)
    filled = run(part.eval(), _ALL)
    if any(output.numel() for output in filled.values()):
        _require(bool(_differing(empty, filled)), "What is written must change what is read")
    _require(all(value.numel() == 1 for value in part.statistics().values()), "Each statistic is one number")
    _check_repeatable(part, run)
    _check_any_part(part, run, build)


def _check_repeatable(part: nn.Module, run: Run) -> None:
    rule = "Asking twice in evaluation, with other values in the padding,"
    _require_same(run(part, _ALL), run(part, _ALL), rule)


def _check_any_part(part: nn.Module, run: Run, build: Callable[[], nn.Module]) -> None:
    expected = run(part, _ALL)
    for batch in [_ALL[::-1], *([row] for row in _ALL)]:
        rows = {name: output[list(batch)] for name, output in expected.items()}
        _require_same(rows, run(part, batch), "Batch mates and their order")

    saved, rebuilt = io.BytesIO(), build().eval()
    torch.save(part.state_dict(), saved)
    try:
        rebuilt.load_state_dict(torch.load(io.BytesIO(saved.getvalue()), weights_only=True))
    except pickle.UnpicklingError as error:
        raise AssertionError("The state dict must hold only tensors and plain values.") from error
    _require_same(expected, run(rebuilt, _ALL), "Saving and loading the state dict")

    # Random weights, because the plain sum of a softmax or of a normalised vector is constant.
    loss = sum((output * torch.randn_like(output)).sum() for output in run(part.train(), _ALL).values())
    trained = {name: parameter for name, parameter in part.named_parameters() if parameter.requires_grad}
    if isinstance(loss, Tensor) and loss.requires_grad:
        loss.backward()
    for name, parameter in trained.items():
        gradient = parameter.grad
        learns = gradient is not None and bool(gradient.isfinite().all() and gradient.abs().max() > 1e-6)
        _require(learns, f"Every parameter must get a finite gradient that is not zero; `{name}` does not")


def _call(part: nn.Module, *inputs: Any) -> Any:
    given = [tensor for record in inputs for tensor in _tensors(vars(record))]
    before = [tensor.clone() for tensor in given]
    output = part(*inputs)
    _require(all(map(torch.equal, before, given)), "A part must not change its inputs, which others read too")
    return output


def _tensors(values: dict[str, Any]) -> list[Tensor]:
    return [value for value in values.values() if isinstance(value, Tensor)]


def _mask(lengths: Sequence[int]) -> Tensor:
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


def _resize(values: Tensor, length: int) -> Tensor:
    """Cuts the second axis to `length`, or fills it with zeros."""
    return F.pad(values, (0, 0) * (values.ndim - 2) + (0, length - values.shape[1]))


def _with_noise(values: Tensor, real: Tensor) -> Tensor:
    return values.where(real[..., None], torch.randn_like(values))


def _differing(expected: Outputs, found: Outputs) -> list[str]:
    return [
        name for name in expected if not torch.allclose(expected[name], found[name], atol=1e-5, rtol=1e-4)
    ]


def _require(holds: bool, rule: str) -> None:
    if not holds:  # not `assert`, which python -O removes
        raise AssertionError(f"{rule}.")


def _require_same(expected: Outputs, found: Outputs, change: str) -> None:
    differing = _differing(expected, found)
    _require(not differing, f"{change} must not change the output, but changed `{'`, `'.join(differing)}`")


def _require_shape(output: Tensor, shape: tuple[int, ...], name: str, legend: str) -> None:
    _require(
        output.shape == shape, f"`{name}` must be {legend}, here {list(shape)}, not {list(output.shape)}"
    )
    _require(bool(output.isfinite().all()), f"`{name}` must be finite")


def _require_weights(weights: Tensor, real: Tensor, name: str) -> None:
    shares = bool((weights >= 0).all() and ((weights.sum(-1) - 1).abs() < 1e-4).all())
    _require(shares, f"`{name}` must be weights that sum to 1")
    _require(not weights.masked_select(~real).any(), f"`{name}` must give padding no weight")
