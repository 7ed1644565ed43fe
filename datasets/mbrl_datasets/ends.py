"""Why each episode ended, and which next observations are real. docs/reference/sources.md states the rules."""

import dataclasses

import numpy as np
from numpy.typing import NDArray

from mbrl_datasets.dataset import row_blocks
from mbrl_datasets.jumps import RESET_FACTOR, Jumps, sample_rows
from mbrl_datasets.recording import Recording
from mbrl_datasets.resets import find_resets, rows_every
from mbrl_datasets.validation import list_rows

Rows = NDArray[np.intp]
STEP_ARRAYS = ("observations", "actions", "rewards", "terminals", "timeouts", "unfinished")
_LONG_STAY = 4  # rows, on average
KEEP_FLAGS = "Use --ends flags to keep them as terminations."
UNEXPLAINED = (
    "The file marks no time-outs, and nothing shows its ends to be time limits, so they count as terminations. "
    "If they are time limits, use --ends timeouts or --time-limit."
)


def settle_ends(recording: Recording, ends: str | None, time_limit: int | None) -> NDArray[np.bool_]:
    """Leave exactly one flag on each episode's last row, and return the rows whose next observation is known."""
    staying = _staying_terminal(recording)
    recording.terminals[staying] = False
    has_next = _settle(recording, ends, time_limit)
    if len(staying) and ends != "timeouts":
        recording.terminals[staying[~recording.ends[staying]]] = True
        recording.notes.append(
            f"The run goes on through {len(staying):,} rows that are flagged terminal, as near a maze's goal. They "
            "have no future value, but each stretch of them ends only one episode."
        )
    return has_next


def _staying_terminal(recording: Recording) -> Rows:
    """Flagged rows that lead, without a reset, to another flagged row."""
    rows = np.flatnonzero(recording.terminals[:-1] & recording.terminals[1:] & ~recording.timeouts[:-1])
    # Without time-outs, a few flags in a row are only a new goal that happened to lie near the last.
    is_lasting = recording.timeouts.any() or len(rows) >= _LONG_STAY * (1 + np.count_nonzero(np.diff(rows) > 1))
    if recording.delimited or len(rows) < 2 or not is_lasting or not _unbroken(recording, rows):
        return rows[:0]
    jumps = Jumps(recording.observations, None, ~recording.ends)
    return rows[jumps.at(rows) <= RESET_FACTOR * jumps.usual.max()]


def _settle(recording: Recording, ends: str | None, time_limit: int | None) -> NDArray[np.bool_]:
    limit = time_limit or recording.time_limit
    _settle_double_flags(recording)
    unexplained = not recording.timeouts.any() and (not recording.settled or limit is not None)
    recording.unfinished[-1] = True
    resets = np.zeros(0, np.intp)
    if not recording.delimited:
        _split_at_mismatches(recording)
        if unexplained and ends != "flags":
            resets = _split_at_resets(recording, limit)
        elif recording.next_observations is None and ends != "flags":  # time-outs can be out of step with the resets
            resets = _split_at_resets(recording, None)
    recording.unfinished &= ~(recording.terminals | recording.timeouts)
    if ends == "timeouts":
        recording.timeouts |= recording.terminals
        recording.terminals[:] = False
    elif ends == "terminations":
        recording.terminals |= recording.timeouts
        recording.timeouts[:] = False
    elif ends != "flags" and unexplained:
        _explain_ends(recording, limit)
    if recording.next_observations is None:
        return ~recording.ends
    has_next = np.ones(len(recording.actions), np.bool_) if recording.has_next is None else recording.has_next
    has_next[resets] = False
    if not recording.settled:
        has_next[_stored_resets(recording, recording.next_observations, has_next)] = False
    return has_next


def common_limit(lengths: Rows) -> int | None:
    """The greatest length, if too many episodes share it for chance."""
    longest = int(lengths.max(initial=0))
    tied, near = (lengths == longest).sum(), ((lengths < longest) & (lengths >= longest - 5)).sum()
    return longest if longest > 1 and (tied == len(lengths) >= 2 or (tied >= 3 and tied > near)) else None


def without_reset_steps(recording: Recording) -> Recording:
    """After each end, Gymnasium's vector environments take a step that only resets: final state in, reward 0."""
    ends, states, stored = recording.ends, recording.observations, recording.next_observations
    resets = np.flatnonzero((recording.terminals | recording.timeouts)[:-1]) + 1
    if recording.rewards is None or not len(resets) or recording.rewards[resets].any() or ends[resets].any():
        return recording
    jumps = Jumps(states, None, ~ends & ~np.roll(ends, 1))
    if not jumps.smooth or (stored is not None and (stored[resets - 1] != states[resets]).any()):
        return recording
    arriving, leaving = np.median(jumps.at(resets - 1)), np.median(jumps.at(resets))
    if not 0 < arriving < leaving / 2 or leaving < max(np.quantile(jumps.usual, 0.95), 2 * np.median(jumps.usual)):
        return recording
    rows = np.delete(np.arange(len(states)), resets)
    return dataclasses.replace(
        recording,
        **{name: getattr(recording, name)[rows] for name in STEP_ARRAYS},
        next_observations=states.take(rows + 1, axis=0, mode="clip") if stored is None else stored[rows],
        has_next=rows < len(states) - (stored is None),
        notes=[*recording.notes, f"Left out {list_rows(resets)}, which only reset a vector environment."],
    )


def _settle_double_flags(recording: Recording) -> None:
    both = np.flatnonzero(recording.terminals & recording.timeouts)
    if len(both) == recording.timeouts.sum() > recording.delimited:
        recording.terminals[both] = False
        recording.notes.append(f"All {len(both):,} time-outs are flagged as terminal too; they count as time-outs.")
    else:
        recording.timeouts[both] = False


def _split_at_mismatches(recording: Recording) -> None:
    if recording.next_observations is None:
        return
    stored, following = recording.next_observations[:-1], recording.observations[1:]
    inside, found = ~recording.ends, [np.zeros(0, np.intp)]
    for block in row_blocks(stored):
        differing = np.unique(np.flatnonzero(stored[block] != following[block]) // stored.shape[1]) + block.start
        rows = differing[inside[differing]]
        # Values that are not finite are reported as such, not as boundaries.
        found.append(rows[(np.abs(stored[rows] - following[rows]) > 1e-6 * np.abs(following[rows]) + 1e-30).any(1)])
    if len(rows := np.concatenate(found)):
        recording.unfinished[rows] = True
        recording.notes.append(
            f"The next observation differs from the following row at {list_rows(rows)}: episodes are split there."
            + (" The rows seem shuffled, so returns mean little." if len(rows) > len(stored) / 2 else "")
        )


def _split_at_resets(recording: Recording, limit: int | None) -> Rows:
    """Find resets that no flag marks: at a fixed period, else wherever the state jumps beyond all doubt."""
    ends = recording.ends
    stops = np.flatnonzero(ends) + 1
    if limit and recording.next_observations is None:
        rows, cause = rows_every(limit, stops), f"the time limit of {limit} steps"
    elif recording.spaces.is_pixels:  # a picture can change wholly without any reset
        return stops[:0]
    else:
        jumps = Jumps(recording.observations, recording.next_observations, ~ends)
        rows, period = find_resets(jumps, recording.actions, stops)
        cause = f"a jump in the state every {period} steps" if period else "a jump in the state"
        if not len(rows) and len(stops) == 1 and not (recording.terminals[-1] or recording.timeouts[-1]):
            recording.notes.append("No episode ends are marked or visible: it counts as one run. See --time-limit.")
    if len(rows):
        recording.unfinished[rows] = True
        recording.notes.append(
            f"Unflagged resets, shown by {cause}, follow {list_rows(rows)}: episodes are split there. "
            "Use --ends flags to keep the file's own episodes."
        )
    return rows


def _explain_ends(recording: Recording, known_limit: int | None) -> None:
    last_rows = np.flatnonzero(recording.ends)
    lengths = np.diff(last_rows, prepend=-1)
    flagged = recording.terminals[last_rows]
    headless = np.isin(last_rows - lengths + 1, recording.mid_episode_starts)
    # A boundary that only the states reveal may be a time limit too, but a recording's own end says nothing.
    finished = flagged | (not recording.delimited and last_rows < last_rows[-1])
    shared = common_limit(lengths[finished & ~headless])
    # Some writers drop each episode's last step, having no next state for it.
    limit = shared if not known_limit or shared == known_limit - 1 else known_limit
    if not known_limit and limit and lengths.max() > limit:
        limit = None
    limited = np.zeros(len(lengths), np.bool_)
    if limit:
        limited = (lengths >= limit) & (flagged | (not recording.delimited))
        if limited.any() and limited[flagged & ~headless].all():
            limited |= flagged & headless
    if limited.any():
        reason = "the time limit" if known_limit else "the greatest length, which too many share for chance"
        advice = KEEP_FLAGS if (limited & flagged).any() else ""
        note = f"{limited.sum():,} episodes end at {limit} steps, {reason}: those ends count as time-outs. {advice}"
    elif not flagged.any():
        return
    elif _unbroken(recording, last_rows[:-1][flagged[:-1]]):
        limited = flagged
        note = f"The state runs on unbroken across the {flagged.sum():,} ends: they count as time-outs. {KEEP_FLAGS}"
    else:
        note = UNEXPLAINED
    recording.notes.append(note.strip())
    recording.timeouts[last_rows[limited]] = True
    recording.terminals[last_rows[limited]] = recording.unfinished[last_rows[limited]] = False


def _unbroken(recording: Recording, rows: Rows) -> bool:
    jumps = Jumps(recording.observations, None, ~recording.ends)
    return len(rows) > 0 and jumps.smooth and bool(np.median(jumps.at(rows)) <= np.median(jumps.usual))


def _stored_resets(recording: Recording, stored: NDArray[np.float32], has_next: NDArray[np.bool_]) -> Rows:
    """Final rows whose stored next observation is the state after an automatic reset, or a placeholder."""
    ends = recording.ends
    rows = np.flatnonzero(ends & has_next)
    jumps = Jumps(recording.observations, stored, ~ends)
    sizes, inner = jumps.at(rows), rows + 1 < len(stored)
    repeats = inner & (stored[rows] == recording.observations.take(rows + 1, axis=0, mode="clip")).all(1)
    habit = repeats.any() and repeats.sum() == inner.sum()
    if recording.delimited and not (habit and len(jumps.usual) and np.median(sizes) > np.quantile(jumps.usual, 0.9)):
        # Formats that store final states repeat them honestly when one run is cut into episodes.
        repeats[:] = False
    elif habit:
        repeats |= ~recording.unfinished[rows]
    # Next observations made by rolling the array end on the very first state.
    rolled = ~inner & (stored[rows] == recording.observations[0]).all(1) & (sizes > 0) & (not recording.delimited)
    unknown = repeats | rolled | np.isnan(stored[rows]).all(1)
    # Writers with no state after a termination put in zeros, or the last state again.
    terminal = recording.terminals[rows]
    still = (sizes == 0) & (len(jumps.usual) > 0 and (jumps.usual == 0).mean() < 0.01)
    zeros = (np.count_nonzero(stored[rows], axis=1) == 0) & recording.observations[
        sample_rows(~ends, stored.shape[1])
    ].any(1).all()
    for placeholder in (still, zeros):
        unknown |= terminal & placeholder[terminal].all()
    if len(jumps.usual) and (sizes > RESET_FACTOR * jumps.usual.max())[~unknown].any():
        unknown |= sizes > RESET_FACTOR * (jumps.largest(1)[1].max(initial=0) or np.inf)
    if unknown.any():
        recording.notes.append(
            f"The next observation stored at {list_rows(rows[unknown])} is a reset or placeholder: it is not used."
        )
    return rows[unknown]
