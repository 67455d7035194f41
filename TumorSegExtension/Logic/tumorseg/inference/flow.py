"""Binary choices as a flow network, solved by SciPy's maximum flow."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from tumorseg.imaging.grid import Array

MAX_CAPACITY = 2**29
"""SciPy needs int32, and a residual capacity can be the sum of both directions'."""
MIN_FIXED_FRACTION = 0.05
"""Another round of fixing nodes pays only if the last one fixed this fraction of the rest."""


@dataclass(frozen=True, eq=False)
class Network:
    """Selecting a node earns its gain; an arc costs its capacity if only its tail is selected."""

    gains: Array
    tails: Array
    heads: Array
    capacities: Array

    def add_auxiliary_nodes(
        self, gains: Array, auxiliary_indices: Array, nodes: Array, capacities: Array, *, are_tails: bool
    ) -> "Network":
        """Return the network with further nodes, and arcs between these and existing ones.

        Args:
            gains: (C,) gain of each new node.
            auxiliary_indices: (M,) new node of each arc, from 0 to C - 1.
            nodes: (M,) existing node of each arc.
            capacities: (M,) capacity of each arc.
            are_tails: Whether the arcs start at the new nodes, or end there.
        """
        new_nodes = auxiliary_indices + len(self.gains)
        tails, heads = (new_nodes, nodes) if are_tails else (nodes, new_nodes)
        return Network(
            np.concatenate([self.gains, gains]),
            np.concatenate([self.tails, tails]),
            np.concatenate([self.heads, heads]),
            np.concatenate([self.capacities, capacities]),
        )


def select_nodes(network: Network) -> Array:
    """Select the nodes of the highest net gain, first fixing those whose gain outweighs their arcs.

    Args:
        network: Its gains may be infinite.

    Returns:
        (N,) booleans.
    """
    is_selected = np.zeros(len(network.gains), bool)
    free = np.arange(len(is_selected))
    while len(free):
        gains, tails, heads, capacities = network.gains, network.tails, network.heads, network.capacities
        is_fixed_in = gains > np.bincount(tails, capacities, len(free))
        is_fixed_out = -gains >= np.bincount(heads, capacities, len(free))
        undecided = ~(is_fixed_in | is_fixed_out)
        if undecided.mean() > 1 - MIN_FIXED_FRACTION and np.isfinite(gains).all():
            is_selected[free] = solve_maximum_flow(network)[0]
            break
        is_selected[free[is_fixed_in]] = True
        # An arc from a selected node adds to its head's gain; one to a rejected node lowers its tail's.
        gains = gains + np.bincount(heads, capacities * is_fixed_in[tails], len(free))
        gains -= np.bincount(tails, capacities * is_fixed_out[heads], len(free))
        kept = np.flatnonzero(undecided[tails] & undecided[heads])
        renumbered = np.cumsum(undecided) - 1
        network = Network(
            gains[undecided], renumbered[tails[kept]], renumbered[heads[kept]], capacities[kept]
        )
        free = free[undecided]
    return is_selected


def solve_maximum_flow(network: Network) -> tuple[Array, sparse.csr_array]:
    """Cut a network, with capacities rounded to a billionth of the largest.

    Args:
        network: Its gains must be finite.

    Returns:
        The (N,) smallest selection of the highest net gain, and the (N + 2, N + 2) net flow between the
        nodes, the source and the sink.
    """
    count = len(network.gains)
    source, sink = count, count + 1
    nodes, has_gain = np.arange(count), network.gains > 0
    # A gain beyond all of a node's arcs changes nothing, and would cost the others their precision.
    max_gains = np.where(
        has_gain,
        np.bincount(network.tails, network.capacities, count),
        np.bincount(network.heads, network.capacities, count),
    )
    terminal = np.minimum(np.abs(network.gains), max_gains + (max_gains.max() or 1.0))
    tails = np.concatenate([network.tails, np.where(has_gain, source, nodes)], dtype=np.int32)
    heads = np.concatenate([network.heads, np.where(has_gain, nodes, sink)], dtype=np.int32)
    graph = sparse.csr_array(
        (np.concatenate([network.capacities, terminal]), (tails, heads)), shape=(count + 2,) * 2
    )
    unit = (graph.data.max() or 1.0) / MAX_CAPACITY
    graph.data = np.rint(graph.data / unit).astype(np.int32)
    flow = maximum_flow(graph, source, sink).flow
    is_selected = np.zeros(count + 2, bool)
    is_selected[breadth_first_order(graph - flow, source, return_predecessors=False)] = True
    return is_selected[:count], flow * unit
