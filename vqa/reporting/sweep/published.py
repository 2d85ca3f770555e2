"""Finds the papers' figure for a configuration."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

SCORES = ("accuracy", "wups_0.9", "wups_0.0")


@dataclass(frozen=True)
class Published:
    source: str
    when: dict[str, Any]
    backbone: str
    splits: list[str]  # the names that the scored split has here
    protocol: dict[str, Any]
    scores: dict[str, float]
    types: dict[str, float]

    def describes(self, settings: Mapping[str, Any]) -> bool:
        return all(settings.get(key) in _listed(value) for key, value in self.when.items())

    def departures(self, settings: Mapping[str, Any]) -> int:
        return sum(settings.get(key) != value for key, value in self.protocol.items())

    def same_backbone(self, settings: Mapping[str, Any]) -> bool:
        altered = settings.get("backbone.size") not in (None, 448) or any(
            settings.get(f"backbone.{key}") is not None for key in ("weights", "layer")
        )
        return settings.get("backbone") == self.backbone and not (altered or settings.get("backbone.tune"))

    def same_split(self, settings: Mapping[str, Any], split: str) -> bool:
        """Whether the same questions were scored, after training on the same ones."""
        return split in self.splits and not self.departures(settings)


@cache
def published_figures() -> list[Published]:
    stored = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
    return [
        Published(
            source=table["source"],
            when=table["when"] | figure["when"],
            backbone=figure["backbone"],
            splits=_listed(table["split"]),
            protocol=table.get("protocol", {}),
            scores={name: figure[name] for name in SCORES if name in figure},
            types=figure.get("types", {}),
        )
        for table in stored["tables"]
        for figure in table["figures"]
    ]


def find_published(settings: Mapping[str, Any], split: str) -> Published | None:
    """The nearest figure: a VGG's for a VGG and else the ResNet's, then by protocol, then by split."""
    family = "vgg16" if str(settings.get("backbone")).startswith("vgg") else "resnet101"
    figures = [figure for figure in published_figures() if figure.describes(settings)]
    return min(
        figures,
        key=lambda figure: (
            figure.backbone != family,
            figure.departures(settings),
            split not in figure.splits,
        ),
        default=None,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
