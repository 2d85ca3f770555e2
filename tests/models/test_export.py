"""Every classifier, with its prior and its vote, is one `torch.export` program."""

import pytest
import torch

from tests.models.building import EXAMPLES, make
from tests.models.exporting import export, tensors_of
from vqa.models.exemplar import Examples

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")  # torch's, on LSTMs

CLASSIFIERS = [
    "san cnn stacked exemplar",
    "san lstm stacked none",
    "blind lstm none none",
    "memvqa bilstm coattention lrua",
    "memvqa cnn coattention literal",
    "recall pretrained dot exemplar",
    "ensemble pretrained dot balanced",
    "guess none none none",
]


@pytest.mark.slow
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_the_program_gives_the_models_numbers_for_any_batch_and_length(name):
    keys = {} if "guess" in name else {"prior_penalty": 0.5}
    model, batches = make(*name.split(), ragged="recall" in name, model_keys=keys)
    with model.float().eval().evaluating():
        model.before_scoring([batches()])
        if model.retrieval:
            taught = batches([5])
            features = model.retrieval.features(taught)
            model.retrieval.store.append(Examples(features, torch.tensor([0]), torch.tensor([1]), [("", "")]))
    program = export(model, batches([0, 1, 4])).module()

    for rows in ([3], [4, 1], [2, 0], [*range(len(EXAMPLES))] * 3):  # of 1, 3, 11 and 11 words
        batch = batches(rows)
        with model.evaluating():
            expected = model.predict(batch)
            logits, probabilities = program(tensors_of(batch))
        torch.testing.assert_close(logits, expected.output.logits, rtol=1e-4, atol=1e-5)
        torch.testing.assert_close(probabilities, expected.answers, rtol=1e-4, atol=1e-5)
    assert torch.allclose(probabilities, logits.softmax(-1)) == ("guess" in name)  # it has no prior
