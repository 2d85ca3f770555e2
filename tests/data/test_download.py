"""Downloads, from a server on the loopback address that stands in for every official host."""

import errno
import hashlib
import io
import random
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.data.loopback import serving, zipped
from tests.data.official_files import build, write, write_all
from vqa.data import coco, vqa_challenge
from vqa.data.download import Source, fetching, transfer
from vqa.data.download.fetching import Need, check_space
from vqa.errors import VQAError

NOISE = random.Random(0).randbytes(10_000)


@pytest.fixture
def host(monkeypatch):
    with serving(monkeypatch) as server:
        yield server


def tarred(entries):
    """An entry whose content is text is a link to that path."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in entries.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def fetch(host, data_dir, name, digest=None, download=True):
    source = Source(host.url + name, data_dir / "set", digest)
    wanted = source.folder / ("images" if source.is_archive else name)
    fetching.require("The set", data_dir, lambda: {} if wanted.exists() else {wanted: source}, download)


def set_free_space(monkeypatch, free):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))


def coco_name(part, number):
    return f"{part}/COCO_{part}_{number:012d}.jpg"


def files_under(folder):
    return sorted(
        p.relative_to(folder).as_posix() for p in folder.rglob("*") if p.is_file() and p.suffix != ".lock"
    )


@pytest.fixture
def origin(host, tmp_path_factory, monkeypatch):
    """Serves every data set under its official archive names, with the digests of these small copies."""
    root = write_all(tmp_path_factory.mktemp("origin"))

    def pack(folder, pattern):
        base = root / folder
        return zipped({p.relative_to(base).as_posix(): p.read_bytes() for p in base.glob(pattern)})

    host.files |= {path.name: path.read_bytes() for path in (root / "daquar").iterdir()}
    host.files |= {
        "nyu_depth_images.tar": tarred({f"nyu_depth_images/image{n}.png": b"x" for n in range(1, 25)}),
        "cocoqa-2015-05-17.zip": pack("cocoqa", "*/*"),
        "dataset_v7w_telling.zip": pack("visual7w", "*"),
        "visual7w_images.zip": zipped({f"images/v7w_{n}.jpg": b"x" for n in range(1, 10)}),
    }
    for part, first in {"train2014": 1, "val2014": 101, "test2015": 201}.items():
        pictures = {coco_name(part, number): b"picture" for number in range(first, first + 20)}
        host.files[f"{part}.zip"] = body = zipped(pictures)
        monkeypatch.setitem(coco.DIGESTS, part, f"md5:{hashlib.md5(body).hexdigest()}")
    for archive in vqa_challenge.SHA256:
        kind, part = archive.lower().split("_")[-2:]
        body = pack("vqa2" if archive.startswith("v2_") else "vqa", f"*_{part}*_{kind}.json")
        host.files[f"{archive}_mscoco.zip"] = body
        monkeypatch.setitem(vqa_challenge.SHA256, archive, hashlib.sha256(body).hexdigest())
    return root


@pytest.mark.parametrize("name", ["daquar", "daquar_reduced", "cocoqa", "vqa", "vqa2", "visual7w"])
def test_each_data_set_is_fetched_once_and_read(host, origin, tmp_path, name):
    dataset = build(name, tmp_path / "new")
    for _ in range(2):
        dataset.require(dataset.splits, images=True, download=True)
    assert len(host.fetched) == len(set(host.fetched))
    for split in dataset.splits:
        assert dataset.read(split) == build(name, origin).read(split)
    assert dataset.image_path(build(name, origin, train_on="train+val").read("train")[0].image).is_file()
    assert not [path for path in files_under(tmp_path) if path.endswith((".zip", ".tar")) or "/." in path]


def test_only_what_is_needed_is_fetched(host, origin, tmp_path):
    build("vqa2", tmp_path).require(["val"], images=False, download=True)
    assert host.fetched == ["v2_Questions_Val_mscoco.zip", "v2_Annotations_Val_mscoco.zip"]


def test_without_the_flag_the_files_and_addresses_are_listed(host, tmp_path):
    with pytest.raises(VQAError) as raised:
        build("cocoqa", tmp_path / "none").require(["train", "val"], images=True, download=False)
    for expected in ("img_ids.txt", host.url + "cocoqa-2015-05-17.zip", "train2014.zip", "download=true"):
        assert str(raised.value).count(expected) == 1
    assert not host.fetched
    assert not (tmp_path / "none").exists()


def test_the_size_is_said_first(host, tmp_path, capsys):
    host.files["q.txt"] = b"x" * 2500
    fetch(host, tmp_path, "q.txt")
    assert capsys.readouterr().err.startswith("Downloading 2.50kB")


def test_a_host_need_not_state_the_size(host, tmp_path, capsys):
    host.files["q.txt"], host.states_size = b"text", False
    fetch(host, tmp_path, "q.txt")
    assert (tmp_path / "set/q.txt").read_bytes() == b"text"
    assert "size unknown" in capsys.readouterr().err


def test_too_little_disk_is_refused_before_any_transfer(host, tmp_path, monkeypatch):
    host.files["q.txt"] = b"x" * 2500
    set_free_space(monkeypatch, 3000)
    with pytest.raises(VQAError, match=r"needs 5\.00kB"):
        fetch(host, tmp_path, "q.txt")
    assert not host.fetched


def test_both_disks_are_said_and_checked_before_any_transfer(host, origin, tmp_path, monkeypatch, capsys):
    dataset = build("vqa", tmp_path / "data")

    def check():
        dataset.check_room(["train", "val"], True, tmp_path / "cache", lambda pictures: pictures * 1000)

    set_free_space(monkeypatch, 123_287_000)
    with pytest.raises(VQAError, match=r"kB in .*\(data_dir\) and 123MB in .*\(cache_dir\), but"):
        check()
    set_free_space(monkeypatch, 130_000_000)
    check()
    assert f"(data_dir) and 123MB in {tmp_path / 'cache'} (cache_dir)" in capsys.readouterr().err
    assert (host.fetched, list(tmp_path.iterdir())) == ([], [])

    dataset.require(["train"], images=True, download=True)
    check()
    assert "40.5MB" in capsys.readouterr().err
    dataset.require(["val"], images=True, download=True)
    capsys.readouterr()
    set_free_space(monkeypatch, 0)
    check()
    assert capsys.readouterr().err == ""


def test_needs_on_different_disks_do_not_add_up(tmp_path, monkeypatch):
    other = Path("/dev")
    if not other.is_dir() or other.stat().st_dev == tmp_path.stat().st_dev:
        pytest.skip("needs a second file system")
    set_free_space(monkeypatch, 100)
    check_space([Need("data_dir", tmp_path, 60), Need("cache_dir", other / "cache", 60)])
    with pytest.raises(VQAError, match="set cache_dir=DIR to"):
        check_space([Need("data_dir", tmp_path, 60), Need("cache_dir", other / "cache", 101)])


@pytest.mark.parametrize(
    ("name", "keys", "splits", "count"),
    [
        ("vqa", {}, ["train", "val", "val1"], 123_287),
        ("vqa", {"train_on": "train+val", "halves": True}, ["train"], 103_035),
        ("vqa2", {}, ["test", "test-dev"], 81_434),
        ("visual7w", {"with_vqa": True}, ["train"], 14_366 + 123_287),
    ],
)
def test_pictures_are_counted_once_and_with_no_files(tmp_path, name, keys, splits, count):
    assert build(name, tmp_path, **keys).count_images(splits) == count


@pytest.mark.slow
@pytest.mark.parametrize("name", ["daquar", "daquar_reduced", "cocoqa", "easy_vqa"])
def test_the_counts_are_those_of_the_real_files(shared, name):
    keys = {"single_answer": False} if name.startswith("daquar") else {}
    dataset = build(name, shared / "data/full", **keys)
    for split in dataset.splits:
        assert dataset.count_images([split]) == len({example.image for example in dataset.read(split)})


def test_a_transfer_goes_on_for_as_long_as_it_gets_further(host, tmp_path):
    host.files["q.txt"] = NOISE
    host.cut_at = 2000
    host.statuses = [503, None, None, 503]  # the first two are for the size
    fetch(host, tmp_path, "q.txt", f"md5:{hashlib.md5(NOISE).hexdigest()}")
    assert (tmp_path / "set/q.txt").read_bytes() == NOISE
    assert host.sent == len(NOISE)


@pytest.fixture
def interrupted(host, tmp_path):
    """A run that gave up at 90% of q.txt."""
    host.files["q.txt"] = NOISE
    host.cut_at = 9000
    host.statuses = [None, None, 503, 503]
    with pytest.raises(VQAError, match=r"503.*9,000 bytes that arrived are kept"):
        fetch(host, tmp_path, "q.txt")
    assert not (tmp_path / "set/q.txt").exists()
    host.cut_at = None
    host.sent = 0


def test_the_next_run_fetches_only_the_rest(host, interrupted, tmp_path, monkeypatch):
    set_free_space(monkeypatch, 11_000)
    fetch(host, tmp_path, "q.txt")
    assert (tmp_path / "set/q.txt").read_bytes() == NOISE
    assert (host.sent, files_under(tmp_path)) == (1000, ["set/q.txt"])


@pytest.mark.parametrize("change", ["another file", "no ranges", "range refused"])
def test_a_part_that_cannot_be_continued_is_replaced(host, interrupted, tmp_path, change):
    if change == "another file":
        host.files["q.txt"] = NOISE[::-1]
        host.modified = "Wed, 11 Jul 2018 09:00:00 GMT"
    host.knows_ranges = change != "no ranges"
    host.statuses = [None, 416] if change == "range refused" else []
    fetch(host, tmp_path, "q.txt")
    assert (tmp_path / "set/q.txt").read_bytes() == host.files["q.txt"]


def test_a_host_that_always_drops_at_one_place_is_given_up(host, tmp_path):
    host.files["q.txt"] = NOISE
    host.cut_at = 3000
    host.knows_ranges = False
    with pytest.raises(VQAError, match="broke"):
        fetch(host, tmp_path, "q.txt")
    assert len(host.fetched) == 1 + len(transfer.PAUSES)


@pytest.mark.parametrize(("name", "pack"), [("a.zip", zipped), ("a.tar", tarred)])
def test_an_archive_that_was_cut_unnoticed_leaves_nothing(host, tmp_path, name, pack):
    host.files[name] = pack({"images/1.jpg": b"x", "images/2.jpg": NOISE})
    host.cut_at = 3000
    host.states_size = False
    with pytest.raises(VQAError, match="damaged"):
        fetch(host, tmp_path, name)
    assert files_under(tmp_path) == []


def test_an_archive_is_kept_until_it_is_unpacked(host, tmp_path, monkeypatch):
    def over_quota(*_):
        raise OSError(errno.EDQUOT, "Disk quota exceeded")

    host.files["a.zip"] = zipped({"images/1.jpg": b"x"})
    with monkeypatch.context() as patch, pytest.raises(VQAError, match="quota"):
        patch.setattr(shutil, "copyfileobj", over_quota)
        fetch(host, tmp_path, "a.zip")
    fetch(host, tmp_path, "a.zip")
    assert (host.fetched, files_under(tmp_path)) == (["a.zip"], ["set/images/1.jpg"])


@pytest.mark.parametrize("place", ["set/a.zip", "a.zip"])
@pytest.mark.parametrize("download", [True, False])
def test_the_users_archive_is_used_and_never_deleted(host, tmp_path, place, download):
    host.statuses = [500]
    whole = zipped({"images/1.jpg": NOISE})
    archive = write(tmp_path / place, "")
    archive.write_bytes(whole[:5000])
    with pytest.raises(VQAError, match=r"Cannot unpack .*a\.zip.*incomplete"):
        fetch(host, tmp_path, "a.zip", download=download)
    assert files_under(tmp_path) == [place]
    archive.write_bytes(whole)
    fetch(host, tmp_path, "a.zip", download=download)
    assert files_under(tmp_path) == [place, "set/images/1.jpg"]
    assert host.statuses == [500]  # no request came


def test_a_stray_file_is_not_the_pictures(host, origin):
    write(origin / "coco/train2014/readme.txt", "")
    with pytest.raises(VQAError, match=r"train2014\.zip"):
        build("vqa", origin).require(["train"], images=True, download=False)
    elsewhere = write(origin / "coco/images" / coco_name("train2014", 1), "picture")
    assert build("vqa", origin).image_path("coco/train2014/1") == elsewhere


@pytest.mark.parametrize("parent", ["coco", "vqa/Images/mscoco"])
def test_half_an_unzip_is_named_and_completed_where_it_lies(host, origin, caplog, parent):
    edited = write(origin / parent / coco_name("train2014", 1), "mine")
    cut = write(origin / parent / coco_name("train2014", 2), "pic")
    with caplog.at_level("INFO"):
        build("vqa", origin).require(["train"], images=True, download=False)
    assert f"{cut.parent} holds 2 of its 82,783 pictures" in caplog.text
    build("vqa", origin).require(["train"], images=True, download=True)
    assert (edited.read_bytes(), cut.read_bytes()) == (b"mine", b"picture")
    assert len(files_under(cut.parent)) == 20


def test_a_subset_that_serves_its_questions_is_left_alone(host, origin, tmp_path):
    for number in range(1, 11):
        write(tmp_path / "coco" / coco_name("train2014", number), "picture")
    build("vqa", tmp_path).require(["train"], images=True, download=True)
    assert host.fetched == ["Questions_Train_mscoco.zip", "Annotations_Train_mscoco.zip"]


def test_a_full_folder_is_accepted_without_reading_the_questions(host, origin, monkeypatch):
    monkeypatch.setitem(coco.PICTURES, "train2014", 1)
    write(origin / "coco" / coco_name("train2014", 1), "picture")
    dataset = build("vqa", origin)
    monkeypatch.setattr(dataset, "read", lambda _: pytest.fail("the questions were read"))
    dataset.require(["train"], images=True, download=True)
    assert not host.fetched


def test_what_a_killed_job_half_unpacked_is_not_used(host, tmp_path):
    write(tmp_path / "set/.download/a.zip/unpacked/images/half.jpg", "")
    host.files["a.zip"] = zipped({"images/1.jpg": b"x"})
    fetch(host, tmp_path, "a.zip")
    assert files_under(tmp_path) == ["set/images/1.jpg"]


def test_a_wrong_digest_a_missing_file_and_other_contents_are_reported(host, tmp_path):
    host.files["a.zip"] = zipped({"readme.txt": b"x"})
    with pytest.raises(VQAError, match="digest"):
        fetch(host, tmp_path, "a.zip", "sha256:" + "0" * 64)
    with pytest.raises(VQAError, match=r"b\.zip: 404"):
        fetch(host, tmp_path, "b.zip")
    assert files_under(tmp_path) == []
    with pytest.raises(VQAError, match="did not hold"):
        fetch(host, tmp_path, "a.zip")


@pytest.mark.parametrize("kind", ["zip", "tar", "link"])
def test_no_entry_lands_outside_the_target(host, tmp_path, kind):
    outside = tmp_path / "outside.txt"
    name = "a.zip" if kind == "zip" else "a.tar"
    strays = ["../../../../outside.txt", "..\\outside.txt", str(outside)]
    for entry in [{"link": str(tmp_path)}] if kind == "link" else [{stray: b"x"} for stray in strays]:
        host.files[name] = (zipped if kind == "zip" else tarred)({"images/1.jpg": b"x"} | entry)
        with pytest.raises(VQAError, match="link or points outside"):
            fetch(host, tmp_path / "data", name)
        assert files_under(tmp_path) == []


def test_files_already_there_are_kept(host, origin, tmp_path):
    mine = write(tmp_path / "cocoqa/train/answers.txt", "mine")
    build("cocoqa", tmp_path).require(["train"], images=False, download=True)
    assert mine.read_text(encoding="utf-8") == "mine"
    assert len(files_under(mine.parent)) == 4


def test_jobs_that_start_together_download_once(host, tmp_path):
    host.files["a.zip"] = zipped({"images/1.jpg": b"x"})
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: fetch(host, tmp_path, "a.zip"), range(3)))
    assert host.fetched == ["a.zip"]


def test_a_data_dir_that_cannot_be_written_is_named(host, tmp_path):
    with pytest.raises(VQAError, match="writable folder"):
        fetch(host, write(tmp_path / "file", "") / "data", "a.zip")
