"""A few lines on how a table was read, so that a misreading shows before any time is spent on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from vqa.data.example import Example
from vqa.data.tables.pictures import Pictures
from vqa.data.tables.question_table import ROLES, Entry, Table
from vqa.data.tables.selection import SPLITS
from vqa.metrics.answers import answer_key
from vqa.metrics.scoring import TableScoring, is_panel

_ROWS_NAMED = 5


def overview(
    splits: Mapping[str, Sequence[Entry]],
    lacking: Mapping[str, Mapping[str, Sequence[Entry]]],
    tables: Sequence[Table],
    scoring: TableScoring,
    task: str,
) -> str:
    examples = {split: [entry.example for entry in entries] for split, entries in splits.items()}
    sizes = [
        f"{split} {len(part):,} on {len({example.image for example in part}):,} pictures"
        for split, part in examples.items()
    ]
    lines = [f"Questions: {'; '.join(sizes)}"]
    lines += dict.fromkeys(f"Columns: {_columns(table.columns)}" for table in tables)
    lines += dict.fromkeys(remark for table in tables for remark in table.remarks)
    lines.append(f"Metric: {_metric([e for part in examples.values() for e in part], scoring, task)}")
    lines.append(f"Rows left out: {'; '.join(_left_out(lacking, tables)) or 'none'}")
    if "train" in examples and "val" in examples:
        seen = {answer_key(str(example.answer), scoring.key) for example in examples["train"]}
        unseen = sum(answer_key(str(example.answer), scoring.key) not in seen for example in examples["val"])
        total = len(examples["val"])
        lines.append(
            f"Validation answers never seen in training: {unseen / total:.1%} ({unseen:,} of {total:,})"
        )
    first = next(iter(splits.values()))[0]
    lines.append(f"Row {first.row} of {first.path.name}, as read: {_row(first.example)}")
    return "\n".join(lines)


def shared_pictures(splits: Mapping[str, Sequence[Entry]], pictures: Pictures | None) -> str | None:
    """A warning about pictures that are in several splits. Given `pictures`, their files are compared too."""
    splits_of = defaultdict(set)
    for split, entries in splits.items():
        for entry in entries:
            if entry.example.answer is not None:
                splits_of[entry.example.image].add(split)
    copies = pictures.copies(splits_of) if pictures else []
    copied = {image for names in copies for image in names}
    shared = []
    for names in [[image] for image in splits_of if image not in copied] + copies:
        among = [split for split in SPLITS if any(split in splits_of[image] for image in names)]
        if len(among) > 1:
            shared.append(f"{' = '.join(names[:4])} ({', '.join(among)})")
    if not shared:
        return None
    return (
        f"The same picture is in more than one split, which flatters the scores "
        f"({len(shared):,} in all): {'; '.join(shared[:10])}{'; ...' if len(shared) > 10 else ''}."
    )


def _columns(columns: Mapping[str, str]) -> str:
    by_role = defaultdict(list)
    for role, name in columns.items():
        by_role[role.partition(":")[0].replace("option", "choices")].append(repr(name))
    roles = [role for role in (*ROLES, "where") if role in by_role]
    return ", ".join(f"{role} = {' '.join(by_role[role])}" for role in roles)


def _metric(examples: Sequence[Example], scoring: TableScoring, task: str) -> str:
    if all(example.answer is None for example in examples):
        return "none, as there are no answers"
    if task == "multiple_choice":
        return "multiple choice, right or wrong"
    panels = sum(scoring.counts_votes and is_panel(example.answers) for example in examples)
    if panels:
        metric = (
            f"VQA accuracy for the {panels:,} questions whose answers look like a panel's votes "
            "(data.answer_kind=alternatives accepts any of them)"
        )
        metric += ", exact match for the others" * (panels < len(examples))
    elif scoring.key == "phrase_set":
        metric = "exact match of the set of items, in any order"
    else:
        metric = "exact match" + " with any of the alternatives" * any(e.answers for e in examples)
    if any(example.choices for example in examples):
        metric += "; multiple choice beside it (data.task=multiple_choice makes that the headline)"
    return metric


def _left_out(lacking: Mapping[str, Mapping[str, Sequence[Entry]]], tables: Sequence[Table]) -> Iterator[str]:
    for key, count in sum((table.left_out for table in tables), Counter[str]()).items():
        yield f"{count:,} by {key}"
    for split, parts in lacking.items():
        for what, entries in parts.items():
            rows = [f"row {entry.row}" for entry in entries[:_ROWS_NAMED]]
            more = ", ..." * (len(entries) > _ROWS_NAMED)
            yield f"{len(entries):,} with no {what} in {split} ({', '.join(rows)}{more})"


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
