"""Running parts of one workload in processes of their own."""

from __future__ import annotations

import multiprocessing
import signal
from multiprocessing.connection import wait
from typing import Any, Callable, Sequence

from . import libraries
from .messages import Problem


def run_together(tasks: Sequence[Callable[[], None]]) -> None:
    """Run each task in a fork, and raise the first problem. CUDA must not have been started yet.

    No fork ends before all are done, so none cuts off data that another still waits for.
    """
    context = multiprocessing.get_context("fork")
    forks: dict[Any, Any] = {}
    try:
        for task in tasks:
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(task, writer))
            process.start()
            writer.close()
            forks[reader] = process
        working = list(forks)
        while working:
            ready: Any = wait(working)[0]
            try:
                problem = ready.recv()
            except EOFError:
                forks[ready].join()
                raise crash(forks[ready].exitcode) from None
            if problem:
                raise problem
            working.remove(ready)
    finally:
        for process in forks.values():
            process.kill()
    # Their GPU memory must be free before the next check's turn.
    for process in forks.values():
        process.join()


def crash(status: int) -> Problem:
    how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
    return Problem("crash", f"the process ended with {how}")


def _run(task: Callable[[], None], writer: Any) -> None:
    problem = None
    try:
        task()
    except Exception as error:
        problem = Problem.of(error)
    libraries.report_mapped()
    writer.send(problem)
    while True:
        signal.pause()
