"""The data settings of released checkpoints and runs."""

from typing import Any


def upgrade_data(data: dict[str, Any] | None) -> None:
    """Keeps a table's division and cells as the model was trained on them. Changes `data` in place."""
    if data and data.get("_target_") == "vqa.data.custom.CustomDataset":
        data.setdefault("reader_version", 1)
