"""Long operations in three steps, so that the middle one can run in a thread."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Concatenate, Protocol, cast, overload

from tumorseg.errors import Cancelled
from tumorseg.progress import Progress, ignore_progress
from tumorseg.scene.host import Node, Scene, is_in_scene
from tumorseg.scene.nodes.hierarchy import list_items, remove_if_empty, remove_nodes


@dataclass(frozen=True)
class SceneJob[Written]:
    """An operation whose nodes have been read."""

    compute: Callable[[Progress], Any]
    """Does the work. It touches no node, so any thread may call it."""
    write: Callable[[Any], Written]
    """Puts what ``compute`` returned into the scene, on the main thread."""

    def run(self, progress: Progress = ignore_progress) -> Written:
        """Call ``compute`` and then ``write`` on this thread, and return what was written."""
        return self.write(self.compute(progress))


def create_scene_job[Computed, Written](
    scene: Scene,
    inputs: Iterable[Node],
    compute: Callable[[Progress], Computed],
    write: Callable[[Computed], Written],
) -> SceneJob[Written]:
    """Create a job that writes only while its inputs are in the scene.

    Args:
        scene: The scene to write to.
        inputs: The nodes to watch. If one has left, ``write`` is not called and the job raises ``Cancelled``.
        compute: Touches no node.
        write: If it raises, the nodes that it added are removed.
    """
    input_nodes = [node for node in inputs if is_in_scene(scene, node)]

    def write_if_inputs_exist(value: Computed) -> Written:
        for node in input_nodes:
            if not is_in_scene(scene, node):
                raise Cancelled(f"'{node.GetName()}' left the scene during the run, so nothing was changed.")
        items, nodes = set(list_items(scene)), {node.GetID() for node in scene.GetNodes()}
        try:
            return write(value)
        except BaseException:
            remove_nodes(scene, [node for node in scene.GetNodes() if node.GetID() not in nodes])
            for item in set(list_items(scene)) - items:
                remove_if_empty(scene, item)
            raise

    return SceneJob(compute, write_if_inputs_exist)


def create_file_job[Written](compute: Callable[[Progress], Written]) -> SceneJob[Written]:
    """Create a job that does not touch the scene."""
    return SceneJob(compute, lambda value: value)


class BlockingMethod[**Parameters, Written](Protocol):
    """The type of a bound method from ``make_blocking``.

    A ``ParamSpec`` cannot gain a keyword, so the arguments are checked only in a call without ``progress``.
    """

    @overload
    def __call__(self, *arguments: Parameters.args, **options: Parameters.kwargs) -> Written: ...
    @overload
    def __call__(self, *arguments: Any, progress: Progress, **options: Any) -> Written: ...


def make_blocking[**Parameters, Written](
    prepare: Callable[Concatenate[Any, Parameters], SceneJob[Written]],
) -> BlockingMethod[Parameters, Written]:
    """Return a method that runs all three steps of the job of ``prepare``, and also takes ``progress``."""

    @wraps(prepare)
    def run(*arguments: Any, progress: Progress = ignore_progress, **options: Any) -> Written:
        return prepare(*arguments, **options).run(progress)

    return cast(BlockingMethod[Parameters, Written], run)
