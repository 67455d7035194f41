"""Lesion proposals from a prompt or a blob, by the ray networks, with the features that score them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from tumorseg.imaging.grid import Array, Grid
from tumorseg.imaging.prompts import Box, Line, Point, Prompt
from tumorseg.inference.perceptron import Perceptron
from tumorseg.liver.ellipsoid import (
    Ellipsoid,
    EllipsoidSource,
    compute_box_membership,
    create_prompt_ellipsoid,
    create_sphere,
)
from tumorseg.liver.ray_model.blob_features import compute_blob_features
from tumorseg.liver.ray_model.blobs import Blobs, find_blobs
from tumorseg.liver.ray_model.network import RayNetwork
from tumorseg.liver.ray_model.patch_cache import PatchCache
from tumorseg.liver.ray_model.rays import IS_SURROUNDING, POINTS, RADII, VOLUMES, RayPrediction, sample_rays

POINT_RADII_MM = (7.0, 15.0, 34.0)
"""A point gives no size, so predictions start from each of these radii."""
BOX_BLOB_RADII = (0.26, 0.4, 0.6)
"""The sizes sought within a loose box, relative to a lesion that would fill it."""
BOX_BLOB_COUNT = 3
MIN_BLOB_MM = 3.5
MIN_FILLED_OVERLAP = 0.5
"""Below this ``compute_tumour_overlap``, a box is searched for a smaller lesion."""
MIN_BLOB_LOG_ODDS = -4.5
"""From ``Proposer.spotter``."""
MAX_RADIUS_MM = 110.0
PROPOSAL_FEATURE_COUNT = 29


@dataclass(frozen=True, eq=False)
class Proposal:
    """One prediction, with its (PROPOSAL_FEATURE_COUNT,) features."""

    prediction: RayPrediction
    features: Array


@dataclass(frozen=True, eq=False)
class Proposer:
    """The blob classifier and the ray networks. The field names are keys of model files."""

    spotter: Perceptron
    """The blob classifier: lesion log-odds from ``compute_blob_features``."""
    networks: tuple[RayNetwork, ...]

    def predict_rays(
        self, patches: PatchCache, ellipsoid: Ellipsoid, *, first_network_only: bool = False
    ) -> RayPrediction:
        """Return the networks' mean log-odds along the rays of ``ellipsoid``."""
        inputs, networks = sample_rays(patches, ellipsoid), self.networks[: 1 if first_network_only else None]
        log_odds = np.mean([network.forward(inputs.channels, inputs.context) for network in networks], axis=0)
        return RayPrediction(ellipsoid, inputs, log_odds[..., 0], log_odds[..., 1])

    def refine_prediction(
        self, patches: PatchCache, first: RayPrediction, max_steps: int = 2
    ) -> RayPrediction:
        """Refit the ellipsoid to the predicted lesion and predict again, up to ``max_steps`` times."""
        grid, prediction = patches.ct.grid, first
        for step in range(max_steps):
            ellipsoid = prediction.refit_ellipsoid(grid)
            if ellipsoid.radii_mm.max() > MAX_RADIUS_MM or not grid.contains(ellipsoid.centre_ras):
                break
            if step == max_steps - 1 or _compute_ellipsoid_distance(prediction.ellipsoid, ellipsoid) < 0.2:
                return self.predict_rays(patches, ellipsoid)
            prediction = self.predict_rays(patches, ellipsoid, first_network_only=True)
        return prediction

    def score_blobs(self, blobs: Blobs) -> Array:
        """Return the (N,) lesion log-odds; minus infinity below ``MIN_BLOB_LOG_ODDS``."""
        scores = self.spotter.logits(blobs.features)[:, 0]
        return np.where(scores > MIN_BLOB_LOG_ODDS, scores, -np.inf)

    def propose_from_prompt(self, patches: PatchCache, prompt: Prompt) -> list[Proposal]:
        """Return one proposal for a line, and several for a point or a loose box, which give no size."""
        if isinstance(prompt, Point):
            return self.create_proposals(patches, self._predict_around_point(patches, prompt), prompt)
        prediction = self.predict_rays(patches, create_prompt_ellipsoid(prompt, patches.ct.grid))
        predictions = [prediction]
        if isinstance(prompt, Box) and compute_tumour_overlap(prediction) < MIN_FILLED_OVERLAP:
            predictions += self._predict_within_box(patches, prompt, prediction.ellipsoid)
        return self.create_proposals(patches, predictions, prompt)

    def create_proposals(
        self, patches: PatchCache, predictions: Sequence[RayPrediction], prompt: Prompt | None
    ) -> list[Proposal]:
        """Compute the features by which competing predictions are scored.

        Args:
            patches: The CT.
            predictions: For one prompt. That from a line's or box's own ellipsoid comes first.
            prompt: None in a search of the whole liver.
        """
        grid = patches.ct.grid
        ellipsoids = [prediction.refit_ellipsoid(grid) for prediction in predictions]
        blob_scores = [self._score_ellipsoid(patches, ellipsoid) for ellipsoid in ellipsoids]
        appearances = [
            _compute_appearance_features(prediction, ellipsoid, grid)
            for prediction, ellipsoid in zip(predictions, ellipsoids, strict=True)
        ]
        is_box, is_point = isinstance(prompt, Box), isinstance(prompt, Point)
        prompt_ellipsoid, proposals = predictions[0].ellipsoid, []
        for index, (prediction, ellipsoid) in enumerate(zip(predictions, ellipsoids, strict=True)):
            others = [other for other in range(len(predictions)) if other != index]
            point_features = [0.0, 0.0]
            if isinstance(prompt, Point):
                point_features = [
                    np.tanh(prediction.sample_log_odds(prompt.get_extreme_points_ras())[0] / 4),
                    float(np.linalg.norm(ellipsoid.to_local(prompt.centre_ras))),
                ]
            box_features = [
                index == 0,
                prompt_ellipsoid.source == EllipsoidSource.FLAT_BOX,
                np.log(ellipsoid.radius_mm / prompt_ellipsoid.radius_mm),
                np.log(ellipsoid.radii_mm[0] / prompt_ellipsoid.radii_mm[0]),
                np.abs(prompt_ellipsoid.to_local(ellipsoid.centre_ras)).max(),
                appearances[0][0],
            ]
            features = [
                *appearances[index],
                blob_scores[index],
                max((blob_scores[other] for other in others), default=-2.0),
                max((appearances[other][0] for other in others), default=-1.0),
                min([1.5, *(_compute_ellipsoid_distance(ellipsoid, ellipsoids[other]) for other in others)]),
                prompt is None,
                isinstance(prompt, Line),
                is_point,
                *point_features,
                *(is_box * np.array(box_features)),
            ]
            proposals.append(Proposal(prediction, np.array(features, np.float32)))
        return proposals

    def _score_ellipsoid(self, patches: PatchCache, ellipsoid: Ellipsoid) -> float:
        features = compute_blob_features(
            patches, ellipsoid.centre_ras[None], max(ellipsoid.radius_mm, MIN_BLOB_MM)
        )
        return float(np.clip(self.spotter.logits(features)[0, 0] / 4, -2, 2))

    def _predict_around_point(self, patches: PatchCache, point: Point) -> list[RayPrediction]:
        ellipsoids = (create_sphere(point.centre_ras, radius, patches.ct.grid) for radius in POINT_RADII_MM)
        initial_predictions = [
            self.predict_rays(patches, ellipsoid, first_network_only=True) for ellipsoid in ellipsoids
        ]
        refined = [self.refine_prediction(patches, prediction) for prediction in initial_predictions]
        return [
            prediction
            for prediction in refined
            if prediction.sample_log_odds(point.get_extreme_points_ras())[0] > -1
        ] or initial_predictions[:1]

    def _predict_within_box(
        self, patches: PatchCache, box: Box, box_ellipsoid: Ellipsoid
    ) -> list[RayPrediction]:
        grid = patches.ct.grid
        predictions: list[RayPrediction] = []
        radii = np.unique(np.maximum(box_ellipsoid.radius_mm * np.array(BOX_BLOB_RADII), MIN_BLOB_MM))
        bounds = (
            box.get_extreme_points_ras()
            if box_ellipsoid.source == EllipsoidSource.BOX
            else _compute_slab_corners(box, grid, radii[0])
        )
        blobs = find_blobs(patches, bounds, radii, 40)
        face_offsets = np.eye(3)[None] * blobs.radii_mm[:, None, None] @ np.array(box.axes_ras)
        blob_extents = blobs.centres_ras[:, None] + 0.6 * np.hstack([face_offsets, -face_offsets])
        is_in_box = compute_box_membership(box, blob_extents, grid).all(axis=1)
        visited: list[Ellipsoid] = []
        for blob in blobs.select_ellipsoids(
            np.where(is_in_box, self.score_blobs(blobs), -np.inf), 2 * BOX_BLOB_COUNT, grid
        ):
            if len(visited) == BOX_BLOB_COUNT or any(
                _compute_ellipsoid_distance(ellipsoid, blob) < 0.8 for ellipsoid in visited
            ):
                continue
            prediction = self.refine_prediction(
                patches, self.predict_rays(patches, blob, first_network_only=True), max_steps=1
            )
            visited.append(prediction.ellipsoid)
            box_fraction = np.average(
                compute_box_membership(box, prediction.ellipsoid.to_ras(POINTS), grid),
                weights=prediction.weights,
            )
            if box_fraction > 0.85 and prediction.ellipsoid.radius_mm < 0.8 * box_ellipsoid.radius_mm:
                predictions.append(prediction)
        return predictions


def compute_tumour_overlap(prediction: RayPrediction) -> float:
    """Return the soft Dice of the predicted lesion with all predicted tumour."""
    lesion, tumour = VOLUMES * expit(prediction.lesion), expit(prediction.tumour)
    return float(2 * (lesion * tumour).sum() / (lesion.sum() + (VOLUMES * tumour).sum() + 1e-6))


def _compute_appearance_features(prediction: RayPrediction, fitted: Ellipsoid, grid: Grid) -> list[float]:
    """Return one prediction's own features. The first is its mean tumour log-odds."""
    inputs, lesion, tumour = prediction.inputs, expit(prediction.lesion), expit(prediction.tumour)
    weights = prediction.weights / prediction.weights.sum()
    mass, background_weights = (
        (VOLUMES * lesion).sum() + 1e-6,
        VOLUMES * (1 - lesion) * (RADII < 1.8)[:, None],
    )
    contrast = float((weights * inputs.smooth_hu).sum() - np.median(inputs.smooth_hu[IS_SURROUNDING]))
    return [
        (weights * prediction.tumour).sum() / 3,
        (weights * tumour).sum(),
        (VOLUMES * lesion**2).sum() / mass,
        np.clip(np.log(mass), -3, 3),
        np.log((background_weights * tumour).sum() / background_weights.sum() + 0.01) / 2,
        compute_tumour_overlap(prediction),
        prediction.tumour[RADII < 0.6].mean() / 3,
        np.arcsinh(contrast / 20),
        np.arcsinh(abs(contrast) / inputs.noise_hu) / 2,
        (weights * inputs.channels[..., 3]).sum(),
        np.log(fitted.radius_mm / 10),
        np.log(fitted.radii_mm.max() / fitted.radii_mm.min()),
        min(_compute_ellipsoid_distance(prediction.ellipsoid, fitted), 1.5),
        min(grid.spacing_mm[0] / fitted.radius_mm, 1.5),
    ]


def _compute_ellipsoid_distance(one: Ellipsoid, other: Ellipsoid) -> float:
    """Return the centres' distance in radii, plus the absolute log ratio of the radii."""
    return float(
        np.linalg.norm(one.to_local(other.centre_ras)) + abs(np.log(other.radius_mm / one.radius_mm))
    )


def _compute_slab_corners(box: Box, grid: Grid, half_mm: float) -> Array:
    normal = np.array(box.axes_ras[box.find_flat_side(grid) or 0])
    return np.vstack([box.get_extreme_points_ras() + side * half_mm * normal for side in (-1, 1)])
