import numpy as np
import pytest

from tumorseg.errors import InputError
from tumorseg.study.folds import split_patients


@pytest.mark.parametrize("seed", range(5))
def test_every_patient_is_held_out_in_exactly_one_fold(seed):
    patients = np.random.default_rng(seed).integers(0, 12, 40)
    folds = np.array(split_patients(patients, 4, seed=seed))
    assert (folds.sum(axis=0) == 1).all()
    assert sum(len(set(patients[fold])) for fold in folds) == len(set(patients))


@pytest.mark.parametrize("patient_count", [3, 7, 40])
def test_seed_assigns_shuffled_patients_round_robin(patient_count):
    order = np.random.default_rng(3).permutation(patient_count)
    folds = split_patients(np.arange(patient_count), 3, seed=3)
    assert [set(np.flatnonzero(fold)) for fold in folds] == [set(order[index::3]) for index in range(3)]


def test_weights_are_balanced():
    weights = np.array([6, 1, 2, 3])
    assert [weights[fold].sum() for fold in split_patients(list("abcd"), 2, weights=weights)] == [6, 6]


def test_fold_count_is_limited_to_patient_count():
    assert len(split_patients(list("aabc"), 10)) == 3


def test_single_patient_is_rejected():
    with pytest.raises(InputError, match="1 patients into fold_count=5"):
        split_patients(list("aa"), 5)
