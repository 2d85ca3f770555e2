"""The model card of a saved folder."""

import textwrap
from collections.abc import Mapping
from typing import Any

import yaml

from vqa.evaluation.table import format_table
from vqa.sharing.paths import NETWORKS
from vqa.sharing.privacy import WITHHELD

CARD = """\
---
library_name: lightning-vqa
pipeline_tag: visual-question-answering
---

# A model for visual question answering

{description}{settings}

## Use

Install lightning-vqa, and give this folder or its name on the hub:

```python
from vqa import Answerer

result = Answerer.load("OWNER/NAME").ask("picture.jpg", "What is shown?")
print(result.answer, result.confidence, result.warnings)
```

## Scores

{scores}

## Limits

- {calibration}
- It is meant for pictures and questions like those of its training data, whose errors and biases it shares.
- {data}
"""
SCORES = "These are from the validation split, which fitted the confidence and may have chosen the epoch:\n\n"
CALIBRATED = "`confidence` is calibrated on the validation split, and `risk=` holds only for data like it."
UNCALIBRATED = "`confidence` is uncalibrated: it is the model's own probability, and `risk=` is refused."
TAUGHT = " Examples were taught after these scores were taken; an answer that they bear on is uncalibrated."
DERIVED = (
    "The files hold the training data's words and answers, digests against which a guessed question or "
    "picture can be checked, and vectors computed from both"
)
EXAMPLES = ", and the text and picture names of its questions"


def model_card(contents: Mapping[str, Any], holds_examples: bool, description: str | None) -> str:
    """From a checkpoint's contents, which must have nothing private left in them."""
    header = contents["vqa"]
    assessor = contents["assessor"]
    settings = {
        **{group: keys.get("name", keys["_target_"]) for group, keys in header["parts"].items() if keys},
        **{key: header[key]["name"] for key in NETWORKS if header[key]},
        "data": {key: value for key, value in (header["data"] or {}).items() if _is_shown(key, value)},
        "training questions": sum(header["vocabulary"]["counts"]),
        "answers": len(header["vocabulary"]["answers"]),
    }
    scores = "None were recorded with this model."
    if assessor["validation"]:
        scores = SCORES + _verbatim(format_table("val", assessor["validation"]))
    calibration = CALIBRATED if assessor["calibrations"] else UNCALIBRATED
    return CARD.format(
        description=f"{_verbatim(description)}\n\n## Settings\n\n" if description else "",
        settings=_verbatim(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)),
        scores=scores,
        calibration=calibration + (TAUGHT if assessor["taught_since"] and assessor["validation"] else ""),
        data=f"{DERIVED}{EXAMPLES if holds_examples else ''}.",
    )


def _is_shown(key: str, value: Any) -> bool:
    return key != "_target_" and isinstance(value, str | int | float) and value != WITHHELD


def _verbatim(text: str) -> str:
    """An indented block, which no label from a user's table can close as it could a fence."""
    return textwrap.indent(text.rstrip(), "    ")
