from collections import Counter
from itertools import groupby

import numpy as np
import pytest

from vqa.batching.sampler import GroupedBatchSampler, positions_in_groups


def random_case(seed):
    random = np.random.default_rng(seed)
    images = random.integers(0, random.integers(1, 30), random.integers(1, 120))
    rows = np.flatnonzero(random.random(len(images)) < 0.9)
    return (
        (rows if len(rows) else np.array([0])),
        images,
        int(random.integers(1, 20)),
        int(random.integers(2, 5)),
    )


@pytest.mark.parametrize("seed", range(25))
def test_ranks_share_one_plan_in_equal_steps_with_each_question_once(seed):
    rows, images, batch_size, ranks = random_case(seed)
    alone = list(GroupedBatchSampler(rows, images, batch_size, 3, seed))
    slices = [
        list(GroupedBatchSampler(rows, images, batch_size, 3, seed, rank, ranks)) for rank in range(ranks)
    ]
    for whole, *parts in zip(alone, *slices, strict=True):
        assert len({len(part.rows) for part in parts}) == 1
        assert np.concatenate([part.rows[: part.real] for part in parts]).tolist() == whole.rows.tolist()
    assert sorted(np.concatenate([step.rows for step in alone])) == rows.tolist()
    assert {len(step.rows) for step in alone[:-1]} <= {batch_size}


def images_in_order(per_image, epoch=0):
    images = np.arange(3000) % 500
    sampler = GroupedBatchSampler(np.arange(3000), images, 64, per_image, seed=0)
    sampler.position = (epoch, 0)
    return images[np.concatenate([step.rows for step in sampler])].tolist()


@pytest.mark.parametrize(("per_image", "run"), [(None, 6), (3, 3), (1, 1)])
def test_an_images_questions_stay_together_up_to_the_cap(per_image, run):
    runs = Counter(len(list(same)) for _, same in groupby(images_in_order(per_image)))
    assert runs[run] * run > 0.98 * 3000


def test_the_order_follows_the_epoch():
    assert images_in_order(None) == images_in_order(None) != images_in_order(None, epoch=1)


def test_positions_in_groups():
    assert positions_in_groups(np.array([7, 3, 7, 7, 3])).tolist() == [0, 0, 1, 2, 1]
