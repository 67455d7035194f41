"""The base class of the panel's pages."""

from abc import ABC, abstractmethod

from TumorSegExtensionLib.resources import Widget, load_form
from TumorSegExtensionLib.session import Session


class Page(ABC):
    """The contents of one tab.

    Args:
        form_name: Name of the page's ``.ui`` file.
        session: The shared session.
        layout: The tab's layout.

    Attributes:
        ui: The form's named widgets.
    """

    def __init__(self, form_name: str, session: Session, layout: Widget) -> None:
        self.session = session
        self.ui = load_form(form_name, layout)
        layout.addStretch(1)

    @property
    def status_layout(self) -> Widget:
        """The layout that holds the session's status line while this page is current."""
        return self.ui.statusSlot

    @abstractmethod
    def refresh_widgets(self) -> None:
        """Update the widgets from the scene. Called after any change while this page is current."""

    def deactivate(self) -> None:  # noqa: B027 (optional hook)
        """End any interaction with the views. Called when the tab or the module changes."""
