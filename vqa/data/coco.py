"""The COCO photographs, which COCO-QA and both versions of VQA share."""

from pathlib import Path

from vqa.data.benchmark import locate
from vqa.data.download import Source

HOME = "http://images.cocodataset.org/zips/"
DIGESTS = {
    "train2014": "md5:0da8c0bd3d6becc4dcb32757491aca88",
    "val2014": "md5:a3d79f5ed8d289b7a7554ce06a5782b3",
}


def image_id(part: str, number: int) -> str:
    return f"coco/{part}/{number}"


class CocoImages:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self._found: dict[str, Path] = {}

    def sources(self, part: str) -> dict[Path, Source]:
        return {self._folder(part): Source(f"{HOME}{part}.zip", self.data_dir / "coco", DIGESTS.get(part))}

    def path(self, image: str) -> Path:
        _, part, number = image.split("/")
        if part not in self._found:  # called once per image
            self._found[part] = self._folder(part)
        return self._found[part] / f"COCO_{part}_{int(number):012d}.jpg"

    def _folder(self, part: str) -> Path:
        parents = ("coco", "coco/images", "vqa/Images/mscoco", "vqa2/Images/mscoco")
        return locate(*(self.data_dir / parent / part for parent in parents))
