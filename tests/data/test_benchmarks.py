import json
import shutil
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.official_files import build, write, write_all, write_visual7w, write_vqa
from vqa.data.example import Example
from vqa.data.splitting import hold_out
from vqa.errors import VQAError

SEEDED = settings(derandomize=True, max_examples=40, deadline=None, database=None)
ON_DISK = ["daquar", "daquar_reduced", "cocoqa", "vqa", "vqa2", "visual7w"]


@pytest.fixture
def root(tmp_path):
    return write_all(tmp_path)


def images(examples):
    return {example.image for example in examples}


@SEEDED
@given(st.lists(st.text(max_size=5), max_size=40), st.floats(0.01, 0.99))
def test_hold_out_takes_its_share_whatever_the_order(keys, fraction):
    held = hold_out(keys, fraction)
    assert held == hold_out(keys[::-1] * 2, fraction)
    assert abs(len(held) - fraction * len(set(keys))) <= 1
    assert set() < held < set(keys) if len(set(keys)) > 1 else not held


def test_hold_out_never_changes():
    # The smallest SHA-256 digests of the ten: 19581e27..., 2c624232... and 4b227777...
    assert hold_out("0123456789", 0.3) == {"9", "8", "4"}


@pytest.mark.slow
@pytest.mark.parametrize("name", [*ON_DISK, "easy_vqa"])
def test_splits_share_no_image_and_train_can_take_in_val(root, name):
    dataset = build(name, root)
    dataset.require(dataset.splits, images=False, download=False)
    train, val, test = map(dataset.read, ("train", "val", "test"))
    assert train and val and test
    assert len(images(train + val + test)) == len(images(train)) + len(images(val)) + len(images(test))

    merged = build(name, root, train_on="train+val")
    examples = merged.read("train")
    assert "val" not in merged.splits
    assert sorted(e.question_id for e in examples) == sorted({e.question_id for e in train + val})
    assert images(examples) == images(train + val)
    with pytest.raises(VQAError, match=r"no split 'val' with data\.train_on=train\+val"):
        merged.read("val")


@pytest.mark.parametrize("name", ON_DISK)
@pytest.mark.parametrize("train_on", ["train", "train+val"])
def test_a_split_needs_just_the_files_that_it_names(root, tmp_path_factory, name, train_on):
    dataset = build(name, root, train_on=train_on)
    for split in dataset.splits:
        copy = tmp_path_factory.mktemp("copy")
        for path in dataset.files(split):
            write(copy / path.relative_to(root), path.read_text(encoding="utf-8"))
        assert build(name, copy, train_on=train_on).read(split) == dataset.read(split)


@pytest.mark.parametrize("name", ON_DISK)
def test_a_bom_crlf_and_trailing_blank_lines_change_nothing(root, name):
    dataset = build(name, root)
    clean = dataset.read("val")
    for path in dataset.files("val"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n") + b"\r\n\r\n")
    assert dataset.read("val") == clean


@pytest.mark.parametrize("name", ON_DISK)
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", b'{"questions": [', b"[1]", b"\xff\xfe"])
def test_a_damaged_file_is_named(root, name, content):
    dataset = build(name, root)
    for path in dataset.files("val"):
        whole = path.read_bytes()
        path.write_bytes(content)
        with pytest.raises(VQAError, match=path.name):
            dataset.read("val")
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("daquar", "train_on", "all"),
        ("daquar", "single_answer", "no"),
        ("cocoqa", "val_fraction", 10),
        ("cocoqa", "val_fraction", "ten"),
        ("vqa", "task", "mc"),
        ("visual7w", "with_vqa", "v2"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, name, key, value):
    with pytest.raises(VQAError, match=f"data.{key} must"):
        build(name, tmp_path, **{key: value})


def test_daquars_folds_validate_on_each_training_question_once(root):
    pool = build("daquar", root, train_on="train+val").read("train")
    folds = [build("daquar", root, fold=fold, folds=3) for fold in range(3)]
    validated = [example for fold in folds for example in fold.read("val")]
    assert sorted(validated, key=lambda example: example.question_id) == pool
    for fold in folds:
        assert images(fold.read("train")) == images(pool) - images(fold.read("val"))
    with pytest.raises(VQAError, match="Give one"):
        build("daquar", root, fold=0, train_on="train+val")


def test_daquar_ids_and_held_out_images_ignore_the_answer_filter(root):
    single, every = build("daquar", root), build("daquar", root, single_answer=False)
    assert every.read("test")[:3] == [
        Example(0, "daquar/image21", "what is on the desk?", "lamp, book", question_type="other"),
        Example(1, "daquar/image21", "what color is the bed?", "red", question_type="color"),
        Example(2, "daquar/image21", "how many chairs are there?", "2", question_type="how many"),
    ]
    assert [example.question_id for example in single.read("test")[:3]] == [1, 2, 4]
    assert images(single.read("val")) == images(every.read("val"))


@SEEDED
@given(
    st.lists(st.sampled_from(["what", "is", "left", "image7", "bed"]), min_size=1, max_size=6),
    st.sampled_from(["in the ", "of the ", "on the ", "in this ", "in ", "in th e", ""]),
)
def test_daquar_questions_never_name_their_image(tmp_path_factory, words, phrase):
    root = tmp_path_factory.mktemp("daquar")
    write(root / "daquar/qa.894.raw.test.txt", f"{' '.join(words)} {phrase}image7 ?\nbed\n")
    (example,) = build("daquar", root).read("test")
    assert (example.image, example.question) == ("daquar/image7", " ".join(words).replace("7", "") + "?")


def test_daquar_lines_out_of_step_are_refused(root):
    path = root / "daquar/qa.894.raw.test.txt"
    write(path, path.read_text(encoding="utf-8").replace("red\n", "", 1))
    with pytest.raises(VQAError, match="line 3"):
        build("daquar", root).read("test")


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_daquar_images_may_be_png_or_jpeg(tmp_path, suffix):
    path = write(tmp_path / f"daquar/nyu_depth_images/image3.{suffix}", "")
    assert build("daquar", tmp_path).image_path("daquar/image3") == path


@pytest.mark.slow
def test_easy_vqa_keeps_its_two_image_zeros_apart(tmp_path):
    dataset = build("easy_vqa", tmp_path, train_on="train+val")
    train, test = dataset.read("train"), dataset.read("test")
    assert (len(train), len(images(train)), len(test), len(images(test))) == (38_575, 4_000, 9_673, 1_000)
    assert dataset.image_path(train[0].image).read_bytes() != dataset.image_path(test[0].image).read_bytes()


def test_data_sets_on_coco_share_image_ids_and_files(root):
    datasets = [build(name, root) for name in ("cocoqa", "vqa", "vqa2")]
    firsts = [dataset.read(split)[0] for dataset, split in zip(datasets, ["test", "val", "val"], strict=True)]
    (image,) = images(firsts)
    assert {d.image_path(image) for d in datasets} == {root / "coco/val2014/COCO_val2014_000000000101.jpg"}


def test_cocoqa_files_of_unequal_length_are_refused(root):
    write(root / "cocoqa/test/answers.txt", "red\n")
    with pytest.raises(VQAError, match=r"answers\.txt .* has 1 lines"):
        build("cocoqa", root).read("test")


def test_vqa_records(root):
    dataset = build("vqa", root)
    votes, choices = ("2",) * 8 + ("3",) * 2, ("no", "3", "yes", "2")
    first = Example(1010, "coco/val2014/101", "How many dogs?", "2", votes, choices, "how many", "number")
    assert dataset.read("val")[0] == first
    assert dataset.read("test-dev")[0] == Example(
        2010, "coco/test2015/201", "How many dogs?", choices=choices
    )
    assert not dataset.read("train")[0].choices
    assert build("vqa", root, task="multiple_choice").read("train")[0].choices == choices


def test_only_the_multiple_choice_task_needs_candidates(root):
    (root / "vqa/MultipleChoice_mscoco_val2014_questions.json").unlink()
    assert len(build("vqa", root).read("val")) == 20
    with pytest.raises(VQAError, match="MultipleChoice_mscoco_val2014"):
        build("vqa", root, task="multiple_choice").require(["val"], images=False, download=False)


def test_vqa_questions_and_annotations_must_pair_up(root):
    path = root / "vqa2/v2_mscoco_val2014_annotations.json"
    write(path, {"annotations": json.loads(path.read_text(encoding="utf-8"))["annotations"][1:]})
    with pytest.raises(VQAError, match="such as 1101"):
        build("vqa2", root).read("val")


def test_vqa_halves(root):
    plain, halves = build("vqa", root), build("vqa", root, halves=True)
    val1, val2 = plain.read("val1"), plain.read("val2")
    assert len(images(val1)) == len(images(val2)) == 5
    assert set(val1 + val2) == set(plain.read("val"))
    assert (halves.read("val"), halves.read("test")) == (val1, val2)
    merged = build("vqa", root, halves=True, train_on="train+val")
    assert images(merged.read("train")) == images(plain.read("train") + val1)
    assert merged.read("test") == val2
    assert not {"val1", "val2"} & set(build("vqa", root, train_on="train+val").splits)


def test_the_toolkits_own_layouts_are_read(root, tmp_path_factory):
    nested = tmp_path_factory.mktemp("nested")
    write_vqa(nested / "vqa", questions_in="Questions", annotations_in="Annotations")
    write_visual7w(nested, "dataset.json")
    shutil.copytree(root / "cocoqa", nested / "cocoqa/cocoqa-2015-05-17")
    for name in ("vqa", "visual7w", "cocoqa"):
        assert build(name, nested).read("val") == build(name, root).read("val")
    picture = write(nested / "vqa/Images/mscoco/val2014/COCO_val2014_000000000101.jpg", "")
    assert build("vqa", nested).image_path("coco/val2014/101") == picture


def test_visual7w_candidates_include_the_truth_in_no_special_place(root):
    choices = ("One.", "Six.", "Two.", "Zero.")
    expected = Example(70, "visual7w/7", "How many?", "Two.", choices=choices, question_type="how")
    assert build("visual7w", root).read("test")[0] == expected


def test_visual7w_drops_no_image_for_a_misspelt_split(root):
    (path,) = build("visual7w", root).files("test")
    write(path, path.read_text(encoding="utf-8").replace('"test"', '"Test"', 1))
    with pytest.raises(VQAError, match="split 'Test'"):
        build("visual7w", root).read("test")


def test_visual7w_borrows_vqa_for_training_only(root):
    alone, joint = build("visual7w", root), build("visual7w", root, with_vqa=True)
    train = joint.read("train")
    assert len({example.question_id for example in train}) == 4 + 20 + 20
    assert Counter(example.answer for example in train) == {"Two.": 24, "yes": 20}
    assert {joint.image_path(image).parent.name for image in images(train)} == {
        "images",
        "train2014",
        "val2014",
    }
    assert joint.read("val") == alone.read("val")
    assert len(joint.files("train")) == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "every", "single"),
    [("daquar", (6795, 5673), (6149, 5076)), ("daquar_reduced", (3876, 297), (3825, 290))],
)
def test_real_daquar_has_the_published_sizes(shared, name, every, single):
    for single_answer, sizes in ((False, every), (True, single)):
        dataset = build(name, shared / "data/full", train_on="train+val", single_answer=single_answer)
        assert tuple(len(dataset.read(split)) for split in dataset.splits) == sizes


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_DISK)
def test_every_real_question_finds_its_picture(shared, name):
    dataset = build(name, shared / "data" / ("full" if "daquar" in name else "small"))
    dataset.require(dataset.splits, images=True, download=False)
    for split in dataset.splits:
        pictures = images(dataset.read(split))
        assert pictures
        assert all(dataset.image_path(image).is_file() for image in pictures)
