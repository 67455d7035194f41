"""Agreement with what the public cases do have, on patients left out of training."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import stats

from breast_data import PublicCase
from tumorseg.measure.lesion import LesionSegmentation
from tumorseg.study.breast.baselines import segment_mrf
from tumorseg.study.breast.scores import score_outline
from tumorseg.study.breast.training import Trainer

Figures = dict[str, dict[str, float]]
"""By method, then by measure."""


def compute_case_agreement(case: PublicCase, outline: LesionSegmentation | None) -> dict[str, float]:
    grid = case.example.series.grid
    mask = outline.mask.resample_mask(grid) if outline else np.zeros(grid.shape, bool)
    figures = {"Dice": score_outline(case.example, outline).dice}
    if case.pixels_per_slice:
        predicted, reference = mask.sum(axis=(1, 2)), np.array(case.pixels_per_slice)
        figures["I-SPY areas"] = 2 * np.minimum(predicted, reference).sum() / (predicted + reference).sum()
    else:
        predicted, reference = _compute_footprint(mask), _compute_footprint(case.reference_box.array > 0)
        figures["Duke box IoU"] = (predicted & reference).sum() / (predicted | reference).sum()
    return figures


def average_rows(rows: list[dict[str, float]]) -> dict[str, float]:
    names = sorted({name for row in rows for name in row})
    return {name: float(np.mean([row[name] for row in rows if name in row])) for name in names}


def cross_validate(cases: list[PublicCase], trainer: Trainer) -> Figures:
    """From the given boxes; for the default preset also from other prompts, and with parts of it left out."""
    by_example = {case.example: case for case in cases}
    preset, rng = trainer.settings.preset, np.random.default_rng(0)
    rows, confidences, refused = defaultdict(list), [], []
    for model, held_out in trainer.fit_folds():
        print(f"{preset} fold: {' + '.join(model.channels)}, beta {model.weights.beta}", flush=True)
        segment = partial(segment_mrf, model=model)
        for example in held_out:
            series, box = example.series, example.box
            outlines = {preset: segment(series, box)}
            if preset == "published":
                outlines["single_channel_mrf"] = segment_mrf(
                    series, box, model=model.reduce_to_single_channel()
                )
            else:
                without_edges = replace(model, weights=replace(model.weights, beta=0.0))
                outlines["default, flat box"] = segment(series, example.sample_flat_box(rng))
                outlines["default, line"] = segment(series, example.sample_line(rng))
                outlines["default, point"] = segment(series, example.sample_point(rng))
                outlines["default, no edges"] = segment_mrf(series, box, model=without_edges)
                without_context = replace(
                    model, context=None, weights=replace(model.weights, bias=model.single_weights.bias)
                )
                outlines["default, no context"] = segment_mrf(series, box, model=without_context)
                if background_prompt := example.sample_background_prompt(rng):
                    refused.append(segment(series, background_prompt) is None)
            for name, outline in outlines.items():
                rows[name].append(
                    {**compute_case_agreement(by_example[example], outline), "found": outline is not None}
                )
            if outlines[preset]:
                confidences.append((outlines[preset].confidence, rows[preset][-1]["Dice"]))
    figures = {name: average_rows(values) for name, values in rows.items()}
    figures[preset]["confidence rho"] = float(stats.spearmanr(confidences).statistic)
    if refused:
        figures["default, away from the lesion"] = {"found": 1 - float(np.mean(refused))}
    return figures


def print_figures(title: str, figures: Figures) -> None:
    columns = list(dict.fromkeys(name for row in figures.values() for name in row))
    print(f"\n{title}\n{'':<32}" + "".join(f"{name:>16}" for name in columns))
    for method, row in figures.items():
        cells = (f"{row[name]:.3f}" if name in row else "" for name in columns)
        print(f"{method:<32}" + "".join(f"{cell:>16}" for cell in cells), flush=True)


def _compute_footprint(mask: np.ndarray) -> np.ndarray:
    """The in-plane bounding rectangle of all slices."""
    rows, columns = (
        np.maximum.accumulate(used) & np.maximum.accumulate(used[::-1])[::-1]
        for used in (mask.any(axis=(0, 2)), mask.any(axis=(0, 1)))
    )
    return np.outer(rows, columns)
