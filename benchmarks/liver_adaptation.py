"""Adapt to five cases of a collection and score the others: python benchmarks/liver_adaptation.py DATA FOLDS

Every scan is seen through the networks that were not trained on it, as a user's scans are.
"""

import argparse
from pathlib import Path

import numpy as np

from liver_accuracy import read_folds
from liver_data import read_public_cases
from tumorseg.analysis.liver import create_candidates
from tumorseg.files.markups import read_prompts
from tumorseg.imaging.prompts import NO_CORRECTIONS
from tumorseg.liver.candidate import LiverCandidate
from tumorseg.liver.manifold.embedding import ManifoldDesign
from tumorseg.liver.settings import LiverFittingSettings, LiverSettings
from tumorseg.study.liver.manifold_training import (
    CONFIGS,
    create_example,
    sample_prompted_lesions,
    train_segmenter,
)
from tumorseg.study.liver.scans import read_scan
from tumorseg.study.liver.scoring import compute_mask_dice, get_mask
from tumorseg.study.liver.training import PROMPT_COUNT, train_models
from tumorseg.study.liver.trials import create_trials

TRAINING_CASE_COUNT = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds liver/")
    parser.add_argument("folds", type=Path, help="the output directory of liver_models.py --folds")
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    cases = {read_scan(case): case for case in read_public_cases(arguments.data)}
    models = {}
    for fold in read_folds(arguments.folds):
        training = [scan for scan in cases if scan.patient not in fold.patients]
        model = train_models(training, fold.networks, ["default"], LiverFittingSettings())["default"]
        models |= dict.fromkeys(fold.patients, model)
    for collection in ("ircad", "lits"):
        scans = [
            scan for scan, case in cases.items() if case.markups and scan.metadata["collection"] == collection
        ]
        examples = {
            scan: [
                create_example(lesion, CONFIGS["default"])
                for lesion in sample_prompted_lesions(
                    [scan], models[scan.patient].networks, PROMPT_COUNT // TRAINING_CASE_COUNT, rng
                )
            ]
            for scan in scans
        }
        scores: dict[str, list[list[float]]] = {"line": [], "box": [], "point": []}
        for scan in scans:
            others = [other for other in scans if other.patient != scan.patient]
            chosen = [examples[others[index]] for index in rng.permutation(len(others))[:TRAINING_CASE_COUNT]]
            mixed = [example for group in zip(*chosen, strict=True) for example in group]
            adapted = train_segmenter(mixed, CONFIGS["default"], ManifoldDesign(fisher=True), rng)
            prompts = [prompt for path in cases[scan].markups for prompt in read_prompts(path)]
            trials = create_trials(scan, prompts, rng)[: len(prompts)]
            candidates = create_candidates(scan.ct, prompts, models[scan.patient], LiverSettings())
            for trial, shipped in zip(trials, candidates, strict=True):
                adapted_candidate = LiverCandidate(
                    trial.prompt,
                    scan.ct,
                    shipped.localization,
                    adapted,
                    shipped.settings,
                    shipped.is_in_liver,
                )
                masks = (
                    get_mask(candidate.segment(NO_CORRECTIONS)) for candidate in (shipped, adapted_candidate)
                )
                scores[trial.kind].append(
                    [compute_mask_dice(mask, scan.masks[trial.lesion]) for mask in masks]
                )
        for kind, pairs in scores.items():
            (before, after), error = np.mean(pairs, axis=0), np.diff(pairs).std() / np.sqrt(len(pairs))
            print(f"{collection} {kind}: {before:.3f} to {after:.3f} (SE {error:.3f}, n={len(pairs)})")


if __name__ == "__main__":
    main()
