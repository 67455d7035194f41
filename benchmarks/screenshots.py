"""Write the pictures of the panel and of the results on the generated samples.

    python benchmarks/screenshots.py [FOLDER]

The panel runs in the tests' stand-in for desktop Slicer; Slicer's own code draws the slice views.
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import vtk
from PIL import Image
from vtk.util.numpy_support import vtk_to_numpy

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "Testing"), str(ROOT / "TumorSegExtension" / "Logic")]

from host.desktop import PANEL_WIDTH_PX, Desktop  # noqa: E402
from host.user import User  # noqa: E402
from host.views import SIZE_PX  # noqa: E402

FIELD_OF_VIEW_MM = 170


def save_quantized(picture: Image.Image, path: Path) -> None:
    picture.quantize(128).save(path, optimize=True)


def save_panel(desktop: Desktop, path: Path) -> None:
    desktop.wait_until_idle()
    desktop.frame.resize(PANEL_WIDTH_PX, desktop.frame.heightForWidth(PANEL_WIDTH_PX))
    desktop.wait_until_idle()
    desktop.frame.grab().save(str(path))
    save_quantized(Image.open(path).convert("RGB"), path)


def save_view(desktop: Desktop, image: vtk.vtkImageMapper, path: Path) -> None:
    view = desktop.view
    for markup in desktop.scene.GetNodesByClass("vtkMRMLMarkupsDisplayNode"):
        markup.SetHandlesInteractive(False)
    view.node.SetFieldOfView(FIELD_OF_VIEW_MM, FIELD_OF_VIEW_MM, 1)
    image.SetInputConnection(view.logic.GetImageDataConnection())
    view.window.Render()
    grab = vtk.vtkWindowToImageFilter()
    grab.SetInput(view.window)
    grab.Update()
    pixels = vtk_to_numpy(grab.GetOutput().GetPointData().GetScalars()).reshape(SIZE_PX, SIZE_PX, 3)
    save_quantized(Image.fromarray(np.flipud(pixels)), path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?", default=ROOT / "docs" / "images")
    directory = parser.parse_args().directory
    directory.mkdir(parents=True, exist_ok=True)
    window = vtk.vtkRenderWindow()
    window.SetOffScreenRendering(True)
    desktop = Desktop(pytest.MonkeyPatch(), window)
    image, actor = vtk.vtkImageMapper(), vtk.vtkActor2D()
    image.SetColorWindow(255)
    image.SetColorLevel(127.5)
    actor.SetMapper(image)
    actor.GetProperty().SetDisplayLocationToBackground()
    desktop.view.renderer.AddViewProp(actor)
    desktop.select_module("TumorSegExtension")
    panel = desktop.widget.panel
    user = User(desktop, panel.session)

    def load_sample(page: Any) -> None:
        user.click_button(page.ui.sampleButton)
        if page is panel.liver:
            user.click_button(page.ui.segmentButton)
        user.click_row(page.review.lesionTable, 0)
        save_panel(desktop, directory / f"panel-{page.organ}.png")
        save_view(desktop, image, directory / f"result-{page.organ}.png")

    load_sample(panel.breast)
    user.click_button(panel.breast.ui.mapsButton)
    user.reveal_widget(panel.breast.ui.ftvSummary)
    user.reveal_widget(panel.breast.phases.ui.phaseTable)
    save_panel(desktop, directory / "panel-breast-kinetics.png")
    save_view(desktop, image, directory / "map-breast.png")

    load_sample(panel.liver)
    user.click_button(panel.liver.advanced.probabilityButton)
    save_panel(desktop, directory / "panel-liver-advanced.png")
    save_view(desktop, image, directory / "map-liver.png")
    desktop.close()


if __name__ == "__main__":
    main()
