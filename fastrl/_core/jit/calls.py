"""Large functions that are compiled once and called through a pointer, where rules are inlined.

One copy of the network code then serves every shape, algorithm, env and interface.
"""

import functools
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fastrl._core.jit.compiler import compiled, inner_address


def entry_of(result: Any) -> int:
    """Return the address that `call_routine` takes, for a function that Numba has compiled."""
    assert result.signature.return_type == types.float64
    return inner_address(result)


@functools.cache
def routine(function: Any, *signature: Any) -> int:
    """Compile a function that returns a float, or load it from disk, and return its address."""
    return entry_of(compiled(function, signature))


@intrinsic
def call_routine(typing: Any, address: Any, arguments: Any) -> Any:
    """Call a routine with a tuple of exactly its argument types. Its exceptions pass through."""
    shape = types.float64, tuple(map(types.unliteral, arguments))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, given = context.call_conv, cgutils.unpack_tuple(builder, values[1])
        function = builder.inttoptr(values[0], convention.get_function_type(*shape).as_pointer())
        status, result = convention.call_function(builder, function, *shape, given)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return types.float64(types.int64, arguments), emit
