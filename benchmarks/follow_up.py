"""Follow-up on the public repeat scans: python benchmarks/follow_up.py DATA/liver [PART ...]

DATA/liver holds cases.csv (case, patient, lesions), and for each case ct.nii.gz, liver.nii.gz, tumor.nii.gz
and the prompt files line.mrk.json, box.mrk.json and point.mrk.json. The order in time of the repeat scans is
unknown, so each pair runs both ways.
"""

import argparse
from collections import Counter
from dataclasses import replace
from functools import cache
from itertools import permutations
from pathlib import Path

import numpy as np

import tumorseg
from follow_up_trials import run_trials
from tumorseg.analysis.visits import create_visit
from tumorseg.files.tables import read_rows
from tumorseg.longitudinal.registration import register_images, transform_volume
from tumorseg.measure.agreement import compute_dice
from tumorseg.measure.table import format_cell


@cache
def load_reference(directory):
    """Return a case's reference lesions as a result."""
    ct, labels = (
        tumorseg.read_volume(directory / "ct.nii.gz"),
        tumorseg.read_labels(directory / "tumor.nii.gz"),
    )
    return tumorseg.measure_segmentation(ct, labels, organ="liver")


def list_cases(data):
    """Return the patient of each case directory that has a lesion."""
    rows = read_rows(data / "cases.csv", ("case", "patient", "lesions"))
    return {data / row["case"]: row["patient"] for row in rows if row.parse_number("lesions")}


def list_pairs(data, *, same_patient=True):
    patients = list_cases(data)
    return [(a, b) for a, b in permutations(patients, 2) if (patients[a] == patients[b]) == same_patient]


def register_cases(first, second):
    earlier, later = load_reference(first), load_reference(second)
    corners = np.concatenate(
        [outline.mask.grid.compute_corners_ras() for outline in earlier.outlines.values()]
    )
    return register_images(earlier.image, later.image, corners)


def compute_lesion_dice(outline, reference, grid):
    """Return the Dice of a segmentation, which may be None, with a reference one."""
    if outline is None:
        return 0.0
    corners = np.concatenate(
        [outline.mask.grid.compute_corners_ras(), reference.mask.grid.compute_corners_ras()]
    )
    crop = grid.crop(grid.compute_window(corners))
    return compute_dice(outline.mask.resample_mask(crop), reference.mask.resample_mask(crop))


def format_counts(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def format_outcome(outcome):
    """Return the table cells for the statuses, the sums of diameters and the response of two visits."""
    statuses = Counter(str(link.status) for link in outcome.links if link.visit == 2)
    sums = " to ".join(
        format_cell(record["sum_of_diameters_mm"]) or "unknown" for record in outcome.table.records()
    )
    return f"{format_counts(statuses)} | {sums} | {outcome.responses[0]}"


def benchmark_matching(data):
    """Follow the reference lesions, and run the trials with withheld and planted lesions."""
    rng, tallies = np.random.default_rng(0), {}
    print("| Scans | Liver Dice | Lesions | Sum of diameters (mm) | Response |\n" + "|---" * 5 + "|")
    for first, second in list_pairs(data):
        visits = [replace(create_visit(load_reference(case)), lesions={}) for case in (first, second)]
        liver, later_liver = (tumorseg.read_labels(case / "liver.nii.gz") for case in (first, second))
        liver = liver.crop(np.s_[:, ::3, ::3])
        registered = transform_volume(later_liver, np.linalg.inv(register_cases(first, second).matrix))
        dice = compute_dice(liver.array, registered.resample_mask(liver.grid))
        outcome = tumorseg.follow_up(visits)
        print(f"| {first.name}, {second.name} | {dice:.2f} | {format_outcome(outcome)} |", flush=True)
        for trial, statuses in run_trials(*visits, outcome, liver, rng):
            tallies.setdefault(trial, Counter()).update(statuses)
    for trial, tally in tallies.items():
        print(f"{trial}: {format_counts(tally)}")


def benchmark_registration(data):
    """Register every ordered pair of scans."""
    for title, same_patient in (("One patient", True), ("Two patients", False)):
        registrations = [register_cases(*pair) for pair in list_pairs(data, same_patient=same_patient)]
        scores = [r.block_correlation for r in registrations if r.block_correlation is not None]
        score_range = f", which is {min(scores):.2f} to {max(scores):.2f}" if scores else ""
        print(
            f"{title}: {sum(r.is_reliable for r in registrations)} of {len(registrations)} pairs register; "
            f"{len(scores)} need block correlation{score_range}"
        )


def benchmark_carrying(data):
    """Carry the reference lesions onto the other scan, and score them against that scan's line prompts."""
    scores = []
    print(
        "| Scans | Lesions | Carried Dice | Line Dice | Statuses | Sum (mm) | Response |\n" + "|---" * 7 + "|"
    )
    for first, second in list_pairs(data):
        earlier, later = load_reference(first), load_reference(second)
        links = tumorseg.follow_up([earlier, later]).links
        earlier_numbers = {
            link.later.number: link.earlier.number
            for link in links
            if link.later and link.earlier and not link.earlier.is_tiny
        }
        carried = tumorseg.carry_forward(earlier, later.image)
        pair_scores = []
        for lesion in tumorseg.segment_liver(
            later.image, tumorseg.read_prompts(second / "line.mrk.json")
        ).lesions:
            number = int(lesion.name.removeprefix("lesion-"))
            if number in earlier_numbers:
                outlines = carried.outlines.get(earlier_numbers[number]), lesion.outline
                pair_scores.append(
                    [compute_lesion_dice(o, later.outlines[number], later.grid) for o in outlines]
                )
        means = " | ".join(f"{mean:.2f}" for mean in np.mean(pair_scores, axis=0))
        cells = format_outcome(tumorseg.follow_up([earlier, carried]))
        print(f"| {first.name}, {second.name} | {len(pair_scores)} | {means} | {cells} |", flush=True)
        scores += pair_scores
    carried_mean, line_mean = np.mean(scores, axis=0)
    error = np.diff(scores).std(ddof=1) / np.sqrt(len(scores))
    print(
        f"{len(scores)} lesions: carried {carried_mean:.3f}, line {line_mean:.3f}; standard error {error:.3f}"
    )


def benchmark_prompts(data):
    """Follow each scan against itself, segmented from two kinds of prompt."""
    responses = Counter()
    for case in list_cases(data):
        ct = tumorseg.read_volume(case / "ct.nii.gz")
        results = {
            kind: tumorseg.segment_liver(ct, tumorseg.read_prompts(case / f"{kind}.mrk.json"))
            for kind in ("line", "box", "point")
        }
        for kinds in permutations(results, 2):
            if results[kinds[0]].outlines:
                outcome = tumorseg.follow_up([results[kind] for kind in kinds], allow_same_scan=True)
                responses.update(outcome.responses)
                if outcome.responses[0] not in ("SD", "non-CR/non-PD"):
                    print(case.name, *kinds, format_outcome(outcome), flush=True)
    print(f"One scan, two kinds of prompt: {format_counts(responses)}")


PARTS = {
    "matching": benchmark_matching,
    "strangers": benchmark_registration,
    "carrying": benchmark_carrying,
    "prompts": benchmark_prompts,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", choices=PARTS, help="all by default")
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        print(f"\n## {name}\n")
        PARTS[name](arguments.data)


if __name__ == "__main__":
    main()
