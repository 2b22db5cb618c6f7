"""The networks' mathematics in plain NumPy and float64, for the other tests to compare with."""

import numpy as np
import pytest


class Oracle:
    """A copy of a network. `parameters` holds all the weights, then all the biases."""

    def __init__(self, weights, biases, activation="tanh", layer_norm=False):
        self.parameters = [np.array(each, float) for each in (*weights, *biases)]
        self.moments = [np.zeros((2, *each.shape)) for each in self.parameters]
        self.n_layers, self.relu, self.time = len(weights), activation == "relu", 0
        self.layer_norm = layer_norm

    def layers(self, states):
        values, self.normalised = [np.asarray(states, float)], {}
        for index in range(self.n_layers):
            if index and self.layer_norm:
                size = np.sqrt(np.mean(values[-1] ** 2, axis=-1, keepdims=True) + 1e-5)
                values[-1] = values[-1] / size
                self.normalised[index] = values[-1], size
            if index:
                values[-1] = np.maximum(values[-1], 0) if self.relu else np.tanh(values[-1])
            weights, biases = self.parameters[index :: self.n_layers]
            values.append(values[-1] @ weights + biases)
        return values

    def __call__(self, states):
        return self.layers(states)[-1]

    def gradient(self, states, slopes):
        """Return the gradient of the mean loss, given each row's slopes at the outputs."""
        values, slopes, weights, biases = self.layers(states), slopes / len(states), [], []
        for index in reversed(range(self.n_layers)):
            weights.insert(0, values[index].T @ slopes)
            biases.insert(0, slopes.sum(axis=0))
            slopes = slopes @ self.parameters[index].T
            slopes *= values[index] > 0 if self.relu else 1 - values[index] ** 2
            if index in self.normalised:
                unit, size = self.normalised[index]
                slopes = (slopes - unit * np.mean(unit * slopes, axis=1, keepdims=True)) / size
        return weights + biases

    def step(self, states, slopes, rate, optimizer):
        self.time += 1
        gradient = self.gradient(states, slopes)
        for value, slope, moments in zip(self.parameters, gradient, self.moments, strict=True):
            moments[:] = 0.9 * moments[0] + 0.1 * slope, 0.999 * moments[1] + 0.001 * slope**2
            mean, square = moments[0] / (1 - 0.9**self.time), moments[1] / (1 - 0.999**self.time)
            if optimizer == "lazy_adam" and value is self.parameters[0]:
                mean = slope  # so a row that is not used stays where it is
            value -= rate * (slope if optimizer == "sgd" else mean / (np.sqrt(square) + 1e-8))

    def fit(self, states, actions, targets, rate, optimizer):
        """Step towards the targets, and return the errors."""
        values = self(states)
        errors = targets - values[np.arange(len(values)), actions]
        self.step(states, -np.eye(values.shape[1])[actions] * errors[:, None], rate, optimizer)
        return errors

    def copy(self):
        halves = self.parameters[: self.n_layers], self.parameters[self.n_layers :]
        return Oracle(*halves, "relu" if self.relu else "tanh", self.layer_norm)

    def require_equal(self, weights, biases, tolerance):
        for ours, theirs in zip((*weights, *biases), self.parameters, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


def finite_differences(loss, arrays, step=1e-6):
    """Return the slope of `loss()` for each number of some arrays, which it reads."""
    slopes = [np.zeros(array.shape) for array in arrays]
    for array, slope in zip(arrays, slopes, strict=True):
        for index in np.ndindex(array.shape):
            middle = array[index]
            for sign in 1, -1:
                array[index] = middle + sign * step
                slope[index] += sign * loss() / (2 * step)
            array[index] = middle
    return slopes


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("layer_norm", [False, True])
def test_the_oracle_agrees_with_finite_differences(activation, layer_norm):
    draw = np.random.default_rng(0).standard_normal
    oracle = Oracle([draw((3, 5)), draw((5, 2))], [draw(5), draw(2)], activation, layer_norm)
    states, slopes = draw((7, 3)), draw((7, 2))
    expected = finite_differences(lambda: (oracle(states) * slopes).sum() / 7, oracle.parameters)
    for ours, theirs in zip(oracle.gradient(states, slopes), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-7)
