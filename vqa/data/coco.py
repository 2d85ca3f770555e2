"""The COCO photographs, which COCO-QA and both versions of VQA share."""

from pathlib import Path

from vqa.data.download.source import Source, count_image_files

HOME = "http://images.cocodataset.org/zips/"
DIGESTS = {
    "train2014": "md5:0da8c0bd3d6becc4dcb32757491aca88",
    "val2014": "md5:a3d79f5ed8d289b7a7554ce06a5782b3",
}
PICTURES = {"train2014": 82_783, "val2014": 40_504, "test2015": 81_434}


def image_id(part: str, number: int) -> str:
    return f"coco/{part}/{number}"


class CocoImages:
    def __init__(self, data_dir: Path) -> None:
        self.data_dir = data_dir
        self._found: dict[str, Path] = {}

    def sources(self, part: str) -> dict[Path, Source]:
        folder = self._folder(part)
        return {folder: Source(f"{HOME}{part}.zip", folder.parent, DIGESTS.get(part), PICTURES[part])}

    def path(self, image: str) -> Path:
        _, part, number = image.split("/")
        return self._folder(part) / f"COCO_{part}_{int(number):012d}.jpg"

    def _folder(self, part: str) -> Path:
        """The fullest of the usual places. If all are empty, the first, which a download then fills."""
        if part not in self._found:  # called once per image
            parents = ("coco", "coco/images", "vqa/Images/mscoco", "vqa2/Images/mscoco")
            places = [self.data_dir / parent / part for parent in parents]
            self._found[part] = max(places, key=count_image_files)
        return self._found[part]
