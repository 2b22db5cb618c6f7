"""Turning lists of outcomes into the alias cells that `table` draws from."""

from fastrl._core.jit.compiler import rule
from fastrl._core.jit.parts import Part
from fastrl._core.jit.spans import Span


class AliasJob(Part):
    offsets: Span[int]  # where each pair's outcomes start, in the next three
    probability: Span[float]
    codes: Span[int]
    reward: Span[float]
    n_actions: int
    width: int  # of `Padded`, or 0 for `Csr`
    cells: Span[int]  # to be filled
    rewards: Span[float]  # to be filled
    shares: Span[float]  # scratch, as long as the longest list


@rule
def fill_cells(job: AliasJob, first_pair: int, last_pair: int) -> None:
    """Vose's method in one sweep, without his two work lists."""
    shares = job.shares
    for pair in range(first_pair, last_pair):
        first = job.offsets[pair]
        count = job.offsets[pair + 1] - first
        base, stride, columns = first, 1, count
        if job.width:
            base = pair + pair // job.n_actions * (job.width - 1) * job.n_actions
            stride, columns = job.n_actions, job.width
        for column in range(columns):
            shares[column] = job.probability[first + column] * columns if column < count else 0.0
        donor = 0
        while donor < count - 1 and shares[donor] < 1.0:
            donor += 1
        for reached in range(columns):
            # `donor` tops up a short column. If that leaves it short, and it has already been
            # passed, it is written again, topped up by the next donor.
            column = reached
            while column >= 0:
                share, index = shares[column], base + column * stride
                own = first + (column if column < count else donor)
                alias = first + donor if share < 1.0 else own
                threshold = share * 2.0**32 + 0.5 if share < 1.0 - 2.0**-32 else 2.0**32 - 1.0
                cell = 3 * index - 2 * (index % stride)
                job.cells[cell] = int(threshold)
                job.cells[cell + stride], job.rewards[2 * index] = job.codes[own], job.reward[own]
                job.cells[cell + 2 * stride] = job.codes[alias]
                job.rewards[2 * index + 1] = job.reward[alias]
                if share >= 1.0 or column == donor:
                    break
                shares[donor] -= 1.0 - share
                column, successor = -1, donor
                while successor < count and shares[successor] < 1.0:
                    successor += 1
                if successor == count:  # short only by rounding
                    shares[donor] = 1.0
                elif successor != donor:
                    column, donor = (donor if donor < reached else -1), successor
