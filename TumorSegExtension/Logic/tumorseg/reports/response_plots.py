"""Pictures of a follow-up: its course, and each lesion before and after."""

from typing import Any

import numpy as np

from tumorseg.imaging.grid import Array
from tumorseg.longitudinal import recist
from tumorseg.longitudinal.registration import transform_points
from tumorseg.longitudinal.visits import FollowUp, Link, Observation, Status, Visit
from tumorseg.reports.plots import create_figure, escape_mathtext
from tumorseg.reports.views import LIVER_WINDOW_HU, MIN_FIELD_MM, compute_anatomical_axes, create_view_grid

MAX_PAIR_COUNT = 24
PAIRS_PER_ROW = 3
PIXEL_COUNT = 128
SUM_COLOUR, OTHER_COLOUR, PROGRESSION_COLOUR, PARTIAL_COLOUR = "#0072b2", "0.45", "#d55e00", "#009e73"
OUTLINE_COLOUR, FTV_COLOUR = "#f0e442", "#cc79a7"
ENHANCEMENT_WINDOW_PERCENT = (0, 250)


def plot_response(follow_up: FollowUp) -> Any:
    """Return a figure of the sum of diameters between its RECIST thresholds, and of the volumes."""
    records = follow_up.table.records()
    visits = np.arange(1, len(records) + 1)

    def get_column(name: str) -> Array:
        return np.array([record[name] for record in records], dtype=float)

    figure, (upper, lower) = create_figure(2, size_in=(6.4, 6.0), sharex=True, height_ratios=(3, 2))
    sums = get_column("sum_of_diameters_mm")
    upper.plot(visits, sums, "o-", color=SUM_COLOUR, label="Targets")
    for limits, colour, label in (
        (
            [recist.compute_progression_threshold(nadir) for nadir in get_column("nadir_mm")[1:]],
            PROGRESSION_COLOUR,
            "Progression",
        ),
        (
            [recist.compute_partial_response_threshold(sums[0])] * (len(visits) - 1),
            PARTIAL_COLOUR,
            "Partial response",
        ),
    ):
        upper.hlines(limits, visits[1:] - 0.3, visits[1:] + 0.3, colour, "dashed", label=label)
    upper.set(ylabel="Sum of diameters (mm)", title=f"{follow_up.organ.capitalize()} response by RECIST 1.1")
    if not follow_up.targets:
        upper.text(0.5, 0.5, "No target lesion", ha="center", transform=upper.transAxes)
        upper.set_yticks([])
    lower.plot(visits, get_column("total_volume_ml"), "s-", color=OTHER_COLOUR, label="All lesions")
    if follow_up.organ == "breast":
        lower.plot(visits, get_column("ftv_ml"), "^-", color=FTV_COLOUR, label="FTV")
    lower.plot(visits, get_column("target_volume_ml"), "o-", color=SUM_COLOUR, label="Targets")
    labels = [
        f"{str(r['name'])[:16] or r['visit']}\n{r['response']}"
        + (f"\n{r['new_lesions']} new" if r["new_lesions"] else "")
        for r in records
    ]
    lower.set_xticks(visits, list(map(escape_mathtext, labels)))
    lower.set(ylabel="Volume (mL)", xlim=(0.6, len(visits) + 0.4))
    for axes in (upper, lower):
        axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
        axes.legend(loc="upper left", ncols=3, frameon=False, fontsize="small")
    return figure


def plot_matches(follow_up: FollowUp) -> Any:
    """Return a figure of each link's acquired slice before and after: targets first, then open questions."""
    links = [link for link in follow_up.links if link.visit > 1]
    links.sort(key=lambda link: (link.origins.isdisjoint(follow_up.targets), link.status == Status.MATCHED))
    plotted_links = links[:MAX_PAIR_COUNT]
    row_count = -(-len(plotted_links) // PAIRS_PER_ROW)
    figure, axes = create_figure(
        row_count, 2 * PAIRS_PER_ROW, size_in=(10.0, 1.95 * row_count + 0.35), squeeze=False
    )
    figure.set_layout_engine(None)  # the constrained layout of 48 panels takes longer than drawing them
    title_share = 0.65 / figure.get_figheight()
    figure.subplots_adjust(0.01, 0.05 / figure.get_figheight(), 0.99, 1 - title_share, 0.05, 0.26)
    for panel in axes.flat:
        panel.set_axis_off()
    for link, (before, after) in zip(plotted_links, axes.reshape(-1, 2), strict=False):
        role = "" if link.origins.isdisjoint(follow_up.targets) else "target, "
        status = "earlier size counts" if link.unchanged_from else link.status
        _draw_pair(before, after, link, follow_up, f"{role}{status}")
    figure.suptitle(
        f"{len(plotted_links)} of {len(links)} matches, before and after, as radiological views",
        y=1 - 0.05 / figure.get_figheight(),
    )
    return figure


def _draw_pair(before: Any, after: Any, link: Link, follow_up: FollowUp, caption: str) -> None:
    """Where a visit has no segmentation, a cross marks the registered position."""
    lesions = (link.earlier, link.later)
    field_mm = max(MIN_FIELD_MM, *(2 * lesion.diameter.length_mm for lesion in lesions if lesion))
    visits = (link.earlier.visit if link.earlier else 1, link.visit)
    for axes, visit, lesion, caption_line in zip(
        (before, after), visits, lesions, (escape_mathtext(link.name[:24]), caption), strict=True
    ):
        size = f", lesion {lesion.number}: {lesion.diameter.length_mm:.0f} mm" if lesion else ""
        axes.set_title(f"{caption_line}\nvisit {visit}{size}", fontsize="small", y=1)
        if lesion:
            _draw_slice(
                axes, follow_up.visits[visit - 1], np.array(lesion.diameter.centre_ras), field_mm, lesion
            )
        elif link.matrix is not None:
            matrix = link.matrix if link.earlier else np.linalg.inv(link.matrix)
            centre = transform_points(np.array(link.latest.diameter.centre_ras), matrix)
            _draw_slice(axes, follow_up.visits[visit - 1], centre, field_mm, None)


def _draw_slice(
    axes: Any, visit: Visit, centre_ras: Array, field_mm: float, lesion: Observation | None
) -> None:
    grid = create_view_grid(*compute_anatomical_axes(visit.grid), centre_ras, field_mm, PIXEL_COUNT)
    centre = (PIXEL_COUNT - 1) / 2
    image = visit.lesion_image
    values = np.where(image.grid.contains(grid.compute_centres_ras()), image.resample_to(grid).array, np.nan)
    window = LIVER_WINDOW_HU if visit.organ == "liver" else ENHANCEMENT_WINDOW_PERCENT
    axes.imshow(values[0], cmap="gray", clim=window)
    if lesion is None:
        axes.plot(centre, centre, "+", color=PROGRESSION_COLOUR, markersize=7, markeredgewidth=0.7)
        return
    axes.contour(lesion.mask.resample_to(grid, fill=0).array[0], [0.5], colors=OUTLINE_COLOUR, linewidths=0.7)
    _, rows, columns = grid.to_index(lesion.diameter.get_extreme_points_ras()).T
    axes.plot(columns, rows, color=SUM_COLOUR, linewidth=0.8)
