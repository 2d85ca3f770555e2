"""Downloads, from a server on the loopback address that stands in for every official host."""

import hashlib
import io
import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from tests.data.loopback import serving, zipped
from tests.data.official_files import build, write, write_all
from vqa.data import coco, download, vqa_challenge
from vqa.data.download import Source
from vqa.errors import VQAError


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


def fetch(host, data_dir, name, digest=None):
    source = Source(host.url + name, data_dir / "set", digest)
    wanted = source.folder / ("images" if source.is_archive else name)
    download.require("The set", data_dir, lambda: {wanted: source}, download=True)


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
        "nyu_depth_images.tar": tarred({"nyu_depth_images/image1.png": b"x"}),
        "cocoqa-2015-05-17.zip": pack("cocoqa", "*/*"),
        "dataset_v7w_telling.zip": pack("visual7w", "*"),
        "visual7w_images.zip": zipped({"images/v7w_1.jpg": b"x"}),
    }
    for part in ("train2014", "val2014", "test2015"):
        host.files[f"{part}.zip"] = body = zipped({f"{part}/COCO_{part}_000000000001.jpg": b"x"})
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


def test_the_size_comes_before_the_progress_bar(host, tmp_path, capsys):
    host.files["q.txt"] = b"x" * 2500
    fetch(host, tmp_path, "q.txt")
    printed = capsys.readouterr().err
    assert printed.startswith("Downloading 2.50kB")
    assert "100%" in printed


def test_a_host_need_not_state_the_size(host, tmp_path, capsys):
    host.files["q.txt"], host.states_size = b"text", False
    fetch(host, tmp_path, "q.txt")
    assert (tmp_path / "set/q.txt").read_bytes() == b"text"
    assert "size unknown" in capsys.readouterr().err


def test_too_little_disk_is_refused_before_any_transfer(host, tmp_path, monkeypatch):
    host.files["q.txt"] = b"x" * 2500
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=3000))
    with pytest.raises(VQAError, match=r"needs 5\.00kB"):
        fetch(host, tmp_path, "q.txt")
    assert not host.fetched


@pytest.mark.parametrize(
    ("name", "states_size", "reason"),
    [("q.txt", True, "broke|bytes arrived"), ("a.zip", False, "damaged"), ("a.tar", False, "damaged")],
)
def test_a_broken_transfer_leaves_nothing_and_can_be_repeated(host, tmp_path, name, states_size, reason):
    entries = {"images/1.jpg": b"x", "images/2.jpg": b"x" * 5000}
    host.files = {"q.txt": b"x" * 5000, "a.zip": zipped(entries), "a.tar": tarred(entries)}
    host.cut_at, host.states_size = 3000, states_size
    with pytest.raises(VQAError, match=reason):
        fetch(host, tmp_path, name)
    assert files_under(tmp_path) == []
    host.cut_at = None
    fetch(host, tmp_path, name)
    assert files_under(tmp_path / "set") == ([name] if name == "q.txt" else list(entries))


def test_what_a_killed_job_left_is_not_used(host, tmp_path):
    write(tmp_path / "set/.download/whole/images/half.jpg", "")
    write(tmp_path / "set/.download/part", "another archive")
    (tmp_path / "set/images").mkdir()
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
