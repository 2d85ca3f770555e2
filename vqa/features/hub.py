"""Files of the Hugging Face hub. Whatever has been downloaded is used without asking the hub anything.

A repository is written `OWNER/NAME`, or `OWNER/NAME@REVISION`.
"""

import re
from collections.abc import Iterator, Sequence
from http import HTTPStatus
from pathlib import Path

from vqa.errors import VQAError
from vqa.progress import progress

_COMMIT = re.compile(r"[0-9a-f]{40}")


class HubError(VQAError):
    def __init__(self, name: str, repository: str, reason: str) -> None:
        self.reason = reason
        super().__init__(
            f"Cannot get {name} of {repository} from the Hugging Face hub: {reason}\n"
            "Weights that you have downloaded yourself go in backbone.weights=PATH."
        )


def reason(error: BaseException, repository: str) -> str:
    """Why a request to the hub failed, and what to do. Libraries wrap the client's error in their own."""
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    while error.__cause__ and not hasattr(error, "response"):
        error = error.__cause__
    if isinstance(error, GatedRepoError):
        page = f"https://huggingface.co/{repository.partition('@')[0]}"
        said = getattr(error, "server_message", None) or "It is gated."
        return f"{said} Accept its licence at {page}, and log in with `hf auth login`."
    if isinstance(error, RepositoryNotFoundError):
        return (
            "there is no such repository. Check the name or, if it is private, log in with `hf auth login`."
        )
    return str(error).strip().partition("\n")[0].removesuffix(".") + ". Check the name and the connection."


def find(repository: str, names: Sequence[str], download: bool = True) -> Path | None:
    """The first of these files that the repository has."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = repository.partition("@")
    for name in names:
        try:
            cached = try_to_load_from_cache(repository, name, revision=revision or None)
            if cached is None and download:
                with progress(None, f"Downloading {name} of {repository}", "files", 1):
                    return Path(hf_hub_download(repository, name, revision=revision or None))
            if isinstance(cached, str):  # anything else marks a file known not to exist
                return Path(cached)
        except Exception as error:  # the hub's client raises its HTTP library's errors as well as its own
            cause = error if hasattr(error, "response") else error.__cause__ or error
            if getattr(getattr(cause, "response", None), "status_code", None) != HTTPStatus.NOT_FOUND:
                raise HubError(name, repository, reason(error, repository)) from error
    return None


def versions(repository: str, commit: str | None, names: Sequence[str]) -> Iterator[Path]:
    """The file at `commit` and at the repository's head, downloaded copies first. The caller knows the
    right one by its digest: a later commit may hold the same weights, and an old one may be gone."""
    pinned = [f"{repository.partition('@')[0]}@{commit}"] if _COMMIT.fullmatch(str(commit)) else []
    seen: set[Path] = set()
    for download in (False, True):
        for version in (*pinned, repository):
            path = find(version, names, download)
            if path is not None and path not in seen:
                seen.add(path)
                yield path


def commit_of(file: Path) -> str | None:
    """The commit that a downloaded file belongs to: it lies in `snapshots/COMMIT`."""
    return file.parent.name if _COMMIT.fullmatch(file.parent.name) else None
