"""Train the shipped liver models, or the networks of each fold: python benchmarks/liver_models.py DATA"""

import argparse
from dataclasses import replace
from pathlib import Path

from liver_data import read_abdomen_cases, read_public_cases
from tumorseg.cli.registry import show_progress_bar
from tumorseg.files.models import SHIPPED, read_model, write_model
from tumorseg.liver.model import LiverNetworks
from tumorseg.liver.settings import LiverFittingSettings, NetworkTrainingSettings
from tumorseg.study.liver.evaluation import split_scans
from tumorseg.study.liver.network_training import train_networks
from tumorseg.study.liver.scans import read_scan
from tumorseg.study.liver.training import train_models

METADATA = {
    "trained_on": "21 LiTS and 3D-IRCADb-01 scans of 18 patients, and lesions simulated in them",
    "terms": "For non-commercial research only. Credit LiTS (Bilic et al., CC BY-NC-ND) and 3D-IRCADb-01 "
    "(IRCAD, Soler et al., CC BY-NC-ND).",
    "accuracy": "Dice by prompt, cross-validated by patient, is on the manual's liver validation page.",
}


def train_public_networks(data: Path, held_out: set[str], effort: float) -> LiverNetworks:
    """Train all three networks from scratch on the patients that are not ``held_out``."""
    cases = [
        case for case in read_public_cases(data) + read_abdomen_cases(data) if case.patient not in held_out
    ]
    shape_paths = sorted((data / "liver_lesion_shapes").glob("*.nii.gz"))
    settings = NetworkTrainingSettings(from_scratch=True, effort=effort)
    with show_progress_bar() as progress:
        return train_networks(cases, shape_paths=shape_paths, settings=settings, progress=progress)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="the directory that holds liver/, abdomen/ and liver_lesion_shapes/"
    )
    parser.add_argument(
        "--folds", type=int, help="write fold-N.npz, for liver_accuracy.py, instead of the models"
    )
    parser.add_argument(
        "--networks", type=Path, help="fit the manifolds to these networks, without training any"
    )
    parser.add_argument("--effort", type=float, default=1.0, help="scales the networks' training steps")
    parser.add_argument("-o", "--output", type=Path, default=SHIPPED, help="the output directory")
    arguments = parser.parse_args()
    scans = [read_scan(case) for case in read_public_cases(arguments.data)]
    if arguments.folds:
        for index, patients in enumerate(split_scans(scans, arguments.folds)):
            networks = train_public_networks(arguments.data, patients, arguments.effort)
            metadata = {**networks.metadata, "held_out": sorted(patients)}
            write_model(replace(networks, metadata=metadata), arguments.output / f"fold-{index}.npz")
        return
    if arguments.networks:
        networks = read_model(LiverNetworks, arguments.networks)
    else:
        networks = train_public_networks(arguments.data, set(), arguments.effort)
    networks = replace(networks, metadata={**networks.metadata, **METADATA})
    write_model(networks, arguments.output / "liver-networks.npz", overwrite=True)
    for preset, model in train_models(
        scans, networks, ["default", "published"], LiverFittingSettings()
    ).items():
        shipped = replace(model, networks=None, metadata={**model.metadata, **METADATA})
        write_model(shipped, arguments.output / f"liver-{preset}.npz", overwrite=True)
        print(f"{preset}: {model.segmenter.weights}")


if __name__ == "__main__":
    main()
