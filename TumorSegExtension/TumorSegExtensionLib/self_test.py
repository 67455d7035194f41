"""The test behind Reload and Test: segments both samples through the panel."""

from collections.abc import Callable

import numpy as np
import slicer

from TumorSegExtensionLib.panel import Panel

VOLUME_TOLERANCE = 0.35
"""Relative error of the total volume. It is wide because this tests the installation, not the accuracy."""


def run_self_test(panel: Panel, show_step: Callable[[str], None]) -> None:
    """Click Load sample on both organ pages and compare the volumes with the samples' references.

    Args:
        panel: The entered panel.
        show_step: Receives a description of each step.

    Raises:
        AssertionError: If a result is missing, or its volume is outside ``VOLUME_TOLERANCE``.
    """
    from tumorseg.synthetic.samples import create_breast_sample, create_liver_sample

    for page, create_sample in ((panel.liver, create_liver_sample), (panel.breast, create_breast_sample)):
        show_step(f"Segmenting the {page.organ} sample")
        panel.select_page(page)
        page.ui.sampleButton.click()
        while panel.session.runner.is_busy:
            slicer.app.processEvents()
        page.refresh_widgets()
        assert page.result, panel.session.status.message.text
        reference = create_sample().reference
        expected_ml = np.count_nonzero(reference.array) * reference.grid.voxel_volume_mm3 / 1000
        lesions = page.result.lesions
        assert all(lesion.segmentId for lesion in lesions), [lesion.status for lesion in lesions]
        assert page.review.lesionTable.rowCount == page.result.tableNode.GetNumberOfRows() == len(lesions)
        volume_ml = sum(float(lesion["volume_ml"] or 0) for lesion in lesions)
        assert abs(volume_ml / expected_ml - 1) < VOLUME_TOLERANCE, (
            f"The total volume is {volume_ml:.1f} mL; expected {expected_ml:.1f} mL"
        )
