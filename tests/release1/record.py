"""How `stored/` was written, by release dd505d0. Never write it again: later releases must open it as it is.

With a checkout of that commit on PYTHONPATH, this file was run in the empty folder /tmp/release1.
"""

import csv
import json
import os
import shutil
import sys
from pathlib import Path

from tests import support
from tests.data.official_files import write_all

DATA = ["data=custom", "data.questions=questions.csv", "data.images=pictures"]
TINY = [*support.TINY_BACKBONE, *support.TINY_MODEL, *support.QUIET, "trainer.max_epochs=1"]
SMALL = [*TINY, *DATA, "text_model=text", "batch_size=8", "trainer.log_every_n_steps=1"]
SLOTS = "memory.slots=24"

# With DATA_SETS, these name each of the release's 24 `_target_` classes.
MODELS = {
    "san": "model=san",
    "san-lstm": f"model=san encoder=lstm memory=lrua {SLOTS} optim.name=sgd optim.clip_each_tensor=true",
    "blind": "model=blind",
    "guess": "model=guess",
    "memvqa": f"model=memvqa {SLOTS}",
    "memvqa-literal": f"model=memvqa memory=literal {SLOTS} encoder.hidden=grid attention.project=false",
    "recall": "model=recall model.hidden=16",
}
DATA_SETS = ["easy_vqa", "daquar", "daquar_reduced", "cocoqa", "vqa", "vqa2", "visual7w"]
RESUMED = ["memvqa", "recall"]  # stopped within their second epoch
STOP, GO_ON = ["trainer.max_epochs=3", "trainer.max_steps=7"], ["trainer.max_steps=-1"]
SWEEP = ["-m", *support.merged(*SMALL, "seed=0,1"), "hydra.sweep.dir=sweep"]
ASKED = ("pictures/test0.png", "What colour is the box?")
NAMED_JOBS = [
    "experiment=demo",
    "experiment=daquar_san seed=1",
    "experiment=daquar_memvqa memory=none",
    "experiment=san_table1 encoder=lstm attention.layers=1",
    "experiment=memvqa_table2 answers=1000 memory=literal",
    "model=memvqa data=vqa answers=3000 trainer=ddp",
    "model=recall data=custom data.questions=q.csv",
    "model=guess data=cocoqa",
    "model=blind data=visual7w",
    "data=vqa2 backbone=imported backbone.file=x.tsv",
    "data=daquar_reduced backbone=any backbone.name=convnext_tiny",
    "backbone=vgg19",
]


def losses(run):
    with (run / "log" / "metrics.csv").open(encoding="utf-8") as file:
        return [float(row["train/loss"]) for row in csv.DictReader(file) if row.get("train/loss")]


def answers(folder):
    keys = ("answer", "confidence", "multiple_choice")
    return [[row.get(key) for key in keys] for row in support.predictions(folder)[:30]]


def job_name(overrides):
    from hydra import compose, initialize_config_dir

    from vqa.cli import train  # noqa: F401 - registers the resolvers
    from vqa.cli.entry import CONFIG_DIR

    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        return compose("config", overrides.split(), return_hydra_config=True).hydra.sweep.subdir


def write_inputs():
    """Coloured boxes, with choices for the colours, and a random sentence encoder."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    support.shapes(".", images=(12, 4, 4))
    with Path("questions.csv").open(encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    colours = json.dumps([*support.COLOURS, "mauve"])
    rows = [[*row, colours if "colour" in row[1] else "", row[1].split()[0]] for row in rows]
    with Path("questions.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([[*header, "choices", "type"], *rows])

    words = sorted({word for row in rows for word in f"{row[1][:-1]} {row[2]} mauve".lower().split()})
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={token: i for i, token in enumerate(tokens)}).save_pretrained("text")
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    BertModel(BertConfig(vocab_size=len(tokens), max_position_embeddings=32, **sizes)).save_pretrained("text")


def main():
    from vqa import Answerer
    from vqa.cli.train import main as train

    os.environ["VQA_CACHE_DIR"] = "cache"
    write_inputs()
    Path("checkpoints").mkdir()
    expected = {"losses": {}, "answers": {}, "asked": {}}

    def keep(name, run):
        shutil.copy(run / "checkpoints" / "best.ckpt", f"checkpoints/{name}.ckpt")
        expected["answers"][name] = answers(run)

    for name, overrides in MODELS.items():
        run = support.train("scratch/run", *SMALL, *overrides.split(), "trainer.max_epochs=2")
        keep(name, run)
        expected["losses"][name] = losses(run)
        expected["asked"][name] = dict(Answerer.load(f"checkpoints/{name}.ckpt").ask(*ASKED, top=20).top)
    write_all(Path("scratch/official"))
    for name in DATA_SETS:
        keep(name, support.train("scratch/run", "model=guess", f"data={name}", "data_dir=scratch/official"))

    taught = Answerer.load("checkpoints/recall.ckpt")
    taught.teach(*ASKED, "mauve")
    taught.save("checkpoints/taught.ckpt")
    expected["asked"]["taught"] = dict(taught.ask(*ASKED, top=20).top)

    for name in RESUMED:
        support.train(f"stopped/{name}", *SMALL, *MODELS[name].split(), *STOP)
        shutil.copytree(f"stopped/{name}", f"scratch/{name}")
        support.run(train, f"resume=scratch/{name}", *GO_ON)
        shutil.copy(f"scratch/{name}/checkpoints/last.ckpt", f"checkpoints/{name}-continued.ckpt")

    support.run(train, *SWEEP)
    expected["job_names"] = {overrides: job_name(overrides) for overrides in NAMED_JOBS}
    Path("expected.json").write_text(json.dumps(expected) + "\n", encoding="utf-8")
    for folder in ("scratch", "cache/questions", "cache/text", "cache/features/digests"):
        shutil.rmtree(folder, ignore_errors=True)
    for path in [*Path().rglob("*.lock"), *Path().rglob("hydra.yaml"), *Path().rglob("multirun.yaml")]:
        path.unlink()  # the last two hold this machine's paths


if __name__ == "__main__":
    sys.exit(main())
