"""The sums over a block's nodes, which lie on a Gauss–Hermite grid or on a lattice.

A table of nodes has a row for each: its log weight, and then where it lies in SDs from the mode. Rows without
weight fill it up to a multiple of ``WIDTH``.
"""

from math import exp
from typing import NamedTuple

import numpy as np

from nestwise.arrays import Floats, Ints
from nestwise.engine.numerics.compiled import subkernel
from nestwise.engine.numerics.simd.lanes import collect, deposit
from nestwise.engine.numerics.simd.vectors import WIDTH, Lanes, lane
from nestwise.engine.quadrature.integrand import NODES, SLOTS, Integrand, evaluate
from nestwise.engine.quadrature.modes import DEPTH, along

SCOUTS = 60  # the most lattice points tried along one line
MOST_NODES = 400_000  # in one lattice, which bounds the time and memory that a cluster takes
KEY_BITS = 60  # of an integer, for all coordinates of a lattice point
HIGHEST = 600.0  # a node's log mass above the mode's is cut off here, so that sums of masses stay finite
FIRST_CAPACITY = 1024  # of the hash table of points: a power of two


class Sums(NamedTuple):
    """Posterior means in the making, relative to the height ``top``."""

    mode: Lanes  # (D,)
    frame: Lanes  # (D, D)
    top: Lanes
    moments: Lanes  # (1 + D, 1 + D) of (1, v); the lower half
    slopes: Lanes  # (rest, monomials) of the monomials times the derivatives by ``rest``; empty if not wanted


@subkernel
def add_nodes(integrand: Integrand, table: Floats, n: int, sums: Sums, heights: Floats) -> None:
    """Add the first n nodes. Unless it is empty, ``heights`` is shaped like the table, and its first column is set."""
    pairs = integrand.pairs
    powers = integrand.powers
    terms = integrand.terms
    mode, frame, top, moments, slopes = sums
    dims = len(mode)
    node_lanes = WIDTH if integrand.dealt == NODES else 1  # how many nodes one slot holds
    points = np.empty((SLOTS, dims + 1), mode.dtype)  # (1, v) at the nodes
    scale = np.empty(dims, mode.dtype)
    places = np.empty((1, WIDTH), np.intp)  # of each lane's row in the table, after the slot's first
    for position in range(WIDTH):
        places[0, position] = position % node_lanes * (dims + 1)
    for a in range(dims):
        scale[a] = 1 / frame[a, a]
    for first in range(0, n, SLOTS * node_lanes):
        live = min(SLOTS, (n - first + node_lanes - 1) // node_lanes)
        for q in range(live):
            points[q, 0] = 1.0
            for a in range(dims - 1, -1, -1):
                step = collect(table, places, 0, (first + q * node_lanes) * (dims + 1) + 1 + a)
                for b in range(a + 1, dims):
                    step -= frame[b, a] * (points[q, 1 + b] - mode[b])
                points[q, 1 + a] = mode[a] + step * scale[a]
            for f in range(len(pairs)):
                powers[q, f] = points[q, pairs[f, 0]] * points[q, pairs[f, 1]]
        evaluate(integrand, live, live)
        for q in range(live):
            height = integrand.heights[q]
            row = (first + q * node_lanes) * (dims + 1)
            for a in range(dims):
                height -= 0.5 * points[q, 1 + a] * points[q, 1 + a]
            if len(heights):
                deposit(heights, places, 0, row, height)
            mass = exp(min(height - top + collect(table, places, 0, row), HIGHEST))
            for a in range(dims + 1):
                weighted = mass * points[q, a]
                for b in range(a + 1):
                    moments[a, b] += weighted * points[q, b]
            for f in range(len(pairs)):
                powers[q, f] *= mass
        for q in range(live, SLOTS):
            for f in range(len(pairs)):
                powers[q, f] = 0.0
        for r in range(len(slopes)):
            t0 = terms[0, r]
            t1 = terms[1, r]
            t2 = terms[2, r]
            t3 = terms[3, r]
            for f in range(len(pairs)):
                slopes[r, f] += t0 * powers[0, f] + t1 * powers[1, f] + t2 * powers[2, f] + t3 * powers[3, f]


@subkernel
def add_lattice(integrand: Integrand, ends: Floats, spacings: Floats, sums: Sums) -> Ints:
    """Grow a lattice from the lines that join the first of ``ends`` to the others, where further modes may hide.

    A point is one positive integer, with some bits for each coordinate. Returns the points, among zeros.
    """
    dims = len(spacings)
    bits = KEY_BITS // dims
    middle = 1 << (bits - 1)
    steps = np.empty(dims)
    queue = np.empty(len(ends) * (SCOUTS + 1), np.int64)  # the points to visit, of which some may be old
    n = 0
    for end in ends:
        length = 0.0
        for a in range(dims):
            distance = along(end, ends[0], sums.frame, a) / spacings[a]
            steps[a] = min(max(distance, 1 - middle), middle - 2)  # what the bits can hold
            length = max(length, abs(steps[a]))
        points = int(min(length / 2, SCOUTS)) + 1
        for point in range(1, points + 1):
            queue[n] = 0
            for a in range(dims):
                queue[n] += (middle + int(np.floor(steps[a] * point / points + 0.5))) << (a * bits)
            n += 1
    floor = lane(sums.top, 0) - DEPTH + 2 * spacings[-1]  # the lattice ends one step further out
    seen = np.zeros(FIRST_CAPACITY, np.int64)
    total = 0
    while total < MOST_NODES:
        seen, n = _keep_new(seen, total, queue[:n])
        if not n:
            break
        table = lattice_table(queue[:n], spacings)
        heights = np.empty(table.shape)
        add_nodes(integrand, table, n, sums, heights)
        total += n
        visited = queue[:n]
        queue = np.empty(2 * dims * n, np.int64)
        n = 0
        for q in range(len(visited)):
            if heights[q, 0] > floor:
                for a in range(dims):
                    queue[n] = visited[q] + (1 << (a * bits))
                    queue[n + 1] = visited[q] - (1 << (a * bits))
                    n += 2
    return seen


@subkernel
def lattice_table(points: Ints, spacings: Floats) -> Floats:
    """The table of some lattice points. Zeros among them are passed over."""
    dims = len(spacings)
    bits = KEY_BITS // dims
    middle = 1 << (bits - 1)
    log_weight = 0.0
    for a in range(dims):
        log_weight += np.log(spacings[a] / np.sqrt(2 * np.pi))
    n = 0
    for point in points:
        n += point != 0
    table = np.zeros((n + WIDTH, dims + 1))
    row = 0
    for point in points:
        if point:
            table[row, 0] = log_weight
            for a in range(dims):
                coordinate = point >> (a * bits) & (2 * middle - 1)
                table[row, 1 + a] = spacings[a] * (coordinate - middle)
            row += 1
    for spare in range(n, n + WIDTH):
        table[spare, 0] = -np.inf
    return table


@subkernel
def _keep_new(seen: Ints, held: int, keys: Ints) -> tuple[Ints, int]:
    """Move the new keys to the front, and add them to a hash table that holds so many. Returns it, and their number."""
    room = 3 * held + 2 * len(keys)  # the table stays at most half full, so that probes are short
    if room > len(seen):
        old = seen
        size = len(seen)
        while size < 2 * room:
            size *= 2
        seen = np.zeros(size, np.int64)
        for key in old:
            seen[_slot(seen, key)] = key
    n = 0
    for key in keys:
        slot = _slot(seen, key)
        keys[n] = key
        n += seen[slot] != key
        seen[slot] = key
    return seen, n


@subkernel
def _slot(seen: Ints, key: int) -> int:
    """Where a key is, or else belongs. Numba's own sets take five times as long."""
    slot = ((key ^ key >> 29) * 0x2545F4914F6CDD1D >> 36) & (len(seen) - 1)
    while (seen[slot] != key) & (seen[slot] != 0):
        slot = (slot + 1) & (len(seen) - 1)
    return slot
