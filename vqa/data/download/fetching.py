"""Getting what a data set lacks: what that takes is said and checked first."""

import contextlib
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from vqa.data.download import transfer
from vqa.data.download.archives import BadArchive, unpack
from vqa.data.download.source import Source, count_image_files
from vqa.errors import VQAError
from vqa.files import in_units
from vqa.progress import say, waiting_for

_TEXT_EXPANSION = 20  # an allowance for zipped JSON; photographs do not compress


@dataclass(frozen=True)
class Need:
    key: str  # the setting that moves the folder
    folder: Path  # which need not exist yet
    size: int

    def __str__(self) -> str:
        return f"{in_units(self.size)} in {self.folder} ({self.key})"


@dataclass(frozen=True)
class _Step:
    source: Source
    origin: Path | transfer.Remote  # a file that is on disk already, or one to download
    to_download: int  # bytes; a size that the host does not state counts as 0
    unpacked: int


def require(title: str, data_dir: Path, missing: Callable[[], Mapping[Path, Source]], download: bool) -> None:
    """Get the paths in `missing()`, which is asked again as files arrive."""
    if not (absent := missing()):
        return
    if not download and not all(source.on_disk(data_dir) for source in absent.values()):
        raise VQAError(
            f"{title} is missing from {data_dir}:\n{_listing(absent)}\n"
            "Add download=true to fetch this, or set data_dir=DIR (or VQA_DATA_DIR) to where it is."
        )
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        # The jobs of a sweep all get here at once.
        with waiting_for(FileLock(data_dir / ".download.lock"), f"download into {data_dir}"):
            steps = _plan(missing(), data_dir)
            _announce(steps, data_dir)
            check_space([Need("data_dir", data_dir, _peak(steps))])
            for step in steps:
                # The questions have come by now, and a part of the images may be all that they need.
                if not step.source.pictures or step.source in missing().values():
                    _get(step)
    except OSError as error:
        raise VQAError(
            f"Cannot write {title} to {data_dir}: {error.strerror or error}. What was downloaded is kept. "
            "Make room, or set data_dir to a writable folder."
        ) from error
    if absent := missing():
        raise VQAError(f"The download did not hold what {title} needs. Add by hand:\n{_listing(absent)}")


def check_room(missing: Mapping[Path, Source], data_dir: Path, cache: Need) -> None:
    """Say and check what the missing files and their features will take."""
    needs = [Need("data_dir", data_dir, _peak(_plan(missing, data_dir))), cache]
    if needs := [need for need in needs if need.size]:
        check_space(needs)
        say(f"Disk needed: {' and '.join(map(str, needs))}.")


def check_space(needs: Sequence[Need]) -> None:
    """Needs on one file system count together."""
    by_disk: dict[int, list[Need]] = defaultdict(list)
    for need in needs:
        by_disk[_nearest_existing(need.folder).stat().st_dev].append(need)
    for sharing in by_disk.values():
        free = shutil.disk_usage(_nearest_existing(sharing[0].folder)).free
        if sum(need.size for need in sharing) > free:
            raise VQAError(
                f"This needs {' and '.join(map(str, sharing))}, but that disk has {in_units(free)} free. "
                f"Make room, or set {' or '.join(f'{need.key}=DIR' for need in sharing)} to another disk."
            )


def _nearest_existing(folder: Path) -> Path:
    folder = folder.resolve()
    return next(filter(Path.exists, (folder, *folder.parents)))


def _listing(missing: Mapping[Path, Source]) -> str:
    lines = []
    for source in dict.fromkeys(missing.values()):
        lines += [f"  {path}" for path in missing if missing[path] == source]
        lines.append(f"    from {source.url}" + f", put or unpacked in {source.folder}" * source.is_archive)
    return "\n".join(lines)


def _plan(missing: Mapping[Path, Source], data_dir: Path) -> list[_Step]:
    """A step for each source, the questions first."""
    paths = {source: path for path, source in missing.items()}
    sources = sorted(paths, key=lambda source: source.pictures > 0)
    return [_step(source, paths[source], data_dir) for source in sources]


def _step(source: Source, path: Path, data_dir: Path) -> _Step:
    origin = source.on_disk(data_dir) or transfer.look_up(source)
    if isinstance(origin, Path):
        size = origin.stat().st_size
        to_download = 0
    else:
        size = origin.size or 0
        to_download = max(size - origin.arrived(), 0)
    if source.pictures:
        unpacked = round(size * (1 - count_image_files(path) / source.pictures))
    else:
        unpacked = size * (_TEXT_EXPANSION if source.is_archive else 1)
    return _Step(source, origin, to_download, unpacked)


def _peak(steps: Sequence[_Step]) -> int:
    """The most disk in use at once: a download is deleted before the next is fetched."""
    peak = kept = 0
    for step in steps:
        kept += step.unpacked
        peak = max(peak, kept + step.to_download)
    return peak


def _announce(steps: Sequence[_Step], data_dir: Path) -> None:
    if remotes := [step.origin for step in steps if isinstance(step.origin, transfer.Remote)]:
        at_least = "at least " if any(remote.size is None for remote in remotes) else ""
        say(f"Downloading {at_least}{in_units(sum(step.to_download for step in steps))} into {data_dir}:")
    for remote in remotes:
        size = "size unknown" if remote.size is None else in_units(remote.size)
        arrived = f", of which {in_units(remote.arrived())} is here" if remote.arrived() else ""
        say(f"  {remote.source.url} ({size}{arrived})")
    for step in steps:
        if isinstance(step.origin, Path):
            say(f"Unpacking {step.origin}")


def _get(step: _Step) -> None:
    source = step.source
    file = step.origin if isinstance(step.origin, Path) else transfer.download(step.origin)
    try:
        unpack(source, file)
    except BadArchive as error:
        _clear_scratch(source)
        if file == source.downloaded:
            raise source.failure(str(error)) from error
        raise VQAError(
            f"Cannot unpack {file}: {error}. Replace it, or move it away and add download=true."
        ) from error
    _clear_scratch(source)


def _clear_scratch(source: Source) -> None:
    shutil.rmtree(source.scratch, ignore_errors=True)
    with contextlib.suppress(OSError):  # another file's part may be waiting there
        source.scratch.parent.rmdir()
