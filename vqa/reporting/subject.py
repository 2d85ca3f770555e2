"""What a gallery or a report measured, for a reader who has only that file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # a report needs no torch
    from vqa.checkpoint import ModelConfig


@dataclass(frozen=True)
class Subject:
    data: str
    split: str
    model: str
    backbone: str
    parts: str = ""
    epoch: str = ""
    risk: str = ""

    @classmethod
    def of_model(
        cls, config: "ModelConfig", data: Mapping[str, Any], split: str, risk: float | None
    ) -> "Subject":
        """`data` has the settings of the data set that was scored, which need not be that of training."""
        names = {group: _name(settings) for group, settings in config.parts.items() if settings}
        model = names.pop("model")
        return cls(
            data=data_name(data),
            split=split,
            model=model,
            backbone=config.backbone["name"] if config.backbone else "none",
            parts=", ".join(f"{group}={name}" for group, name in names.items()),
            epoch=str(config.epoch or ""),
            risk=f"{100 * risk:g}%" if risk else "",
        )

    @property
    def title(self) -> str:
        return f"{self.model} on {self.data}, {self.split} split"

    def facts(self, size: str) -> dict[str, str]:
        """Those that are known, by their labels."""
        facts = {
            "Data set": self.data,
            "Split": self.split,
            "Size": size,
            "Model": self.model,
            "Parts": self.parts,
            "Backbone": self.backbone,
            "Epoch": self.epoch,
            "Risk": self.risk,
        }
        return {label: text for label, text in facts.items() if text}

    def sentences(self, size: str) -> str:
        return " ".join(f"{label}: {text}." for label, text in self.facts(size).items())


def data_name(settings: Mapping[str, Any]) -> str:
    """One's own data set is known by its table, and never by the folders above that."""
    table = settings.get("questions") or settings.get("train")
    if _name(settings) != "custom" or not table:
        return _name(settings)
    return ", ".join(PurePath(path).name for path in ([table] if isinstance(table, str) else table))


def size_in_words(questions: int, pictures: int) -> str:
    return f"{questions:,} question{'s' * (questions != 1)} about {pictures:,} picture{'s' * (pictures != 1)}"


def _name(settings: Mapping[str, Any]) -> str:
    return settings.get("name") or settings["_target_"].rpartition(".")[2]
