"""Preconditioned BiCGSTAB for the equations of a chain, A·x = b with A = I - weight."""

from typing import NamedTuple

from fastrl._core.jit.compiler import kernel, rule
from fastrl._core.planning import Array, BellmanRows, expectation

DROP_TOLERANCE = 0.003  # weights sum to at most 1, so this also limits how many a row can have
# The share of a dropped weight that is added to the state's self-loop, so that little probability
# is lost. On a large lake this saves 40% of the iterations.
COMPENSATION = 0.9
MOST_ROW_ENTRIES = 512


class Factors(NamedTuple):
    """An incomplete LU factorisation, which eliminates the states in `order`.

    For the i-th of them, row 2i of `rows` holds the weights of earlier states, with the inverse of
    the pivot as its reward, and row 2i + 1 those of later states. With no rows, the preconditioner
    is a Gauss-Seidel sweep.
    """

    order: Array
    rows: BellmanRows


@kernel
def factorise(chain: BellmanRows, rank: Array, factors: Factors, weight: Array, row: Array) -> None:
    """Fill `factors.rows`, dropping small weights and those for which there is no room (ILUT).

    `rank` is the inverse of `factors.order`. `weight[rank]`, all zero, and `row`, the ranks that
    have a weight, are working space.
    """
    order, out = factors.order, factors.rows
    room_per_state = len(out.weight) // len(order)
    filled = 0
    for i in range(len(order)):
        first, length, staying = filled, 0, 0.0
        room = min((i + 1) * room_per_state - filled, len(row))
        # Add the state's own row, then substitute for each earlier state in it, lowest first.
        source, source_row, share = chain, int(order[i]), 1.0
        while True:
            for k in range(source.offsets[source_row], source.offsets[source_row + 1]):
                j, added = rank[source.next_state[k]], share * source.weight[k]
                if j == i:
                    staying += added
                elif weight[j] > 0:
                    weight[j] += added
                elif added > DROP_TOLERANCE and filled - first + length < room:
                    weight[j], row[length] = added, j
                    length += 1
                else:
                    staying += COMPENSATION * added
            lowest, place = i, 0
            for entry in range(length):
                if row[entry] < lowest:
                    lowest, place = row[entry], entry
            if lowest == i:
                break
            length -= 1
            row[place] = row[length]
            source, source_row, share = out, 2 * lowest + 1, weight[lowest]
            out.weight[filled], out.next_state[filled], weight[lowest] = share, order[lowest], 0.0
            filled += 1
        out.offsets[2 * i + 1] = filled
        out.reward[2 * i] = inverse = 1 / (1 - staying)
        for entry in range(length):
            j = row[entry]
            out.weight[filled], out.next_state[filled] = weight[j] * inverse, order[j]
            weight[j] = 0.0
            filled += 1
        out.offsets[2 * i + 2] = filled


@rule
def multiply(chain: BellmanRows, factors: Factors, p: Array, y: Array, product: Array) -> None:
    """Apply the preconditioned matrix to `p`. Fill `y` with the matching change in the solution."""
    order, rows = factors.order, factors.rows
    if len(order):  # on the right: y = (LU)⁻¹·p, and the product is A·y
        for i in range(len(p)):
            y[order[i]] = (p[order[i]] + expectation(rows, 2 * i, y)) * rows.reward[2 * i]
        for i in range(len(p) - 1, -1, -1):
            y[order[i]] += expectation(rows, 2 * i + 1, y)
    else:  # on the left: y = p, and the product is y less a sweep of y without rewards
        for state in range(len(p)):
            y[state] = product[state] = p[state]
    successors = y if len(order) else product
    for state in range(len(p)):
        product[state] = expectation(chain, state, successors)
    for state in range(len(p)):
        product[state] = y[state] - product[state]


@kernel
def bicgstab_step(
    chain: BellmanRows, factors: Factors, vectors: Array, rho: float
) -> tuple[float, float]:
    """Make one iteration in place; return the next ρ and the largest residual.

    The names are those of van der Vorst (1992). `vectors` holds x, r, r̂, p, v, t and y, which
    serves as z too; s overwrites r.
    """
    x, r, r_hat, p = vectors[0], vectors[1], vectors[2], vectors[3]
    v, t, y = vectors[4], vectors[5], vectors[6]
    multiply(chain, factors, p, y, v)
    r_hat_dot_v = t_dot_s = t_dot_t = next_rho = largest = 0.0
    for i in range(len(x)):
        r_hat_dot_v += r_hat[i] * v[i]
    alpha = rho / r_hat_dot_v
    s, z = r, y
    for i in range(len(x)):
        x[i] += alpha * y[i]
        s[i] = r[i] - alpha * v[i]
    multiply(chain, factors, s, z, t)
    for i in range(len(x)):
        t_dot_s += t[i] * s[i]
        t_dot_t += t[i] * t[i]
    omega = t_dot_s / t_dot_t if t_dot_t else 0.0
    for i in range(len(x)):
        x[i] += omega * z[i]
        r[i] = s[i] - omega * t[i]
        next_rho += r_hat[i] * r[i]
        largest = max(largest, abs(r[i]))
    beta = next_rho / rho * alpha / omega
    for i in range(len(x)):
        p[i] = r[i] + beta * (p[i] - omega * v[i])
    return next_rho, largest
