"""Measures each row in a process of its own, so that rows are prepared side by side and a crash stays local.

The processes are forked, which saves each from importing PyTorch. This one must therefore never use CUDA,
nor import what does, such as Inductor's compiler.
"""

import contextlib
import multiprocessing
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait

from engine import Job
from measure import STEPS, Measurement, Result, Row, Settings, is_peer, recording_failure

FORK = multiprocessing.get_context("fork")


class Worker:
    """Takes one row through STEPS. If a peer ends the process, it starts again without that peer."""

    def __init__(self, job: Job, settings: Settings, compiles_first: bool) -> None:
        self.job, self.settings, self.compiles_first = job, settings, compiles_first
        self.crashes: dict[str, Result] = {}
        self.row: Row | None = None
        self.start()

    def start(self) -> None:
        self.steps_done = 0
        self.at_work = ""  # the engine
        self.pipe, theirs = FORK.Pipe()
        self.process = FORK.Process(target=self.serve, args=(theirs,))
        self.process.start()
        theirs.close()

    def serve(self, pipe: Connection) -> None:
        """Sends the names of engines as they get to work, and what each step returns."""
        self.pipe.close()
        measurement = Measurement(self.job, self.settings, self.crashes, self.compiles_first, pipe.send)
        failed = Result()
        with recording_failure(failed):
            for step in STEPS:
                pipe.recv()
                pipe.send(step(measurement))
        with contextlib.suppress(OSError, EOFError):
            if failed.failure:
                pipe.send(Row(self.job, {"heddle": failed}))
            pipe.recv()  # releasing the GPU now would disturb the next row

    def stop(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def needs(self, steps: int) -> bool:
        return self.row is None and self.steps_done < steps

    def begin_step(self) -> None:
        with contextlib.suppress(OSError):  # `listen` finds that it has ended
            self.pipe.send(None)

    def listen(self, steps: int) -> None:
        try:
            message = self.pipe.recv()
        except (OSError, EOFError):
            self.recover()
        else:
            if isinstance(message, str):
                self.at_work = message
                return
            self.row = message
            self.steps_done += 1
        if self.needs(steps):
            self.begin_step()

    def recover(self) -> None:
        self.process.join()
        crash = Result(failure=f"its process ended with status {self.process.exitcode}")
        self.pipe.close()
        if self.at_work and is_peer(self.at_work):
            self.crashes[self.at_work] = crash
            self.start()
        else:
            self.row = Row(self.job, {"heddle": crash})


def advance(workers: list[Worker], steps: int) -> None:
    """Returns when all have done that many steps, or have failed."""
    for worker in workers:
        if worker.needs(steps):
            worker.begin_step()
    while busy := [worker for worker in workers if worker.needs(steps)]:
        ready = wait([worker.pipe for worker in busy])
        for worker in busy:
            if worker.pipe in ready:
                worker.listen(steps)


def measure_all(jobs: list[Job], settings: Settings, width: int) -> Iterator[Row]:
    """Prepares `width` rows at once, and then times them one at a time."""
    for first in range(0, len(jobs), width):
        # Peers take turns on the GPU, so half of the rows have theirs while the other half compile.
        workers = [Worker(job, settings, at % 2 == 1) for at, job in enumerate(jobs[first : first + width])]
        try:
            for steps in range(1, len(STEPS)):
                advance(workers, steps)
            for worker in workers:
                advance([worker], len(STEPS))
                assert worker.row
                yield worker.row
        finally:
            for worker in workers:
                worker.process.kill()
            for worker in workers:
                worker.stop()
