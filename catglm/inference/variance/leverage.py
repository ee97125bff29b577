"""How few clusters carry each direction of the parameters, and the df that follow.

Let H_g be cluster g's share of the information. It gives a combination u the share
a_g = u'H_g u of its variance, of which the cluster's residual shows only w_g = u'(H_g - H_g^2)u.
Satterthwaite's df are then about (sum w)^2 / sum(w a), as in Bell and McCaffrey (2002): G - 1 for
balanced clusters, and m - 1 where m of them carry u. Joint tests take the same form in matrices,
as in Pustejovsky and Tipton (2018).
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse, special
from scipy.linalg import lapack

from catglm.core import Array
from catglm.core.optimize.verdict import Estimate
from catglm.core.rows import block_slices
from catglm.data.sample import Observations
from catglm.inference.specification import Specification
from catglm.inference.variance.sandwich import (
    Total,
    cluster_numbers,
    over_blocks,
    square_root,
    unit_variance,
)

if TYPE_CHECKING:
    from catglm.inference.protocol import Fit

# A cluster with this share of the information about a direction decides it alone.
_ALONE = 0.99
# Shares below this are taken as evenly spread. The bound rises to the next for wide models.
_SMALL_SHARE, _SMALL_SHARE_IF_WIDE = 0.02, 0.1
_STORED_NUMBERS = 2**21
# The most that is lost of any share, in the pieces of a cluster that spans blocks.
_LOST_SHARE = 0.005
# A combination has no error if the clusters cannot see this much of its variance.
UNSEEN = 0.05
# Of more intercepts than this, a spaced few stand for all: each of the others rests on few rows.
_MANY_INTERCEPTS, _FEW_INTERCEPTS = 24, 5
# A wide factor leaves most scores 0.
_WIDE, _SPARSE = 300, 0.05
_NULL = 1e-10
_LEAST_DF = 0.5
_LEVEL = 0.05


@dataclass(frozen=True, eq=False)
class Leverage:
    """The large eigenvalues of each cluster's share of the information.

    Attributes
    ----------
    basis : ndarray (k, r)
        Directions of the parameters, each with unit variance under the model.
    unseen : ndarray (r, b)
        Orthonormal directions within it, which one cluster alone decides.
    whitening : ndarray (r, s)
        Coordinates in which the clusters' shares add up to the identity.
    vectors, shares : ndarray (e, s) and (e,)
        The eigenvectors and eigenvalues, cluster by cluster.
    bounds : ndarray
        Where each cluster's begin and end.
    """

    basis: Array
    unseen: Array
    whitening: Array
    vectors: Array
    shares: Array
    bounds: Array
    n_clusters: int

    def hides(self, combinations: Array) -> Array:
        """Mark the combinations (m, r) of the basis that one cluster decides."""
        hidden = ((combinations @ self.unseen) ** 2).sum(axis=1)
        return hidden > UNSEEN * (combinations**2).sum(axis=1)

    def df(self, hypotheses: Array) -> Array:
        """Return the df of each of m joint hypotheses (m, q, r) about the basis."""
        q, most = hypotheses.shape[1], self.n_clusters - 1
        directions = np.linalg.qr((hypotheses @ self.whitening).swapaxes(1, 2))[0].swapaxes(1, 2)
        if directions.shape[1] < q or not len(self.shares):
            return np.full(len(hypotheses), float(most))
        loads = directions @ self.vectors.T
        rest = np.eye(q) - (loads * self.shares) @ loads.swapaxes(1, 2)
        # The small shares go to the clusters in proportion to what their large ones leave out.
        room = 1 - np.add.reduceat((loads**2).sum(axis=1), self.bounds[:-1], axis=1) / q
        n_small = self.n_clusters - room.shape[1]
        rest = rest[..., None] / np.maximum(room.sum(axis=1) + n_small, _NULL).reshape(-1, 1, 1, 1)
        seen = most / self.n_clusters
        moments = n_small * _moments(rest, seen * rest)
        for at in block_slices(room.shape[1], rest.size * np.diff(self.bounds).max()):
            own = slice(self.bounds[at.start], self.bounds[at.stop])
            parts = loads[:, :, None, own] * (loads[:, None, :, own] * self.shares[own])
            starts, small = self.bounds[at] - own.start, rest * room[:, None, None, at]
            a = np.add.reduceat(parts, starts, axis=-1) + small
            w = np.add.reduceat(parts * (1 - self.shares[own]), starts, axis=-1) + seen * small
            moments += _moments(a, w)
        shown, noise = moments
        df = shown**2 * (q + 1) / (q * np.maximum(noise, 1e-300))
        return np.where(hypotheses.any(axis=(1, 2)), np.clip(df, _LEAST_DF, most), most)

    def joint_df(self, hypothesis: Array) -> float:
        """Return the df of a joint hypothesis (q, r), whose directions may differ widely."""
        q, df = len(hypothesis), float(self.df(hypothesis[None])[0])
        directions = np.linalg.qr((hypothesis @ self.whitening).T)[0].T
        if q == 1 or len(directions) < q or not len(self.shares):
            return df
        # Matching moments misses the long tail of a weak direction, so match its 5% point too.
        loads = directions @ self.vectors.T * self.shares
        axes = np.linalg.eigh(loads @ loads.T)[1].T @ directions @ np.linalg.pinv(self.whitening)
        excess = special.stdtrit(self.single_df(axes), _LEVEL / 2) ** 2 - special.chdtri(1, _LEVEL)
        needed = special.chdtri(q, _LEVEL) + excess.sum()
        if df <= q:
            return df
        trials = q - 1 + np.geomspace(df - q + 1, 1.0, 100)
        critical = special.fdtri(q, trials - q + 1, 1 - _LEVEL) * q * trials / (trials - q + 1)
        return float(np.interp(needed, critical, trials))

    def single_df(self, combinations: Array) -> Array:
        """Return the df of each of some combinations (m, r) of the basis."""
        blocks = block_slices(len(combinations), len(self.shares))
        return np.concatenate([self.df(combinations[at, None]) for at in blocks])


def _moments(a: Array, w: Array) -> Array:
    """From shares (m, q, q, G), sum the mean of the estimated covariance, and its variance."""
    shown = np.einsum("miig->mg", w)
    noise = np.einsum("mijg,mijg->mg", a, w) + np.einsum("miig->mg", a) * shown
    return np.stack([shown, noise]).sum(axis=-1)


def influences(estimate: Estimate, vectors: Array) -> Array:
    """Multiply vectors (m, k) by the inverse information, giving (k, m)."""
    return np.array([estimate.covariance.times(v) for v in vectors]).reshape(vectors.shape).T


def _basis(fit: Fit, names: list[str]) -> Array:
    """Return directions (k, r) that move the named parameters, each of unit variance."""
    parameters, covariance = fit.specification.parameters, fit.estimate.covariance
    moved = np.isin(fit.specification.names, names)
    followed = moved.copy()
    for node in {parameter.node for parameter in parameters}:
        own = np.flatnonzero([p.effect == "intercept" and p.node == node for p in parameters])
        if len(own) > _MANY_INTERCEPTS:
            followed[own] = False
            followed[own[np.linspace(0, len(own), _FEW_INTERCEPTS + 2)[1:-1].astype(int)]] = True
    if followed.all():
        return covariance.root
    picks = np.arange(len(moved)) == np.flatnonzero(followed)[:, None]
    influence = influences(fit.estimate, picks * 1.0)
    basis = influence @ np.linalg.pinv(square_root(influence[followed])).T
    return basis * moved[:, None]


def scores_along(
    specification: Specification, params: Array, directions: Array, block: Observations
) -> Array:
    """Return the rows' scores in some directions (k, r) of the parameters, (r, n)."""
    scores = specification.row_scores(params, block)
    if directions.shape[1] > _WIDE and np.count_nonzero(scores) < _SPARSE * scores.size:
        return (sparse.csr_array(scores.T) @ directions).T
    return directions.T @ scores


def _large_shares(root: Array, least: float) -> Array:
    """Return a root (r, e) of what root @ root.T has in its eigenvalues above `least`."""
    tall = len(root) > root.shape[1]
    gram = root.T @ root if tall else root @ root.T
    # A Cholesky factor shows, far more cheaply, that no eigenvalue is large.
    if not lapack.dpotrf(least * np.eye(len(gram)) - gram)[1]:
        return root[:, :0]
    values, vectors = np.linalg.eigh(gram)
    kept = values > least
    return root @ vectors[:, kept] if tall else vectors[:, kept] * np.sqrt(values[kept])


def _pieces(total: Total, least: float, n_parts: int, part: Observations) -> list[Any]:
    """List clusters' labels with roots of their large shares, as far as these rows hold them."""
    numbers, labels = cluster_numbers(part)
    order, sizes = np.argsort(numbers, kind="stable"), np.bincount(numbers)

    def block_pieces(at: slice) -> Iterator[tuple[Any, Array]]:
        scores = total.spread(part.take(order[at]))
        clusters, starts, counts = np.unique(
            numbers[order[at]], return_index=True, return_counts=True
        )
        held = counts / sizes[clusters] / n_parts
        limits = np.where(held == 1, least, _LOST_SHARE * held)
        traces = np.add.reduceat(np.einsum("ij,ij->j", scores, scores), starts)
        for i in np.flatnonzero(traces > limits):
            own = scores[:, starts[i] : starts[i] + counts[i]]
            if (root := _large_shares(own, limits[i])).size:
                yield labels.values[clusters[i]], root

    blocks = block_slices(len(part), total.size) if len(part) else []
    return [
        piece for found in over_blocks(lambda at: [*block_pieces(at)], blocks) for piece in found
    ]


def measure_leverage(fit: Fit, n_clusters: int) -> Leverage:
    """Find each cluster's share of the information, from the squares of its rows' scores."""
    plain = fit.conditional()
    position = {name: i for i, name in enumerate(fit.specification.names)}
    basis = _basis(fit, plain.specification.names)
    directions = basis[[position[name] for name in plain.specification.names]]
    along = partial(scores_along, plain.specification, plain.estimate.params)
    total = Total(partial(along, directions), len(basis))
    values, vectors = np.linalg.eigh(unit_variance(fit.sample, total)[0])
    informed = values > _NULL * values[-1]
    whitening = vectors[:, informed] / np.sqrt(values[informed])

    least = float(np.clip(len(values) ** 2 / _STORED_NUMBERS, _SMALL_SHARE, _SMALL_SHARE_IF_WIDE))
    total = total._replace(contributions=partial(along, directions @ whitening))
    pieces = defaultdict(list)
    for found in fit.sample.map(partial(_pieces, total, least, len(fit.sample.map(len)))):
        for label, root in found:
            pieces[label].append(root)
    joined = (
        _large_shares(np.hstack(own), least) if own[1:] else own[0] for own in pieces.values()
    )
    roots = [whitening.T[:, :0], *(root for root in joined if root.size)]
    stacked = np.hstack(roots).T
    shares = (stacked**2).sum(axis=1)
    alone = whitening @ stacked[shares > _ALONE].T
    return Leverage(
        basis,
        np.linalg.qr(np.hstack([vectors[:, ~informed], alone]))[0],
        whitening,
        stacked / np.sqrt(shares)[:, None],
        np.minimum(shares, 1.0),
        np.cumsum([root.shape[1] for root in roots]),
        n_clusters,
    )


def only_unseen(leverage: Leverage) -> Leverage:
    """Keep what one cluster decides, and forget the other shares."""
    return replace(
        leverage,
        vectors=leverage.vectors[:0],
        shares=leverage.shares[:0],
        bounds=leverage.bounds[:1],
    )
