"""The module's panel: one page for each tab."""

from typing import TYPE_CHECKING

from TumorSegExtensionLib import packages
from TumorSegExtensionLib.pages.base import Page
from TumorSegExtensionLib.pages.breast import BreastPage
from TumorSegExtensionLib.pages.cohort import CohortPage
from TumorSegExtensionLib.pages.follow_up import FollowUpPage
from TumorSegExtensionLib.pages.liver import LiverPage
from TumorSegExtensionLib.pages.train import TrainPage
from TumorSegExtensionLib.resources import Widget, load_form
from TumorSegExtensionLib.session import Session

if TYPE_CHECKING:
    from tumorseg.scene import SceneResult


class Panel:
    """Creates the pages in ``layout`` and refreshes the current one.

    Attributes:
        pages: The pages in tab order.
    """

    def __init__(self, layout: Widget) -> None:
        self.session = session = Session(self._refresh_widgets)
        self.ui = ui = load_form("TumorSegExtension", layout)
        self.liver = LiverPage(session, ui.liverSlot)
        self.breast = BreastPage(session, ui.breastSlot)
        self.follow_up = FollowUpPage(session, ui.followUpSlot, (self.liver, self.breast))
        self.train = TrainPage(session, ui.trainSlot, self.liver, self.breast)
        self.cohort = CohortPage(session, ui.cohortSlot, (self.liver, self.breast), self._show_result)
        self.pages: list[Page] = [self.liver, self.breast, self.follow_up, self.train, self.cohort]
        session.state.bind_property("tab", ui.tabs, "currentIndex", "currentChanged(int)")
        session.connect_button(ui.installButton, packages.ensure_required_packages)
        ui.tabs.connect("currentChanged(int)", self._on_tab_changed)
        self._on_tab_changed(0)

    def enter(self) -> None:
        """Activate the panel when the module is selected."""
        self.session.enter()

    def exit(self) -> None:
        """Deactivate the panel when another module is selected."""
        self._deactivate_pages()
        self.session.exit()

    def close(self) -> None:
        """Release the observers and the worker thread when the module is unloaded."""
        self.exit()
        self.session.close()

    def select_page(self, page: Page) -> None:
        """Make the tab of ``page`` current."""
        self.ui.tabs.currentIndex = self.pages.index(page)

    def _deactivate_pages(self) -> None:
        for page in self.pages:
            page.deactivate()

    def _on_tab_changed(self, current_index: int) -> None:
        self._deactivate_pages()
        self.session.show_message("")
        for index, page in enumerate(self.pages):
            page.ui.form.visible = index == current_index  # A tab widget is as tall as its tallest page.
        self.pages[current_index].status_layout.addWidget(self.session.status.form)
        self.session.status.form.show()
        self.session.request_refresh()

    def _refresh_widgets(self) -> None:
        self.ui.installBanner.visible = not packages.has_required_packages()
        if packages.has_required_packages():
            self.pages[self.ui.tabs.currentIndex].refresh_widgets()

    def _show_result(self, result: "SceneResult") -> None:
        page = self.breast if result.organ == "breast" else self.liver
        self.select_page(page)
        page.show_result(result)
