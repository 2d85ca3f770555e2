"""What cannot work ends with one short message, before features are extracted."""

import pytest

from tests.support import evaluate, train

pytestmark = pytest.mark.slow

REFUSED = {
    "data=daquar data_dir=/no/such/folder": "download=true",
    "answres=10": "Unknown key 'answres'",
    "attention=coattention attention.layers=3": "Unknown key 'attention.layers'",
    "model=bert": "Choose from: blind, ensemble, guess, memvqa, recall, san, vlm",
    "answers=many": "answers",
    "answers=0": "answers must be 1 or more",
    "batch_size=0": "batch_size must be 1 or more",
    "targets=hard": "soft or consensus",
    "optim.lr=fast": "lr",
    "optim.name=lion": "adamw, adam, sgd",
    "attention.layers=0": "attention.layers",
    "sizes.hidden=-4 encoder=lstm": "encoder.hidden",
    "model=memvqa sizes.hidden=7": "must be even",
    "model=memvqa attention.project=false": "encoder.hidden=grid",
    "encoder=pretrained text_model=/no/such/model": "Cannot load the text model",
    "model=blind attention=stacked": "never sees a picture",
    "model=guess memory=lrua": "has no memory",
    "model=guess encoder=lstm": "has no encoder",
    "memory=literal trainer=ddp trainer.devices=2": "one device",
    "memory=literal questions_per_image=4": "leak",
    "memory=lrua batch_size=2000": "memory.slots=16000",
    "trainer.gradient_clip_val=1": "optim.clip",
    "trainer.precision=16-mixed": "bf16-mixed",
    "trainer.accelerator=abacus": "no abacus",
    "trainer.num_nodes=2": "srun or torchrun",
    "trainer.max_epochs=0": "no step to train",
    "init_from=/no/such.ckpt": "no checkpoint",
    "resume=/no/such.ckpt": "no checkpoint",
    "+encoder.depth=3": "depth",
}


@pytest.mark.parametrize("overrides", REFUSED)
def test_training(overrides, tmp_path, capsys):
    with pytest.raises(SystemExit) as ending:
        train(tmp_path / "run", f"cache_dir={tmp_path / 'cache'}", *overrides.split())
    message = capsys.readouterr().err
    assert ending.value.code == 1
    assert message.startswith("error: ") and REFUSED[overrides] in message
    assert len(message.splitlines()) < 12
    assert not list(tmp_path.glob("cache/**/*.h5"))


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ("", "Give either checkpoint"),
        ("predictions=a.jsonl", "which data set"),
        ("checkpoint=a.ckpt", "no checkpoint"),
    ],
)
def test_evaluation(overrides, reason, tmp_path, capsys):
    with pytest.raises(SystemExit):
        evaluate(tmp_path, *overrides.split())
    assert reason in capsys.readouterr().err
