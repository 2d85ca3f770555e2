import pytest

from tests.models.building import BACKBONE, table_of
from vqa.datamodules import CustomDataModule


@pytest.fixture
def data(shapes, text_model, tmp_path, monkeypatch):
    """The data of the `trained` runs: five steps an epoch."""
    monkeypatch.chdir(tmp_path)
    text = text_model[0].partition("=")[2]
    return CustomDataModule(backbone=BACKBONE, text_model=text, batch_size=16, **table_of(shapes))
