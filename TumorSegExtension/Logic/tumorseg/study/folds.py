"""The patient split of every cross-validation."""

import numpy as np
from numpy.typing import ArrayLike
from sklearn.model_selection import GroupKFold

from tumorseg.errors import InputError
from tumorseg.imaging.grid import Array


def split_patients(
    patients: ArrayLike, fold_count: int, *, weights: ArrayLike | None = None, seed: int | None = None
) -> list[Array]:
    """Split cases into folds so that all cases of a patient are in one fold.

    Args:
        patients: (case_count,) patient identifier of each case.
        fold_count: Number of folds. It is reduced to the number of patients, which is leave-one-out.
        weights: (case_count,) positive integers whose sum is balanced between the folds, such as lesion
            counts. By default the number of patients is balanced.
        seed: Shuffles the patients of equal weight. By default they are taken in a fixed order.

    Returns:
        For each fold, a (case_count,) boolean mask of its held-out cases.

    Raises:
        InputError: If there are fewer than two patients, or ``fold_count`` is below two.
    """
    identifiers, patient_indices = np.unique(patients, return_inverse=True)
    patient_count = len(identifiers)
    if min(patient_count, fold_count) < 2:
        raise InputError(
            f"Cannot split {patient_count} patients into fold_count={fold_count} folds; cross-validation "
            "needs at least 2 of both. Add patients or folds."
        )
    if seed is not None:
        patient_order = np.random.default_rng(seed).permutation(patient_count)
        # GroupKFold assigns groups of equal size from the last one to the first.
        patient_indices = np.argsort(patient_order[::-1])[patient_indices]
    groups = np.arange(patient_count) if weights is None else np.repeat(patient_indices, np.asarray(weights))
    splits = GroupKFold(min(fold_count, patient_count)).split(groups, groups=groups)
    return [np.isin(patient_indices, groups[held_out]) for _, held_out in splits]
