"""An independently started job: `python -m tests.features.job IMAGES CACHE`.

It stops half way through writing its second shard, prints `stalled`, and waits to be killed.
"""

import os
import sys
from pathlib import Path

from tests.features.helpers import prepare, shards_in
from vqa.features.cache import store


def stall(descriptor):
    if shards_in(Path(sys.argv[2])):
        os.ftruncate(descriptor, 100)
        print("stalled", flush=True)
        sys.stdin.read()


if __name__ == "__main__":
    store.SHARD_IMAGES = 4
    os.fsync = stall
    prepare({path.name: path for path in sorted(Path(sys.argv[1]).iterdir())}, Path(sys.argv[2]))
