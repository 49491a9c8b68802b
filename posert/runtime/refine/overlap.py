"""Running the network on the pairs that are ready, while Python draws the next."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np

from posert.arrays import Array
from posert.backends import forks
from posert.backends.runner import Runner

_MOST_THREADS = 3  # a pair takes about half as long to make as to compare, so two workers keep up


class Overlap:
    """Shares batches among two or more `threads`, the caller's included. It takes one call at a time.

    `start_runner` gives a network that uses no thread but its caller's. The first call starts one for each thread.
    They are alike, so the results do not depend on which thread takes a batch.
    """

    def __init__(self, start_runner: Callable[[], Runner], threads: int) -> None:
        self._start_runner, self._threads = start_runner, min(threads, _MOST_THREADS)
        self._runners: list[Runner] = []
        self.after_fork()
        forks.watch(self)

    def after_fork(self) -> None:
        """The workers stayed in the parent, and will not give back the runners that they held."""
        self._workers = ThreadPoolExecutor(self._threads - 1, "posert-refiner")
        self._idle: SimpleQueue[Runner] = SimpleQueue()
        for runner in self._runners:
            self._idle.put(runner)

    def __call__(self, batches: Iterable[Array]) -> dict[str, Array]:
        """Run each batch as soon as it is made, and return their outputs joined in order."""
        while len(self._runners) < self._threads:
            self._runners.append(self._start_runner())
            self._idle.put(self._runners[-1])
        jobs = [(batch, self._offer(batch)) for batch in batches]
        # The workers go on from the front, and this thread takes back from the end whatever they have not begun.
        parts = [self._run(batch) if job.cancel() else job.result() for batch, job in reversed(jobs)][::-1]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _offer(self, batch: Array) -> Future[dict[str, Array]]:
        try:
            return self._workers.submit(self._run, batch)
        except RuntimeError:  # Python ends all workers with its main thread, which the caller's may outlive
            return Future()

    def _run(self, batch: Array) -> dict[str, Array]:
        runner = self._idle.get()
        try:
            return runner(batch)
        finally:
            self._idle.put(runner)

    def close(self) -> None:
        """End the workers, and free the runners."""
        self._workers.shutdown(cancel_futures=True)
        for runner in self._runners:
            runner.close()
