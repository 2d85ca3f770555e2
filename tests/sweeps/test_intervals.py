import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from vqa.reporting.sweep.intervals import difference_interval, mean_interval

TRIALS = 600  # a share near 95% is then known to about 0.9 points


def study(rng, seed_noise, gain=0.0, seeds=(3, 3), images=80):
    """Two systems on new images. Images differ in size and in difficulty, and suit one system more."""
    image = np.repeat(np.arange(images), rng.integers(1, 16, images))
    difficulty = rng.normal(-0.8, 1, images)[image] + rng.normal(0, 1.5, len(image))
    systems = []
    for count, lift in zip(seeds, (gain, 0), strict=True):
        logits = difficulty + lift + rng.normal(0, 0.7, images)[image] + rng.normal(0, seed_noise, (count, 1))
        systems.append(100.0 * (rng.random(logits.shape) < expit(logits)))
    return *systems, image


@pytest.mark.parametrize(
    ("seed_noise", "seeds"), [(0, (3, 3)), (0.15, (3, 3)), (0.5, (3, 3)), (0.15, (5, 2))]
)
def test_equally_good_systems_cover_zero_about_95_times_in_100(seed_noise, seeds):
    rng = np.random.default_rng(0)
    covered = [
        not difference_interval(*study(rng, seed_noise, seeds=seeds)).excludes_zero for _ in range(TRIALS)
    ]
    print(f"coverage {np.mean(covered):.3f}")
    assert 0.925 <= np.mean(covered) <= 0.98


def test_leaving_out_seeds_or_images_would_claim_false_gains():
    rng = np.random.default_rng(1)
    images_only, seeds_only = [], []
    for _ in range(200):
        first, second, image = study(rng, seed_noise=0.5)
        images_only.append(
            difference_interval(first.mean(0)[None], second.mean(0)[None], image).excludes_zero
        )
        first, second, image = study(rng, seed_noise=0)
        seeds_only.append(stats.ttest_ind(first.mean(1), second.mean(1)).pvalue < 0.05)
    assert np.mean(images_only) > 0.2
    assert np.mean(seeds_only) > 0.12


def test_a_planted_gain_excludes_zero():
    rng = np.random.default_rng(2)
    estimates = [difference_interval(*study(rng, 0.03, gain=0.35, images=650)) for _ in range(100)]
    found = np.mean([estimate.excludes_zero and estimate.value > 0 for estimate in estimates])
    print(f"gain {np.mean([estimate.value for estimate in estimates]):.1f}, found {found:.2f}")
    assert found >= 0.95


def test_a_rows_own_interval_covers_its_true_accuracy():
    rng = np.random.default_rng(3)
    estimates = [mean_interval(*study(rng, 0.15)[1:]) for _ in range(TRIALS)]
    truth = np.mean([estimate.value for estimate in estimates])
    assert (
        0.925 <= np.mean([abs(estimate.value - truth) <= estimate.margin for estimate in estimates]) <= 0.98
    )


def test_one_seed_and_one_question_an_image_is_the_paired_t_interval():
    first, second = np.random.default_rng(4).random((2, 1, 30))
    estimate = difference_interval(first, second, np.arange(30))
    expected = stats.ttest_rel(first[0], second[0]).confidence_interval()
    assert (estimate.value - estimate.margin, estimate.value + estimate.margin) == pytest.approx(expected)


def test_seed_noise_alone_is_welchs_interval():
    first, second = np.array([30, 31, 33.5]), np.array([29, 29.5, 28, 30])
    estimate = difference_interval(np.tile(first[:, None], 20), np.tile(second[:, None], 20), np.arange(20))
    expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert (estimate.value - estimate.margin, estimate.value + estimate.margin) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(5))
def test_repeated_or_reordered_questions_add_no_certainty(seed):
    rng = np.random.default_rng(seed)
    first, second, image = study(rng, 0.2)
    again = rng.permutation(np.tile(np.arange(len(image)), 3))
    plain = difference_interval(first, second, image)
    swapped = difference_interval(second[:, again], first[::-1, again], image[again])
    assert (swapped.value, swapped.margin) == pytest.approx((-plain.value, plain.margin))


def test_one_image_gives_no_interval():
    estimate = mean_interval(np.array([[0.0, 100.0]]), np.array([7, 7]))
    assert (estimate.value, estimate.margin, estimate.excludes_zero) == (50, None, False)


def test_the_advised_number_of_seeds_tells_a_real_difference_about_four_times_in_five():
    rng = np.random.default_rng(5)

    def trial(seeds):
        first, second = rng.normal(0, 3, (2, seeds, 1)) + rng.normal(0, 10, (2, seeds, 100))
        return difference_interval(first + 2, second, np.arange(100))

    advised = int(np.median([trial(5).seeds_to_tell(2) or 1000 for _ in range(41)]))
    assert 0.65 <= np.mean([trial(advised).excludes_zero for _ in range(200)]) <= 0.92


def test_no_number_of_seeds_removes_the_images_part_of_the_interval():
    first, second, image = study(np.random.default_rng(6), 0.1, seeds=(10, 10))
    estimate = difference_interval(first, second, image)
    assert 0 < estimate.floor < estimate.margin
    assert estimate.seeds_to_tell(estimate.floor) is None
