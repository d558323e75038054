"""Runs trials on a Ray cluster. If a worker or machine dies, its points are retried one by one."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import piton
from piton.errors import Error, InvalidInputError, UnsupportedError
from piton.tune.bench import Bench, Setup
from piton.tune.workers import ATTEMPTS, CRASHED, Job, Result

_CONNECT_TIMEOUT_S = 5
_POLL_S = 5
_LONGEST_WITHOUT_CORES_S = 600  # long enough for an autoscaler to add a machine
_benches: dict[str, Bench] = {}  # a worker's bench, which lasts because Ray reuses workers


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects to the Ray cluster at `address`, unless Ray is connected already."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UnsupportedError("--ray needs Ray: pip install 'piton-npu[ray]'") from None
    if ray.is_initialized():
        yield
        return
    if address != "auto":
        _require_listener(address)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, ImportError, ray.exceptions.RayError) as error:
        raise InvalidInputError(f"Ray cannot join a cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _require_listener(address: str) -> None:
    """Raises quickly if nothing listens at `address`. Ray itself would retry for many minutes."""
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if not place.hostname or not place.port:
            raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
        socket.create_connection((place.hostname, place.port), _CONNECT_TIMEOUT_S).close()
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"there is no Ray cluster at {address}: {error}") from None


def _run_in_worker(search: str, version: str, stored: list[Any], job: Job) -> list[Result]:
    """Runs a job. The setup's reference is wrapped in a list, or Ray would fetch it every time."""
    import ray

    if version != piton.__version__:
        raise UnsupportedError(f"a worker has Piton {piton.__version__}, not {version}")
    if search not in _benches:
        _benches.clear()
        setup = ray.get(stored[0])
        piton.install(time_limit=setup.time_limit)
        _benches[search] = Bench(setup)
    return job.run(_benches[search])


@dataclasses.dataclass(frozen=True)
class _Task:
    job: int
    points: range  # indices into that job's points
    attempt: int = 1


class RayWorkers:
    def __init__(self, setup: Setup) -> None:
        import ray

        self._arguments = (uuid.uuid4().hex, piton.__version__, [ray.put(setup)])
        # Ray's own retries would repeat a whole job, and without end if it runs out of memory.
        settings: dict[str, Any] = {"max_retries": 0, "scheduling_strategy": "SPREAD"}
        self._remote = ray.remote(num_cpus=1, **settings)(_run_in_worker)
        self._running: dict[Any, _Task] = {}

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, list[Result]]]:
        def start(task: _Task) -> None:
            job = jobs[task.job]
            part = job._replace(points=[job.points[index] for index in task.points])
            self._running[self._remote.remote(*self._arguments, part)] = task

        results: list[dict[int, Result]] = [{} for _ in jobs]
        for index, job in enumerate(jobs):
            start(_Task(index, range(len(job.points))))
        while self._running:
            done = self._wait()
            task, found = self._running.pop(done), _results_of(done)
            if found is None and task.attempt < ATTEMPTS:
                for point in task.points:
                    start(_Task(task.job, range(point, point + 1), task.attempt + 1))
                continue
            so_far = results[task.job]
            so_far.update(zip(task.points, found or [CRASHED], strict=True))
            if len(so_far) == len(jobs[task.job].points):
                yield task.job, [so_far[index] for index in sorted(so_far)]

    def _wait(self) -> Any:
        """Returns the reference of a task that has ended."""
        import ray

        had_cores = time.monotonic()
        while not (done := ray.wait(list(self._running), timeout=_POLL_S)[0]):
            if ray.cluster_resources().get("CPU", 0) >= 1:
                had_cores = time.monotonic()
            elif time.monotonic() - had_cores > _LONGEST_WITHOUT_CORES_S:
                raise Error(
                    f"the cluster has had no core for {_LONGEST_WITHOUT_CORES_S} s. "
                    "The same command resumes the search"
                )
        return done[0]

    def close(self) -> None:
        import ray

        for reference in self._running:
            ray.cancel(reference)


def _results_of(reference: Any) -> list[Result] | None:
    """Returns a task's results, or None if its worker or its machine was lost."""
    import ray

    losses = (
        ray.exceptions.WorkerCrashedError,
        ray.exceptions.OutOfMemoryError,
        ray.exceptions.NodeDiedError,
        ray.exceptions.LocalRayletDiedError,
        ray.exceptions.ObjectLostError,
    )
    try:
        results: list[Result] = ray.get(reference)
    except losses:
        return None
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        raise Error(
            f"the cluster failed a trial: {cause}. Every machine needs this version of Piton. "
            "The same command resumes the search"
        ) from None
    return results
