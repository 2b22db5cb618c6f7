"""A network learns the same bits with AVX-512 and without. This file runs itself without."""

import hashlib

import llvmlite.binding as llvm
import numpy as np
import pytest

import fastrl


def digest():
    rng, total = np.random.default_rng(0), hashlib.sha256()
    for hidden in (64, 64), (37, 19), (301, 90):
        critic = fastrl.SarsaCritic(5, 3, hidden, seed=0)
        for size in 1, 3, 13, 41, 300:
            states, actions = rng.normal(size=(2, size, 5)), rng.integers(3, size=(2, size))
            rest = rng.normal(size=size), states[1], actions[1], np.zeros(size, bool)
            total.update(critic.update(states[0], actions[0], *rest))
        total.update(b"".join(each.tobytes() for each in critic.weights))
    return total.hexdigest()


@pytest.mark.skipif(not llvm.get_host_cpu_features().get("avx512f"), reason="needs AVX-512")
def test_the_width_of_vectors_changes_no_bit():
    from support import run_python  # which the other process does not find

    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    assert run_python(__file__, **settings).strip() == digest()


if __name__ == "__main__":
    print(digest())
