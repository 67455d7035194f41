"""Cross-validate the liver method: python benchmarks/liver_accuracy.py DATA FOLDS -o DIR"""

import argparse
from pathlib import Path

import numpy as np

from grow_from_seeds import grow_from_seeds
from liver_data import read_abdomen_cases, read_public_cases
from tumorseg import read_volume
from tumorseg.cli.console import print_table
from tumorseg.cli.registry import show_progress_bar
from tumorseg.files.models import read_model
from tumorseg.liver.detection import search_liver
from tumorseg.liver.model import LiverNetworks
from tumorseg.liver.organ import segment_organ
from tumorseg.liver.settings import LiverEvaluationSettings
from tumorseg.measure.agreement import compute_dice
from tumorseg.study.liver.evaluation import Fold, evaluate_liver
from tumorseg.study.liver.figures import write_evaluation
from tumorseg.study.liver.summary import summarize_evaluation


def read_folds(directory: Path) -> list[Fold]:
    """Return the networks that ``liver_models.py --folds`` wrote, each with its held-out patients."""
    networks = [read_model(LiverNetworks, path) for path in sorted(directory.glob("fold-*.npz"))]
    return [Fold(fold_networks.metadata["held_out"], fold_networks) for fold_networks in networks]


def score_whole_abdomens(data: Path, folds: list[Fold]) -> list[float]:
    """Return the liver's Dice in each scan with its whole field of view."""
    scores = []
    for case in read_abdomen_cases(data):
        (networks,) = (fold.networks for fold in folds if case.patient in fold.patients)
        ct = read_volume(case.images)
        search = search_liver(networks.detector, ct, segment_organ(networks.organ, ct))
        liver = search.create_liver_mask(ct.grid).resample_mask(ct.grid)
        scores.append(compute_dice(liver, read_volume(case.liver_mask).resample_mask(ct.grid)))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds liver/ and abdomen/")
    parser.add_argument("folds", type=Path, help="the output directory of liver_models.py --folds")
    parser.add_argument("--brief", action="store_true", help="score the default and its ablations only")
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="a new directory for tables and plots"
    )
    arguments = parser.parse_args()
    folds, settings = read_folds(arguments.folds), LiverEvaluationSettings(brief=arguments.brief)
    baselines = {} if arguments.brief else {"Grow from seeds": grow_from_seeds}
    with show_progress_bar() as progress:
        cases = read_public_cases(arguments.data)
        evaluation = evaluate_liver(
            cases, settings=settings, folds=folds, baselines=baselines, progress=progress
        )
    write_evaluation(evaluation, arguments.output)
    table = summarize_evaluation(evaluation)
    print_table(table, table.columns)
    scores = score_whole_abdomens(arguments.data, folds)
    print(f"Liver Dice in whole abdomens: mean {np.mean(scores):.3f}, least {min(scores):.3f}")


if __name__ == "__main__":
    main()
