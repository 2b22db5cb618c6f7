"""What `print` shows of a recorded env."""

from typing import Any

from fastrl.envs.copies import layers_of
from fastrl.recording._codec import Role
from fastrl.recording.recorder import Recorder

_MOST_NAMES = 12
_HEADINGS = {
    "State": (Role.STATE, Role.VALUE),
    "Counters": (Role.REGISTER, Role.COUNTED),
    "Logs, not kept": (Role.HIDDEN,),
}


def describe(env: Any, recorders: dict[bool, Recorder]) -> str:
    name = type(getattr(env, "unwrapped", env)).__name__
    used = {masked: each for masked, each in recorders.items() if _steps(each)}
    shown = used or dict(list(recorders.items())[-1:])
    parts = (
        [f"{name}, recorded{' with masks' if masked else ''}", *_lines(recorder)]
        for masked, recorder in shown.items()
    )
    return "\n".join("\n  ".join(part) for part in parts) or f"{name}, not recorded yet"


def _steps(recorder: Recorder) -> int:
    usage = recorder.usage
    in_python = usage.recorded + usage.checked + usage.detached + usage.unrecordable.total()
    return usage.replayed + in_python


def _lines(recorder: Recorder) -> list[str]:
    if (recording := recorder.recording) is None:
        return ["Nothing is recorded now."]
    tree, usage, total = recording.tree, recorder.usage, _steps(recorder)
    layers = {type(layer) for layer in layers_of(recording.player.env)}
    slots = [slot for slot in recording.player.snapshots.slots if slot.varies_as]
    lines = []
    for heading, roles in _HEADINGS.items():
        # Of an object that the env makes as it plays, every attribute seems to vary.
        found = (s for s in slots if s.in_baseline or s.owner in layers or s.role == Role.REGISTER)
        names = [str(slot) for slot in found if slot.role in roles]
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        lines.append(f"{heading}: {', '.join(names[:_MOST_NAMES]) or 'none'}{more}")
    n_states, n_observations = len(tree.states), len(tree.labels) - 1
    lines.append(f"Found: {n_states:,} states, with {n_observations:,} observations")
    if not total:
        return [*lines, "Replayed: nothing has been run yet"]
    lines.append(f"Replayed: {_share(usage.replayed, total)} of {total:,} steps and resets")
    too_costly = "as too little repeats for recording to pay"
    causes = {
        "to be recorded": usage.recorded,
        "to check the recording": usage.checked,
        **{f"for {reason}": count for reason, count in usage.unrecordable.most_common(3)},
        "as the recording is full" if tree.is_full else too_costly: usage.detached,
    }
    return lines + [f"In Python: {count:,} {cause}" for cause, count in causes.items() if count]


def _share(part: int, whole: int) -> str:
    return f"{part * 10_000 // whole / 100:.2f}%"  # rounded down, so that 100% means all
