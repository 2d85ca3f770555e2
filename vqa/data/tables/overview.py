"""A few lines on how a table was read, so that a misreading shows before any time is spent on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from vqa.data.dataset import Dataset, scoring_of
from vqa.data.example import Example
from vqa.data.tables.cells import listing
from vqa.data.tables.division import has_answers
from vqa.data.tables.image_finder import ImageFinder
from vqa.data.tables.question_table import ROLES, Entry, Table
from vqa.metrics.answers import answer_key
from vqa.metrics.scoring import METRICS, is_panel


class Part(NamedTuple):
    """A split's rows."""

    entries: list[Entry]
    lacking: dict[str, list[Entry]]  # those left out, as they have no `picture` or no `answer`

    @classmethod
    def of(cls, entries: list[Entry]) -> Self:
        part = cls([], {})
        is_scored = has_answers(entries)
        for entry in entries:
            if not entry.example.image:
                part.lacking.setdefault("picture", []).append(entry)
            elif is_scored and entry.example.answer is None:
                part.lacking.setdefault("answer", []).append(entry)
            else:
                part.entries.append(entry)
        return part

    @property
    def images(self) -> set[str]:
        return {entry.example.image for entry in self.entries}


def overview(parts: Mapping[str, Part], tables: Sequence[Table], dataset: Dataset) -> str:
    examples = {split: [entry.example for entry in part.entries] for split, part in parts.items()}
    sizes = [f"{split} {len(p.entries):,} on {len(p.images):,} pictures" for split, p in parts.items()]
    lines = [f"Questions: {'; '.join(sizes)}"]
    lines += dict.fromkeys(f"Columns: {_columns(table.columns)}" for table in tables)
    lines += dict.fromkeys(remark for table in tables for remark in table.remarks)
    lines.append(f"Metric: {_metric([e for part in examples.values() for e in part], dataset)}")
    lines.append(f"Rows left out: {'; '.join(_left_out(parts, tables)) or 'none'}")
    if "train" in examples and "val" in examples:
        rule = scoring_of(dataset).key
        seen = {answer_key(str(example.answer), rule) for example in examples["train"]}
        unseen = sum(answer_key(str(example.answer), rule) not in seen for example in examples["val"])
        total = len(examples["val"])
        lines.append(
            f"Validation answers never seen in training: {unseen / total:.1%} ({unseen:,} of {total:,})"
        )
    first = next(iter(parts.values())).entries[0]
    lines.append(f"Row {first.row} of {Path(first.file).name}, as read: {_row(first.example)}")
    return "\n".join(lines)


def shared_images(parts: Mapping[str, Part], finder: ImageFinder | None) -> Iterator[str]:
    """A warning, if an image is in several splits. Given `finder`, their files are compared too."""
    images = {split: part.images for split, part in parts.items() if has_answers(part.entries)}
    digests = finder.digests(set().union(*images.values())) if finder else {}
    uses = defaultdict(list)
    for split in images:
        for image in sorted(images[split]):
            uses[digests.get(image, image)].append((image, split))
    shared = []
    for pairs in uses.values():
        names, splits = (list(dict.fromkeys(column)) for column in zip(*pairs, strict=True))
        if len(splits) > 1:
            shared.append(f"{' = '.join(names[:4])} ({', '.join(splits)})")
    if shared:
        yield (
            f"The same picture is in more than one split, which flatters the scores "
            f"({len(shared):,} in all): {'; '.join(shared[:10])}{'; ...' if len(shared) > 10 else ''}."
        )


def _columns(columns: Mapping[str, str]) -> str:
    by_role = defaultdict(list)
    for role, name in columns.items():
        by_role[role.partition(":")[0].replace("option", "choices")].append(repr(name))
    roles = [role for role in (*ROLES, "where") if role in by_role]
    return ", ".join(f"{role} = {' '.join(by_role[role])}" for role in roles)


def _metric(examples: Sequence[Example], dataset: Dataset) -> str:
    if all(example.answer is None for example in examples):
        return "none, as there are no answers"
    scoring = scoring_of(dataset)
    panels = sum(scoring.counts_votes and is_panel(example.answers) for example in examples)
    without_choices = sum(not example.choices for example in examples)
    if dataset.task == "multiple_choice":
        others = f"; open-ended for the {without_choices:,} questions without choices"
        return "multiple choice, right or wrong" + others * bool(without_choices)
    if scoring.metric:
        metric = METRICS[scoring.metric]
    elif panels:
        metric = (
            f"VQA accuracy for the {panels:,} questions whose answers look like a panel's votes "
            "(data.answer_kind=alternatives accepts any of them)"
        )
        metric += ", exact match for the others" * (panels < len(examples))
    elif scoring.key == "phrase_set":
        metric = "exact match of the set of items, in any order"
    else:
        metric = "exact match" + " with any of the alternatives" * any(e.answers for e in examples)
    if without_choices < len(examples):
        metric += "; multiple choice beside it (data.task=multiple_choice makes that the headline)"
    return metric


def _left_out(parts: Mapping[str, Part], tables: Sequence[Table]) -> Iterator[str]:
    for key, count in sum((table.left_out for table in tables), Counter[str]()).items():
        yield f"{count:,} by {key}"
    for split, part in parts.items():
        for what, entries in part.lacking.items():
            yield f"{len(entries):,} with no {what} in {split} (row {listing((e.row for e in entries), 5)})"


def _row(example: Example) -> str:
    fields = {
        "image": example.image,
        "question": example.question,
        "answer": list(example.answers) or example.answer,
        "choices": list(example.choices),
        "choice": example.choice,
    }
    return ", ".join(f"{name} {_shortened(repr(value))}" for name, value in fields.items() if value)


def _shortened(text: str) -> str:
    return text if len(text) <= 100 else text[:97] + "..."
