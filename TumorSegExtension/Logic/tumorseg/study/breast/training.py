"""Train the breast method on outlined cases, with every choice made inside folds of patients."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from itertools import compress

import numpy as np

from tumorseg.breast.model import BreastModel
from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.files.case_table import Case
from tumorseg.progress import Progress, ignore_progress, scale_progress, track_progress
from tumorseg.study.breast.baselines import segment_mrf
from tumorseg.study.breast.cases import read_examples
from tumorseg.study.breast.examples import BreastExample
from tumorseg.study.breast.fitting import Samples, draw_samples, fit_model
from tumorseg.study.breast.scores import score_outline
from tumorseg.study.breast.simulation import simulate_exam
from tumorseg.study.folds import split_patients

SIMULATION_SEEDS = 1_000_000
"""Training simulates from this seed upwards, which leaves the lower ones for tests."""


class Trainer:
    """Samples every example once, then fits any subset of them."""

    def __init__(
        self,
        examples: Sequence[BreastExample],
        settings: BreastTrainingSettings,
        progress: Progress = ignore_progress,
    ) -> None:
        published = settings.preset == "published"
        self.examples = examples
        self.settings = replace(settings, simulated_exams=0) if published else settings
        self._post_phases = min(len(example.series.phases) for example in examples) - 1 if published else None
        self.simulated = self.settings.simulated_exams
        self._samples: list[Samples] = []
        for n in track_progress(range(len(examples) + self.simulated), progress, "Sampling exam"):
            seed = settings.seed + n
            example = (
                examples[n] if n < len(examples) else simulate_exam(SIMULATION_SEEDS + seed - len(examples))
            )
            self._samples.append(draw_samples(example, post_phases=self._post_phases, seed=seed))

    def fit(
        self, held_out: Sequence[BreastExample] = (), progress: Progress = ignore_progress
    ) -> BreastModel:
        """Fit a model to all examples but those in ``held_out``."""
        samples = [sample for sample in self._samples if sample.example not in held_out]
        return fit_model(samples, self.settings, post_phases=self._post_phases, progress=progress)

    def fit_folds(
        self, progress: Progress = ignore_progress
    ) -> Iterator[tuple[BreastModel, list[BreastExample]]]:
        """Fit each fold's model, paired with its held-out examples. A single patient gives no fold."""
        patients = [example.patient for example in self.examples]
        if len(set(patients)) < 2:
            return
        folds = split_patients(patients, self.settings.folds, seed=self.settings.seed)
        for fold, is_held_out in enumerate(folds):
            held_out = list(compress(self.examples, is_held_out))
            yield (
                self.fit(held_out, scale_progress(progress, fold / len(folds), (fold + 1) / len(folds))),
                held_out,
            )


def train_breast(
    cases: Sequence[Case],
    *,
    settings: BreastTrainingSettings | None = None,
    progress: Progress = ignore_progress,
) -> BreastModel:
    """Train a breast model on the cases' references.

    Args:
        cases: Exams with references.
        settings: None for the defaults.
        progress: Progress callback.

    Returns:
        The model, with its accuracy in its metadata, cross-validated by patient.

    Raises:
        InputError: If a case is unusable, or the references hold too few voxels.
    """
    settings = settings or BreastTrainingSettings()
    examples = read_examples(cases, seed=settings.seed, progress=scale_progress(progress, 0, 0.1))
    trainer = Trainer(examples, settings, scale_progress(progress, 0.1, 0.3))
    scores = [
        score_outline(example, segment_mrf(example.series, example.box, model=model))
        for model, held_out in trainer.fit_folds(scale_progress(progress, 0.3, 0.85))
        for example in held_out
    ]
    accuracy = "Not cross-validated: that takes two patients or more."
    if scores:
        mean_dice = np.mean([score.dice for score in scores])
        accuracy = f"Mean Dice {mean_dice:.2f} from a box, cross-validated by patient."
    patients = len({example.patient for example in examples})
    metadata = {
        "trained_on": f"{len(examples)} lesions of {patients} patients; {trainer.simulated} simulated exams",
        "terms": "Those of the cases that it was trained on.",
        "accuracy": accuracy,
        "settings": asdict(trainer.settings),
    }
    model = trainer.fit(progress=scale_progress(progress, 0.85, 1))
    progress(1.0, "Done")
    return replace(model, metadata=metadata)
