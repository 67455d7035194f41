"""Changes to nodes that exist already, taken back if the write fails. ``scene_job`` takes back new nodes."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

from tumorseg.scene.host import Node, Scene, is_a
from tumorseg.scene.nodes.hierarchy import get_references, remove_nodes
from tumorseg.scene.nodes.segments import create_segment_restorer


class Transaction:
    """The undo steps of one write. ``begin_transaction`` creates it."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo = undo
        self.nodes_to_remove: list[Node] = []

    def save_nodes(self, nodes: Iterable[Node]) -> None:
        """Save the content of ``nodes`` before it changes. Voxels may be replaced, but not written to."""
        for node in filter(None, nodes):
            for original in (node, *get_references(node, "display")):
                copy, deep = original.NewInstance(), not is_a(original, "vtkMRMLVolumeNode")
                copy.CopyContent(original, deep)
                copy.CopyReferences(original)
                self._undo.callback(original.CopyReferences, copy)
                self._undo.callback(original.CopyContent, copy, deep)

    def save_segments(self, segmentation: Node) -> None:
        """Save the list of segments before any is added, replaced or removed."""
        self._undo.callback(create_segment_restorer(segmentation))

    def schedule_removal(self, nodes: Iterable[Node]) -> None:
        """Remove nodes once all else has succeeded. Their names are free for their successors at once."""
        for node in nodes:
            self._undo.callback(node.SetName, node.GetName())
            node.SetName("")
            self.nodes_to_remove.append(node)


@contextmanager
def begin_transaction(scene: Scene) -> Iterator[Transaction]:
    """Yield a transaction that is rolled back if the block raises, and committed otherwise."""
    with ExitStack() as undo:
        transaction = Transaction(undo)
        yield transaction
        undo.pop_all()
    remove_nodes(scene, transaction.nodes_to_remove[::-1])
