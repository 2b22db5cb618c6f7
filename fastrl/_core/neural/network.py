"""A fully connected network for each agent: the forward pass, the backward pass and the step.

Callers write rows of `input`, run `forward`, read `output`, write the loss's `grad` with respect
to each output, and call `improve`. Shapes are not compiled in, so a new one costs no compilation.

A *sparse* network's input is a few entries: each a number, and its position among all the inputs.
A one-hot group is then one entry, and costs one row of the first layer's weights.
"""

import math
from typing import Protocol

import numpy as np
from numba import float64, int64

from fastrl._core.jit.calls import call_routine, routine
from fastrl._core.jit.compiler import rule
from fastrl._core.jit.fast_math import TANH_REACH, short_tanh
from fastrl._core.jit.intrinsics import rounded_like
from fastrl._core.jit.matmul import PANEL_SIZE, Products, sum_of_squares
from fastrl._core.jit.matmul_tiles import accumulate, dot, no_vectorize
from fastrl._core.jit.parts import Const, Part
from fastrl._core.jit.spans import Span, window
from fastrl._core.td import td_error

LAYER = np.dtype(
    [
        ("n_inputs", np.int64),
        ("n_outputs", np.int64),
        ("weights", np.int64),  # where they start among the parameters, [input, output]
        ("biases", np.int64),
        ("inputs", np.int64),  # where they start in the workspace, [row, input]
        ("outputs", np.int64),
        ("grads", np.int64),  # of the loss, with respect to the outputs before their activation
        ("normalised", np.int64),  # the outputs after `_normalise`, and before their activation
        ("scales", np.int64),  # [row], by which `_normalise` multiplied them
    ]
)
COUNTER_STRIDE = 8  # a cache line for each agent

# An update is refused before it writes anything if these norms could be exceeded. Below them, no
# parameter and no square in Adam can overflow, so there is no need to keep a copy to go back to.
_LARGEST_GRADIENT, _LARGEST_STEP = 1e18, 1e9
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8
_NORM_EPSILON = 1e-5
_NEGLIGIBLE = 1e-30  # a moment is dropped here, as subnormal numbers can be very slow
N_ROUTINES = 4
_FORWARD, _SYNC, _BACKWARD, _DESCEND = range(N_ROUTINES)


class Layer(Protocol):
    """One `LAYER` record."""

    n_inputs: int
    n_outputs: int
    weights: int
    biases: int
    inputs: int
    outputs: int
    grads: int
    normalised: int
    scales: int


class Network(Part):
    products: Products
    layers: Span[Layer]
    # [agent, copy, `size`]: its own, Adam's two moments if any, the target's
    parameters: Span[float]
    updates: Span[int]  # [agent, `COUNTER_STRIDE`]: how many there have been
    last_steps: Span[int]  # [agent, input]: the update that last moved its row, for lazy Adam
    positions: Span[int]  # [agent, `positions_size`]: [row, entry] of sparse inputs
    # [agent, `work_size`]: a panel, a gradient if it learns, then rows for each layer
    work: Span[float]
    constants: Span[float]  # a one, then zeros for the widest layer
    routines: Span[int]  # filled in by `link`
    size: int
    n_copies: int
    work_size: int
    positions_size: int
    n_inputs: int  # in a row; entries, if it is sparse
    n_outputs: int
    sparse: int
    layer_norm: int
    relu: int  # or else tanh
    adam: int  # or else plain gradient descent
    lazy: int  # Adam leaves alone the rows of weights that a sparse batch does not use
    target_sync: int  # updates between copies to the target network; 0 if there is none
    advantage_gain: float  # unless it is 0, the last layer has one more output; see `_combine`
    precise: Const  # float64

    def input(self, agent: int, row: int) -> Span[float]:
        return self.inputs(agent, row, 1)

    def inputs(self, agent: int, row: int, count: int) -> Span[float]:
        return self.area(agent, self.layers[0].inputs + row * self.n_inputs, count * self.n_inputs)

    def input_positions(self, agent: int, row: int, count: int) -> Span[int]:
        start = agent * self.positions_size + row * self.n_inputs
        return window(self.positions, start, count * self.n_inputs)

    def output(self, agent: int, row: int) -> Span[float]:
        return self.area(agent, self.top().outputs + row * self.top().n_outputs, self.n_outputs)

    def grad(self, agent: int, row: int) -> Span[float]:
        return self.area(agent, self.top().grads + row * self.top().n_outputs, self.n_outputs)

    def forward(self, agent: int, count: int) -> None:
        """Compute the outputs of the first `count` rows."""
        call_routine(self.routines[_FORWARD], (self, agent, 0, 0, count))

    def forward_pairs(self, agent: int, count: int) -> None:
        """Compute the outputs of `count` states, and the target's for as many that follow them."""
        if self.target_sync:
            self.forward(agent, count)
            self.forward_target(agent, count, count)
        else:
            self.forward(agent, 2 * count)

    def forward_target(self, agent: int, first: int, count: int) -> None:
        """Compute some rows' outputs by the target network, or by this one if there is none."""
        self.sync_target(agent)
        copy = self.n_copies - 1 if self.target_sync else 0
        call_routine(self.routines[_FORWARD], (self, agent, copy, first, count))

    def sync_target(self, agent: int) -> None:
        """Renew the target network if that is due. It must be called before each update."""
        if self.target_sync and self.updates[agent * COUNTER_STRIDE] % self.target_sync == 0:
            call_routine(self.routines[_SYNC], (self, agent))

    def set_td_gradient(
        self, agent: int, row: int, action: int, reward: float, gamma: float, next_value: float
    ) -> float:
        """Give a row the gradient of ½ (q(s, a) − [r + γ v′])², and return the TD error."""
        error = td_error(self.output(agent, row)[action], reward, gamma, next_value)
        grad = self.grad(agent, row)
        for index in range(self.n_outputs):
            no_vectorize()
            grad[index] = 0.0
        grad[action] = -error
        return error

    def improve(self, agent: int, count: int, rate: float) -> bool:
        """Take a step down the mean loss of `count` rows, and return False if it would diverge."""
        return self.improve_in_parts(agent, 0, count, count, rate, 0.0) < math.inf

    def improve_in_parts(
        self, agent: int, done: int, count: int, total: int, rate: float, bound: float
    ) -> float:
        """Add `count` rows to the `done` of a batch of `total`, and step if that completes it.

        Return the `bound` to pass with the next rows, or infinity if the step would diverge.
        """
        weight = (1.0 if self.adam else -rate) / total
        bound += call_routine(self.routines[_BACKWARD], (self, agent, count, weight))
        if not (bound <= _LARGEST_GRADIENT and (rate if self.adam else bound) <= _LARGEST_STEP):
            return math.inf
        call_routine(self.routines[_DESCEND], (self, agent, done, count, total, rate))
        return bound

    def top(self) -> Layer:
        return self.layers[len(self.layers) - 1]

    def area(self, agent: int, start: int, count: int) -> Span[float]:
        return window(self.work, agent * self.work_size + start, count)

    def copy(self, agent: int, copy: int) -> Span[float]:
        return window(self.parameters, (agent * self.n_copies + copy) * self.size, self.size)

    def zeros(self) -> tuple[Span[float], int]:
        return window(self.constants, 1, len(self.constants) - 1), 0

    def panel(self, agent: int) -> Span[float]:
        return self.area(agent, 0, PANEL_SIZE)


def link(network: Network, learns: bool) -> Network:
    """Compile or load the routines that a network needs, and return it ready for use."""
    kind = network._numba_type_
    network.routines[_FORWARD] = routine(_forward, kind, *[int64] * 4)
    if learns:
        network.routines[_SYNC] = routine(_sync, kind, int64)
        network.routines[_BACKWARD] = routine(_backward, kind, int64, int64, float64)
        network.routines[_DESCEND] = routine(_descend, kind, *[int64] * 4, float64)
    return network


def _forward(network: Network, agent: int, copy: int, first: int, count: int) -> float:
    parameters = network.copy(agent, copy)
    for index in range(len(network.layers)):
        layer = network.layers[index]
        n_inputs, n_outputs = layer.n_inputs, layer.n_outputs
        outputs = network.area(agent, layer.outputs + first * n_outputs, count * n_outputs)
        weights = window(parameters, layer.weights, n_inputs * n_outputs), n_outputs
        biases = window(parameters, layer.biases, n_outputs), 0
        if network.sparse and not index:
            _gather_rows(network, agent, first, count, outputs, weights[0], biases[0])
        else:
            inputs = network.area(agent, layer.inputs + first * n_inputs, count * n_inputs)
            out, rows = (outputs, n_outputs), (inputs, n_inputs, 1)
            shape = count, n_outputs, n_inputs
            network.products.plain(out, biases, rows, weights, shape, network.panel(agent))
        if index < len(network.layers) - 1:
            if network.layer_norm:
                _normalise(network, agent, layer, first, count)
            _activate(network, outputs)
        elif network.advantage_gain:
            for start in range(0, len(outputs), n_outputs):
                _combine(window(outputs, start, n_outputs), network.advantage_gain)
    return 0.0


def _sync(network: Network, agent: int) -> float:
    own, target = network.copy(agent, 0), network.copy(agent, network.n_copies - 1)
    time, start = network.updates[agent * COUNTER_STRIDE], 0
    if network.lazy and time:
        layer = network.layers[0]
        start, width = layer.biases, layer.n_outputs
        for row in range(layer.n_inputs):
            if network.last_steps[agent * layer.n_inputs + row] > time - network.target_sync:
                for index in range(row * width, (row + 1) * width):
                    target[index] = own[index]
    for index in range(start, network.size):
        target[index] = own[index]
    return 0.0


def _backward(network: Network, agent: int, count: int, weight: float) -> float:
    """Carry the outputs' gradients, times `weight`, down the layers. Bound the gradient's norm."""
    width = network.top().n_outputs
    grads = network.area(agent, network.top().grads, count * width)
    if network.advantage_gain:
        for start in range(0, len(grads), width):
            _separate(window(grads, start, width), network.advantage_gain)
    for index in range(len(grads)):
        no_vectorize()
        grads[index] *= weight
    # By Cauchy and Schwarz; the biases have an input of 1 in each row.
    squared_bound, squared_grads = 0.0, float(sum_of_squares(grads))
    for index in range(len(network.layers) - 1, 0, -1):
        layer = network.layers[index]
        n_inputs, n_outputs = layer.n_inputs, layer.n_outputs
        below = network.area(agent, network.layers[index - 1].grads, count * n_inputs)
        weights = window(network.copy(agent, 0), layer.weights, n_inputs * n_outputs)
        left = network.area(agent, layer.grads, count * n_outputs), n_outputs
        out, right, shape = (below, n_inputs), (weights, n_outputs), (count, n_inputs, n_outputs)
        network.products.transposed(out, network.zeros(), left, right, shape, network.panel(agent))
        inputs = network.area(agent, layer.inputs, count * n_inputs)
        squared_inputs, squared_below = _differentiate(network, inputs, below)
        squared_bound += (squared_inputs + count) * squared_grads
        squared_grads = squared_below
        if network.layer_norm:
            _denormalise(network, agent, network.layers[index - 1], count)
            squared_grads = float(sum_of_squares(below))
    squared_bound += (
        float(sum_of_squares(network.inputs(agent, 0, count))) + count
    ) * squared_grads
    return math.sqrt(squared_bound)


def _descend(network: Network, agent: int, done: int, count: int, total: int, rate: float) -> float:
    """Sum the rows' gradients. A plain step on a whole batch goes straight into the parameters."""
    parameters = network.copy(agent, 0)
    direct = count == total and not network.adam
    sums = parameters if direct else network.area(agent, PANEL_SIZE, network.size)
    if network.sparse:
        if not (direct or done or network.lazy):  # a lazy step leaves zeros behind it
            for index in range(network.layers[0].biases):
                sums[index] = 0.0
        _scatter_rows(network, agent, count, sums)
    for index in range(network.sparse, 2 * len(network.layers)):
        layer = network.layers[index // 2]
        n_inputs, n_outputs = layer.n_inputs, layer.n_outputs
        start, inputs = layer.biases, (network.constants, 0, 0)
        if index % 2:
            n_inputs = 1
        else:
            start = layer.weights
            inputs = network.area(agent, layer.inputs, count * n_inputs), 1, n_inputs
        out = window(sums, start, n_inputs * n_outputs), n_outputs
        grads = network.area(agent, layer.grads, count * n_outputs), n_outputs
        base = out if direct or done else network.zeros()
        shape = n_inputs, n_outputs, count
        network.products.plain(out, base, inputs, grads, shape, network.panel(agent))
    if done + count == total:
        network.updates[agent * COUNTER_STRIDE] += 1
        if network.adam:
            _adam(network, agent, count, sums, rate)
        elif not direct:
            for index in range(network.size):
                parameters[index] += sums[index]
    return 0.0


@rule
def _gather_rows(
    network: Network,
    agent: int,
    first: int,
    count: int,
    outputs: Span[float],
    weights: Span[float],
    biases: Span[float],
) -> None:
    """Compute the first layer's outputs from sparse inputs."""
    width = len(biases)
    for row in range(count):
        out, base = window(outputs, row * width, width), biases
        numbers = network.input(agent, first + row)
        positions = network.input_positions(agent, first + row, 1)
        for entry in range(len(numbers)):
            chosen = window(weights, positions[entry] * width, width)
            network.products.scaled_row(out, base, window(numbers, entry, 1), chosen)
            base = out


@rule
def _scatter_rows(network: Network, agent: int, count: int, sums: Span[float]) -> None:
    """Add the gradient of the first layer's weights, from sparse inputs."""
    layer = network.layers[0]
    width = layer.n_outputs
    for row in range(count):
        grads = network.area(agent, layer.grads + row * width, width)
        numbers, positions = network.input(agent, row), network.input_positions(agent, row, 1)
        for entry in range(len(numbers)):
            out = window(sums, positions[entry] * width, width)
            network.products.scaled_row(out, out, window(numbers, entry, 1), grads)


@rule
def _adam(network: Network, agent: int, count: int, gradient: Span[float], rate: float) -> None:
    """Kingma and Ba (2015), algorithm 1, with both corrections taken out of the loop."""
    parameters, means, squares = (
        network.copy(agent, 0),
        network.copy(agent, 1),
        network.copy(agent, 2),
    )
    time = float(network.updates[agent * COUNTER_STRIDE])
    root = math.sqrt(1.0 - _BETA_2**time) if time < 4e4 else 1.0
    step = rounded_like(means, rate * root / (1.0 - _BETA_1**time if time < 4e2 else 1.0))
    floor, tiny = rounded_like(means, _EPSILON * root), rounded_like(means, _NEGLIGIBLE)
    quick, slow = rounded_like(means, 1.0 - _BETA_1), rounded_like(means, 1.0 - _BETA_2)
    zero = rounded_like(means, 0.0)
    if network.lazy:
        _step_rows(network, agent, count, gradient, rounded_like(means, rate * root), floor)
    elif len(network.last_steps):
        n_rows = network.layers[0].n_inputs
        for row in range(n_rows):
            network.last_steps[agent * n_rows + row] = int(time)
    for index in range(network.layers[0].biases if network.lazy else 0, network.size):
        grad = gradient[index]
        mean = means[index] + quick * (grad - means[index])
        square = squares[index] + slow * (grad * grad - squares[index])
        means[index] = mean if abs(mean) > tiny else zero
        squares[index] = square if square > tiny else zero
        parameters[index] -= step * mean / (np.sqrt(square) + floor)


@rule
def _step_rows(
    network: Network, agent: int, count: int, gradient: Span[float], step: float, floor: float
) -> None:
    """Adam without momentum, for the rows of weights that a sparse batch used.

    A row moves at once about as far as momentum would carry it over the following updates, and
    its second moment catches up on the decay that it has missed.
    """
    layer, time = network.layers[0], network.updates[agent * COUNTER_STRIDE]
    width, positions = layer.n_outputs, network.input_positions(agent, 0, count)
    last_steps = window(network.last_steps, agent * layer.n_inputs, layer.n_inputs)
    slow, tiny = rounded_like(gradient, 1.0 - _BETA_2), rounded_like(gradient, _NEGLIGIBLE)
    for entry in range(len(positions)):
        row = positions[entry]
        missed, last_steps[row] = time - last_steps[row], time
        if missed:
            decay = rounded_like(gradient, math.exp(missed * math.log(_BETA_2)))
            weights = window(network.copy(agent, 0), row * width, width)
            squares = window(network.copy(agent, 2), row * width, width)
            grads = window(gradient, row * width, width)
            for index in range(width):
                grad, grads[index] = grads[index], 0.0
                square = decay * squares[index] + slow * grad * grad
                squares[index] = square if square > tiny else tiny
                weights[index] -= step * grad / (np.sqrt(square) + floor)


@rule
def _combine(row: Span[float], gain: float) -> None:
    """Turn advantages, and the state's value after them, into action values (Wang et al., 2016)."""
    n_actions, total = len(row) - 1, 0.0
    for action in range(n_actions):
        no_vectorize()
        total += row[action]
    value, mean = row[n_actions], total * (1.0 / n_actions)
    for action in range(n_actions):
        no_vectorize()
        row[action] = value + gain * (row[action] - mean)


@rule
def _separate(grads: Span[float], gain: float) -> None:
    """Carry gradients back through `_combine`."""
    n_actions, total = len(grads) - 1, 0.0
    for action in range(n_actions):
        no_vectorize()
        total += grads[action]
    for action in range(n_actions):
        no_vectorize()
        grads[action] = gain * (grads[action] - total * (1.0 / n_actions))
    grads[n_actions] = total


@rule
def _normalise(network: Network, agent: int, layer: Layer, first: int, count: int) -> None:
    """Give each row of a layer's outputs a root mean square of 1 (Zhang and Sennrich, 2019)."""
    width, scales = layer.n_outputs, network.area(agent, layer.scales + first, count)
    outputs = network.area(agent, layer.outputs + first * width, count * width)
    kept = network.area(agent, layer.normalised + first * width, count * width)
    share, floor = rounded_like(scales, 1.0 / width), rounded_like(scales, _NORM_EPSILON)
    for row in range(count):
        values = window(outputs, row * width, width)
        scales[row] = rounded_like(scales, 1.0) / np.sqrt(dot(values, values) * share + floor)
    for row in range(count):
        values, copy = window(outputs, row * width, width), window(kept, row * width, width)
        scale = scales[row]
        for index in range(width):
            values[index] = copy[index] = values[index] * scale


@rule
def _denormalise(network: Network, agent: int, layer: Layer, count: int) -> None:
    """Carry gradients back through `_normalise`."""
    width, scales = layer.n_outputs, network.area(agent, layer.scales, count)
    share = rounded_like(scales, 1.0 / width)
    for row in range(count):
        grads = network.area(agent, layer.grads + row * width, width)
        values = network.area(agent, layer.normalised + row * width, width)
        along, scale = dot(grads, values) * share, scales[row]
        for index in range(width):
            grads[index] = scale * (grads[index] - along * values[index])


@rule
def _activate(network: Network, values: Span[float]) -> None:
    """A NaN stays a NaN, so that it is found."""
    half, reach = rounded_like(values, 0.5), rounded_like(values, TANH_REACH)
    if network.relu:
        for index in range(len(values)):
            # A comparison here would become a masked store, ten times as slow on Zen 3.
            values[index] = half * (values[index] + abs(values[index]))
    elif network.precise:
        for index in range(len(values)):
            values[index] = math.tanh(values[index])
    else:
        for index in range(len(values)):
            value = reach if values[index] > reach else values[index]
            values[index] = short_tanh(-reach if value < -reach else value)


@rule
def _differentiate(
    network: Network, activations: Span[float], grads: Span[float]
) -> tuple[float, float]:
    """Carry gradients back through the activation, and return the sum of squares of each span."""
    zero, one = rounded_like(grads, 0.0), rounded_like(grads, 1.0)
    squared_activations, squared_grads = zero, zero
    for index in range(len(grads)):
        value = activations[index]
        slope = (one if value > zero else zero) if network.relu else one - value * value
        grad = grads[index] * slope
        grads[index] = grad
        squared_activations = accumulate(squared_activations, value, value)
        squared_grads = accumulate(squared_grads, grad, grad)
    return float(squared_activations), float(squared_grads)
