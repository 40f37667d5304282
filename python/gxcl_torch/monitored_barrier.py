"""A barrier with a timeout of its own, whose error says on every rank who was late.

Each rank reports to rank 0, which answers with a flag for each rank that was late. These are sends and receives, so a
failed barrier leaves the group's collectives in step.
"""

import time
from datetime import timedelta

import gxcl

from gxcl_torch.membership import Membership

# PyTorch's own tags have 32 bits. Each barrier has another tag, so that a late report cannot count for the next one.
_FIRST_TAG = 1 << 32


def run(membership: Membership, timeout: timedelta) -> None:
    """The error lists all the late ranks, so PyTorch's `wait_all_ranks` makes no difference."""
    communicator = membership.communicator
    tag = _FIRST_TAG + membership.monitored_barriers
    membership.monitored_barriers += 1
    try:
        if communicator.rank == 0:
            is_late = _collect_reports(communicator, tag, timeout)
        else:
            # Rank 0 may itself be late, and then needs its whole timeout.
            is_late = _report(communicator, tag, membership.timeout + timeout)
    except gxcl.Error as error:
        membership.explain(error)
        raise
    membership.pending_copies.copy_back_completed()
    late_ranks = [str(rank) for rank, flag in enumerate(is_late) if flag]
    if late_ranks:
        subject = "Rank" if len(late_ranks) == 1 else "Ranks"
        # Programs look for these words, which Gloo has too.
        message = f"{subject} {', '.join(late_ranks)} failed to pass monitoredBarrier"
        raise gxcl.TimeoutError(f"{message} within {timeout.total_seconds()} s{membership.note_on_ranks}")


def _collect_reports(communicator: gxcl.Communicator, tag: int, timeout: timedelta) -> bytearray:
    deadline = time.monotonic() + timeout.total_seconds()
    reports = {peer: gxcl.Request() for peer in range(1, communicator.size)}
    for peer, report in reports.items():
        with report:
            communicator.recv(bytearray(1), peer, tag=tag)
    is_late = bytearray(communicator.size)
    for peer, report in reports.items():
        is_late[peer] = not report.wait(max(deadline - time.monotonic(), 0))

    # A late rank gets the answer if it ever comes, so nothing waits for that send.
    answers = {peer: gxcl.Request() for peer in reports}
    for peer, answer in answers.items():
        with answer:
            communicator.send(bytes(is_late), peer, tag=tag)
    for peer, answer in answers.items():
        if not is_late[peer]:
            answer.wait()
    return is_late


def _report(communicator: gxcl.Communicator, tag: int, limit: timedelta) -> bytearray:
    is_late = bytearray(communicator.size)
    with gxcl.Request() as exchange:
        communicator.send(bytes(1), 0, tag=tag)
        communicator.recv(is_late, 0, tag=tag)
    rank_0_has_answered = exchange.wait(limit.total_seconds())
    return is_late if rank_0_has_answered else bytearray([True])
