"""The rehearsal's stand-in serves what the commands expect, and its checks can fail."""

import json
import sys
from contextlib import redirect_stderr

import pytest

from benchmarks import rehearsal, rehearsed, stand_in
from tests.support import evaluate, train

SCALE = 0.0002


@pytest.mark.slow
def test_the_commands_go_from_an_empty_folder_to_a_submission_that_is_checked(tmp_path, capsys):
    archives = tmp_path / "archives"
    stand_in.write_archives(archives, SCALE)
    with (
        stand_in.serving(archives, SCALE) as host,
        stand_in.in_place_of_hosts(host),
        redirect_stderr(sys.stdout),
    ):
        run = train(tmp_path / "run", *rehearsal.TRAINING, f"data_dir={tmp_path / 'data'}")
        checkpoint = f"checkpoint={run}/checkpoints/best.ckpt"
        keys = ("split=test", "download=true", f"data_dir={tmp_path / 'data'}")
        test = evaluate(tmp_path / "test", checkpoint, *keys)
    said = capsys.readouterr().out
    in_order = [
        "Device: the CPU",
        "Memory needed",
        "Disk needed",
        "Downloading",
        "train2014.zip",
        "Extracting",
    ]
    assert sorted(in_order, key=said.index) == in_order
    assert said.count("Memory needed") == 2
    pictures = [path.read_bytes() for path in tmp_path.glob("data/coco/*/*.jpg")]
    assert len(set(pictures)) == 17 + 8 + 16
    rehearsal.check_validation(run, SCALE)
    rehearsal.check_submission(test, archives)

    (file,) = test.glob("vqa_MultipleChoice_*")
    first, *others = json.loads(file.read_text(encoding="utf-8"))
    for results, fault in [(others, "once"), ([first | {"answer": "b"}, *others], "candidates")]:
        file.write_text(json.dumps(results), encoding="utf-8")
        with pytest.raises(RuntimeError, match=fault):
            rehearsal.check_submission(test, archives)


def test_the_full_size_is_vqas():
    counts = [
        stand_in.scaled_pictures(part, 1) * stand_in.QUESTIONS_PER_PICTURE for part in stand_in.PICTURES
    ]
    assert counts[:3] == [248_349, 121_512, 244_302]


def test_the_hook_lets_only_the_stand_in_through():
    """The hook is called as Python would call it. No socket is opened."""
    rehearsed.refuse_other_hosts(8000, "socket.connect", (None, (stand_in.LOOPBACK, 8000)))
    for event, arguments in [
        ("socket.connect", (None, (stand_in.LOOPBACK, 8001))),
        ("socket.getaddrinfo", ("elsewhere.invalid", 8000, 0, 0, 0)),
    ]:
        with pytest.raises(RuntimeError, match="only its stand-in"):
            rehearsed.refuse_other_hosts(8000, event, arguments)
