"""Filing nodes in the subject hierarchy, and removing them without leftovers."""

from collections.abc import Iterable

from tumorseg.scene.host import Node, Scene, is_in_scene


def get_item(node: Node) -> int:
    """Return the node's subject hierarchy item, creating it if needed: only desktop Slicer does so itself."""
    tree = node.GetScene().GetSubjectHierarchyNode()
    return tree.GetItemByDataNode(node) or tree.CreateItem(tree.GetSceneItemID(), node)


def get_parent_item(node: Node) -> int:
    """Return the parent of the node's item."""
    return node.GetScene().GetSubjectHierarchyNode().GetItemParent(get_item(node))


def create_sibling_folder(node: Node, name: str) -> int:
    """Create a folder item under the node's parent, such as its study, and return it."""
    return node.GetScene().GetSubjectHierarchyNode().CreateFolderItem(get_parent_item(node), name)


def set_parent_item(folder_item: int, nodes: Iterable[Node]) -> None:
    """Move the items of ``nodes`` under ``folder_item``."""
    for node in nodes:
        node.GetScene().GetSubjectHierarchyNode().SetItemParent(get_item(node), folder_item)


def remove_nodes(scene: Scene, nodes: Iterable[Node]) -> None:
    """Remove nodes with their items and their display and storage nodes, as the desktop does."""
    tree = scene.GetSubjectHierarchyNode()
    for node in nodes:
        if not is_in_scene(scene, node):
            continue
        item = tree.GetItemByDataNode(node)
        parts = [part for role in ("display", "storage") for part in get_references(node, role)]
        for other_node in (node, *parts):
            if is_in_scene(scene, other_node):
                scene.RemoveNode(other_node)
        if item and item in list_items(scene):
            tree.RemoveItem(item, False, False)


def remove_if_empty(scene: Scene, folder_item: int) -> None:
    """Remove ``folder_item`` if it exists, is a folder and has no children."""
    tree = scene.GetSubjectHierarchyNode()
    if (
        folder_item in list_items(scene)
        and tree.GetItemLevel(folder_item) == "Folder"
        and not tree.GetNumberOfItemChildren(folder_item)
    ):
        tree.RemoveItem(folder_item, False, False)


def get_references(node: Node, role: str) -> list[Node]:
    """Return the existing nodes that ``node`` refers to in ``role``."""
    references = (node.GetNthNodeReference(role, n) for n in range(node.GetNumberOfNodeReferences(role)))
    return [other_node for other_node in references if other_node is not None]


def list_items(scene: Scene) -> list[int]:
    """Return every subject hierarchy item of the scene."""
    tree = scene.GetSubjectHierarchyNode()
    items: list[int] = []
    tree.GetItemChildren(tree.GetSceneItemID(), items, True)
    return items
