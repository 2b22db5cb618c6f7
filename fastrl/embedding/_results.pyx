"""Reading what a Python env returns."""

from fastrl.embedding._scalars cimport is_flag_type

import numpy as np

from fastrl._common import checks

cnp.import_array()


cdef inline tuple _returned(result, Py_ssize_t size, call, form):
    if type(result) is tuple and len(<tuple> result) == size:
        return <tuple> result
    if isinstance(result, (tuple, list)) and len(result) == size:
        return tuple(result)
    raise TypeError(f"env.{call} must return {form}, got {result!r:.200}")


cdef tuple from_reset(result):
    return _returned(result, 2, "reset", "(observation, info)")


cdef tuple from_step(result):
    return _returned(result, 5, "step", "(observation, reward, terminated, truncated, info)")


cdef object mask_given(env, info):
    """Return `info["action_mask"]`, or else what the `action_masks()` of a single env gives."""
    if type(info) is not dict or "action_mask" in <dict> info:
        try:
            return info["action_mask"]
        except (KeyError, TypeError):
            pass
    try:
        method = getattr(env, "action_masks", None) or env.get_wrapper_attr("action_masks")
    except AttributeError:
        raise ValueError(
            f'use_action_mask is on, but the env gave no info["action_mask"]{list_hint(info)}'
            + ("" if env is None else ", and has no action_masks()")
        ) from None
    return method()


cdef str list_hint(info):
    return ": its info must be a dict, so drop DictInfoToList" if type(info) is list else ""


cdef cnp.ndarray one_mask(mask, Py_ssize_t n_actions):
    """Return one state's mask as a dense array of bytes."""
    if not (is_flag_type(mask) and cnp.PyArray_IS_C_CONTIGUOUS(mask)):
        mask = np.asarray(checks.flags("mask", mask), order="C")
    if cnp.PyArray_NDIM(mask) != 1 or cnp.PyArray_DIM(mask, 0) != n_actions:
        raise ValueError(f"mask must have shape ({n_actions},), got {mask.shape}")
    return mask
