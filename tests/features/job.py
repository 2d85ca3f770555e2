"""An independently started job: `python -m tests.features.job IMAGES CACHE [SHARD_TO_STALL_IN]`.

It prints `ready`, and starts on a line of input. With a third argument it stops half way through writing
that shard, prints `stalled`, and waits to be killed.
"""

import os
import sys
from pathlib import Path

from tests.features.helpers import assert_serves, shards_in, tiny_backbone
from vqa.features.cache import store
from vqa.features.extraction import prepare_grids


def main():
    images = {path.name: path for path in sorted(Path(sys.argv[1]).iterdir())}
    cache = Path(sys.argv[2])
    store.SHARD_IMAGES = 4
    backbone = tiny_backbone()
    backbone.load()

    def stall(descriptor):
        if len(shards_in(cache)) + 1 == int(sys.argv[3]):
            os.ftruncate(descriptor, 100)
            print("stalled", flush=True)
            sys.stdin.read()

    if len(sys.argv) > 3:
        os.fsync = stall
    print("ready", flush=True)
    input()
    assert_serves(prepare_grids(backbone, images, cache, accelerator="cpu"), images, backbone)


if __name__ == "__main__":
    main()
