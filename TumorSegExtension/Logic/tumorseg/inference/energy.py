"""What cuts minimise: unary costs, Potts edges and robust P^n cliques (the liver paper's eq. 11)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tumorseg.imaging.grid import Array


@dataclass(frozen=True, eq=False)
class Cliques:
    """Disjoint groups of nodes that prefer one label: the clique term of eq. 11.

    A clique costs ``penalty * min(disagreement / truncation, 1)``, where disagreement is the total size of
    the members that lack its commonest label. It never costs more than for a disagreement of half its size:
    that changes nothing for two labels, and for more it keeps the paper's cut construction valid.
    """

    members: Array
    """(N,): each node's clique, or -1."""
    penalties: Array
    """(C,), not negative."""
    truncations: Array
    """(C,), positive, in the unit of ``sizes``: a count, not a fraction."""
    sizes: Array | None = None
    """(N,): each node's size; 1 if None."""

    @cached_property
    def nodes(self) -> Array:
        """(M,): the nodes that are in a clique."""
        return np.flatnonzero(self.members >= 0)

    @cached_property
    def clique_indices(self) -> Array:
        """(M,): the clique of each of ``nodes``."""
        return self.members[self.nodes].astype(np.intp)

    @cached_property
    def member_costs(self) -> Array:
        """(M,): what the disagreement of each of ``nodes`` costs before truncation."""
        slopes = (self.penalties / self.truncations)[self.clique_indices]
        return slopes if self.sizes is None else slopes * self.sizes[self.nodes]

    @cached_property
    def max_costs(self) -> Array:
        """(C,): the most that each clique can cost."""
        return np.minimum(self.penalties, self.sum_by_clique(self.member_costs) / 2)

    def sum_by_clique(self, values: Array) -> Array:
        """Return the (C,) sums of (M,) ``values``, one for each of ``nodes``."""
        return np.bincount(self.clique_indices, values, len(self.penalties))

    def compute_disagreement_costs(self, labels: Array, label_count: int) -> Array:
        """Return (L, C): the untruncated cost of the members whose (N,) ``labels`` differ from each label."""
        member_labels = labels[self.nodes]
        return np.array(
            [self.sum_by_clique(self.member_costs * (member_labels != label)) for label in range(label_count)]
        )


def compute_energy(
    labels: Array, unary: Array, edges: Array, weights: Array, cliques: Sequence[Cliques] = ()
) -> float:
    """Compute the energy of a labelling (eq. 11).

    Args:
        labels: (N,) label of each node.
        unary: (N, L) cost of each label.
        edges: (E, 2) node indices.
        weights: (E,) cost of different labels at the ends of each edge.
        cliques: Any number of partitions into cliques.

    Returns:
        The sum of the unary, edge and clique costs.
    """
    cost = (
        unary[np.arange(len(labels)), labels].sum()
        + weights[labels[edges[:, 0]] != labels[edges[:, 1]]].sum()
    )
    for partition in cliques:
        cost += np.minimum(
            partition.compute_disagreement_costs(labels, unary.shape[1]).min(axis=0), partition.max_costs
        ).sum()
    return float(cost)
