"""Trials on a Ray cluster. Ray runs a job again if its worker or its machine dies."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import uuid
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import urlsplit

import piton
from piton.errors import Error, InvalidInputError, UnsupportedError
from piton.tune.bench import Bench, Setup
from piton.tune.workers import ATTEMPTS, CRASHED, Job, Result

_CONNECT_TIMEOUT_S = 5
_benches: dict[str, Bench] = {}  # in a worker, which Ray keeps from job to job


@contextlib.contextmanager
def connected(address: str) -> Iterator[None]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise UnsupportedError("--ray needs Ray: pip install 'piton-npu[ray]'") from None
    if ray.is_initialized():
        yield
        return
    try:
        if address != "auto":
            # Ray would go on trying for many minutes.
            place = urlsplit(address if "://" in address else f"//{address}")
            if not place.hostname or not place.port:
                raise ValueError("expected HOST:PORT, ray://HOST:PORT or auto")
            socket.create_connection((place.hostname, place.port), _CONNECT_TIMEOUT_S).close()
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"there is no Ray cluster at {address}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _run_in_worker(search: str, version: str, stored: list[Any], job: Job) -> list[Result]:
    """The setup's reference comes in a list, or Ray would unpack the inputs for every job."""
    import ray

    if version != piton.__version__:
        raise UnsupportedError(f"a worker has Piton {piton.__version__}, not {version}")
    if search not in _benches:
        _benches.clear()
        setup = ray.get(stored[0])
        piton.install(time_limit=setup.time_limit)
        _benches[search] = Bench(setup)
    return job.run(_benches[search])


class RayWorkers:
    def __init__(self, setup: Setup) -> None:
        import ray

        self._arguments = (uuid.uuid4().hex, piton.__version__, [ray.put(setup)])
        settings: dict[str, Any] = {"max_retries": 2 * ATTEMPTS, "scheduling_strategy": "SPREAD"}
        self._task = ray.remote(num_cpus=1, **settings)(_run_in_worker)
        self._running: dict[Any, int] = {}

    def run(self, jobs: Sequence[Job]) -> Iterator[tuple[int, list[Result]]]:
        import ray

        self._running = {self._task.remote(*self._arguments, job): i for i, job in enumerate(jobs)}
        while self._running:
            (done,), _ = ray.wait(list(self._running))
            index = self._running.pop(done)
            try:
                yield index, ray.get(done)
            except ray.exceptions.WorkerCrashedError:
                yield index, [CRASHED] * len(jobs[index].points)
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                raise Error(
                    f"the cluster failed a trial: {cause}. Every machine needs this version of "
                    "Piton. The same command resumes the search"
                ) from None

    def close(self) -> None:
        import ray

        for reference in self._running:
            ray.cancel(reference)
