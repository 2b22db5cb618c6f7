"""What fastrl 0.1.0 pickled, and the import paths that its manual gave."""

import pickle

import numpy as np
from numpy.testing import assert_array_equal
from support import ROOT, cliff, lake, run_python

import fastrl


def released():
    """Return objects from 0.1.0, with plain arrays of what they held or did there."""
    return pickle.loads((ROOT / "tests" / "saved" / "objects-0.1.0.pickle").read_bytes())


def test_best_return_is_still_where_the_manual_said():
    code = (
        "from fastrl.problems.planning import best_return; import fastrl, gymnasium as gym;"
        "print(round(best_return(fastrl.MDP.from_env(gym.make('FrozenLake-v1'))), 4))"
    )
    assert run_python("-c", code).strip() == "0.7442"


def test_a_pickled_agent_goes_on_as_it_would_have():
    saved = released()
    agent = saved["agent"]
    assert_array_equal(agent.q, saved["q"])
    agent.learn(cliff(), steps=500)
    assert_array_equal(agent.q, saved["q_after_500_steps"])


def test_a_pickled_mdp_is_whole():
    mdp, fresh = released()["mdp"], fastrl.MDP.from_env(lake())
    assert mdp.time_limit == 100
    assert_array_equal(mdp.state_labels, np.arange(16))
    assert_array_equal(mdp.start, fresh.start)
    assert_array_equal(fastrl.value_iteration(mdp, 0.9).q, fastrl.value_iteration(fresh, 0.9).q)


def test_pickled_features_load():
    bins, tiles = released()["features"]
    assert (type(bins), bins.counts, bins.low, bins.high) == (fastrl.Bins, 5, -1, 2)
    assert (type(tiles), tiles.tilings, tiles.counts) == (fastrl.Tiles, 4, 3)
