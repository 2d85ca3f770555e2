"""VQA-Med 2019 (Ben Abacha et al.): the modality, plane, organ and abnormality of radiology scans."""

import re
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from vqa.data.custom import read_examples
from vqa.data.example import Example
from vqa.data.published_tables import PublishedTables, find_file
from vqa.data.tables.question_table import TableFormat

_COLUMNS = {"image": "0", "question": "1", "answer": "2"}
_TEST_FORMAT = TableFormat(
    {"image": "0", "type": "1", "question": "2", "answer": "3"}, separator="#", answer_kind="alternatives"
)
_CATEGORY = re.compile(r"c[1-4]_([a-z]+)_\w+\.txt")  # C1_Modality_train.txt
_OPTIONAL = re.compile(r"\([^()]*\)")


class VQAMed(PublishedTables):
    title = "VQA-Med 2019"
    answer_rule = "text"  # a final full stop counts, as in the measured figures
    home_page = (
        "https://zenodo.org/records/10499039 (training and validation) "
        "and https://github.com/abachaa/VQA-Med-2019 (test)"
    )

    def __init__(
        self, data_dir: Path, train_on: str = "train", fold: int | None = None, folds: int = 5
    ) -> None:
        folder = Path(data_dir) / "vqa_med"
        tables = {
            "train": find_file(folder, "All_QA_Pairs_train.txt"),
            "val": find_file(folder, "All_QA_Pairs_val.txt"),
            "test": find_file(folder, "VQAMed2019_Test_Questions_w_Ref_Answers.txt"),
        }
        self._folders = [tables["train"].parent, tables["val"].parent]
        super().__init__(tables, folder, train_on, fold, folds, columns=_COLUMNS, answer_kind="text")

    def fingerprint(self, split: str) -> str:
        return super().fingerprint(split) + "".join(path.name for path in self._category_files)

    def _format_of(self, source: str) -> TableFormat:
        return _TEST_FORMAT if source == "test" else self._format

    def _finished(self, source: str, example: Example) -> Example:
        if source != "test":
            return replace(example, question_type=self._categories.get((example.image, example.question)))
        listed = example.answers or filter(None, [example.answer])
        accepted = tuple(dict.fromkeys(form for answer in listed for form in _forms(answer)))
        return replace(example, answers=accepted if len(accepted) > 1 else ())

    @property
    def _category_files(self) -> list[Path]:
        files = {path for folder in self._folders for path in folder.glob("*/[Cc][1-4]_*")}
        return sorted(path for path in files if _CATEGORY.fullmatch(path.name.lower()))

    @cached_property
    def _categories(self) -> dict[tuple[str, str], str]:
        """Outside the test split, a question's category is the file that it is listed in a second time."""
        return {
            (example.image, example.question): _CATEGORY.sub(r"\1", path.name.lower())
            for path in self._category_files
            for example in read_examples(path, _COLUMNS, answer_kind="text")
        }


def _forms(answer: str) -> list[str]:
    """In a test answer, parentheses mark a part that may be left out."""
    forms = [answer, answer.replace("(", "").replace(")", ""), _OPTIONAL.sub("", answer)]
    return [" ".join(form.split()) for form in forms if form.strip()]
