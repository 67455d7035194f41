"""Train the shipped breast models and cross-validate them: python benchmarks/breast_models.py DATA"""

import argparse
from dataclasses import asdict, replace
from pathlib import Path

from breast_agreement import cross_validate, print_figures
from breast_data import read_public_cases
from tumorseg.breast.settings import BreastTrainingSettings
from tumorseg.files.models import SHIPPED, write_model
from tumorseg.study.breast.training import Trainer

FOLDS = 3
TERMS = (
    "For non-commercial research only. Credit Duke-Breast-Cancer-MRI (Saha et al., CC BY-NC 4.0), I-SPY 1 "
    "and I-SPY 2 (the I-SPY investigators, CC BY), and BreastDCEDL (Fridman et al., CC BY-NC 4.0)."
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds breast/")
    parser.add_argument("--presets", nargs="+", default=["default", "published"])
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="the directory for the models")
    arguments = parser.parse_args()
    public = [case for case in read_public_cases(arguments.data) if case.trainable]
    for preset in arguments.presets:
        cases = [case for case in public if preset == "default" or case.example.series.times_s]
        settings = BreastTrainingSettings(preset=preset, folds=FOLDS)
        trainer = Trainer([case.example for case in cases], settings)
        figures = cross_validate(cases, trainer)
        print_figures(
            f"{len(cases)} patients, each left out of training; Dice is with model-labelled outlines", figures
        )
        simulated = f", and {trainer.simulated} simulated exams" if trainer.simulated else ""
        metadata = {
            "trained_on": f"{len(cases)} Duke and I-SPY patients with model-labelled outlines{simulated}",
            "terms": TERMS,
            "accuracy": f"Mean Dice {figures[preset]['Dice']:.2f} from a box, cross-validated by patient "
            "against model-labelled outlines. Agreement with experts' outlines can be lower.",
            "settings": asdict(trainer.settings),
        }
        model = replace(trainer.fit(), metadata=metadata)
        write_model(model, arguments.output / f"breast-{preset}.npz", overwrite=True)
        print(f"{preset}: {' + '.join(model.channels)}, {model.weights}", flush=True)


if __name__ == "__main__":
    main()
