"""Implements `triton.autotune` with Triton-Ascend's extensions, choosing by simulated time.

See docs/how-to/tune.md.
"""

from __future__ import annotations

import contextlib
import inspect
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton

from piton import runtime
from piton.compat.torch import dispatcher
from piton.compat.triton import bases
from piton.errors import (
    CapacityError,
    InvalidInputError,
    LimitError,
    MemoryFault,
    RefusalError,
    TimeLimitError,
    TimeLimitWarning,
    UnsupportedError,
)
from piton.frontends.triton import timing
from piton.frontends.triton.autotune import expand
from piton.frontends.triton.autotune.expand import (
    get_autotune_cube_config as get_autotune_cube_config,
)
from piton.frontends.triton.autotune.expand import get_autotune_cv_config as get_autotune_cv_config
from piton.frontends.triton.autotune.expand import (
    get_autotune_vector_config as get_autotune_vector_config,
)
from piton.frontends.triton.autotune.expand import get_max_configs as get_max_configs
from piton.frontends.triton.autotune.generate import Generated, Hints, generate_configs
from piton.frontends.triton.autotune.updates import report_updates
from piton.frontends.triton.autotune.verify import Verifier
from piton.profiling.recorder import describe
from piton.report.profile import Profile
from piton.runtime.arguments import tensor_of

# These errors mean that a generated config does not suit the kernel.
_UNSUITED = (MemoryFault, LimitError, UnsupportedError, triton.CompilationError)


def innermost(kernel: Any) -> Any:
    """Returns the jit function below any decorators."""
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    return kernel


class AutoTilingTuner(bases.Autotuner):
    """The autotuner, named as in Triton-Ascend. Its base class runs the hooks and the pruning."""

    def __init__(
        self,
        fn: Any,
        arg_names: list[str],
        configs: list[Any],
        key: list[str] | dict[str, str],
        *args: Any,
        auto_profile_dir: str | None = None,
        hints: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        self._hints = Hints.checked(key, hints or {})
        self._listed = expand.listed_values(innermost(fn), hints or {})
        configs = expand.by_hints(list(configs or ()), self._listed, are_users=True)
        names = list(key.values() if isinstance(key, dict) else key)
        super().__init__(fn, arg_names, configs, names, *args, **kwargs)
        # A trial is quicker than Triton's disk cache, which would go stale if the model changed.
        self.cache_results = False
        self.user_configs = list(configs or ())
        self.gen_configs: list[Any] = []
        self.auto_gen_config = not configs or bool((hints or {}).get("auto_gen_config"))
        self.auto_profile_dir = auto_profile_dir
        self._caches: dict[object, dict[Any, Any]] = {}
        self._generated = Generated([], {}, [])
        self._candidates: list[Any] = []
        self._timings: dict[Any, Any] = {}  # by config, if the current call has made a search
        self._versions: dict[str, int | None] = {}  # each tensor's version when that search began
        if self.auto_gen_config:
            self.configs = [triton.Config({})] * 2  # Triton tunes only where it sees a choice.

    def run(self, *args: Any, **kwargs: Any) -> Any:
        # Triton keeps a call's arguments on the tuner, so only one thread may run it at a time.
        with runtime.current().launch_lock:
            self.cache = self._caches.setdefault(self._cache_key(args, kwargs), {})
            self._timings = {}
            compiled = super().run(*args, **kwargs)
            if self._timings:
                self._after_search(args, kwargs | self.best_config.all_kwargs())
            return compiled

    def _cache_key(self, args: Sequence[Any], kwargs: dict[str, Any]) -> object:
        """Adds the lengths that generated sizes depend on, whether or not `key` names them."""
        settings = runtime.current().settings.compile_key
        if not self._generated.keyed_lengths:
            return settings
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        return settings, *((name, named.get(name)) for name in self._generated.keyed_lengths)

    def prune_configs(self, kwargs: dict[str, Any]) -> Any:
        if self.auto_gen_config:
            supplied = {name for below in _layers(self.fn) for name in getattr(below, "values", ())}
            supplied |= self._listed.keys()
            self._generated = generate_configs(
                innermost(self.fn), self.nargs | kwargs, supplied, self.keys, self._hints
            )
            self.cache = self._caches.setdefault(self._cache_key((), self.nargs | kwargs), {})
            self.gen_configs = expand.by_hints(self._generated.configs, self._listed, False)
            self.configs = self.gen_configs + self.user_configs
        try:
            self._candidates = super().prune_configs(kwargs)
        finally:
            if self.auto_gen_config and len(self.configs) == 1:
                self.configs = self.configs * 2
        return self._candidates

    @property
    def do_bench(self) -> Any:
        if self.custom_do_bench is not None:
            return self.custom_do_bench
        if os.environ.get("TRITON_BENCH_METHOD", "").lower() == "npu":
            return lambda call, quantiles: [timing.do_bench_npu(call)] * len(quantiles)
        return timing.do_bench

    def time_config(self, *args: Any, config: Any, **meta: Any) -> Any:
        """Returns a config's time. The first call times all, so only the fastest need checking."""
        if not self._timings:
            self._versions = {k: _version_of(arg) for k, arg in (self.nargs | meta).items()}
            self._timings = self._time_candidates(args, meta)
            if self.gen_configs:
                self._drop_wrong_configs(args, meta)
        return self._timings[config]

    def _time_candidates(self, args: tuple[Any, ...], meta: dict[str, Any]) -> dict[Any, Any]:
        """Times each config. It skips those that the vendor's compiler refuses, as a board does.

        If that leaves none, they get a second trial, in which `auto` falls back.
        """
        timings, refused = {}, []
        with runtime.current().thread.set(raises_refusals=True):
            for config in self._candidates:
                try:
                    timings[config] = self._time(args, config, meta)
                except RefusalError:
                    timings[config] = [math.inf] * 3
                    refused.append(config)
        if not any(np.isfinite(time).all() for time in timings.values()):
            timings |= {config: self._time(args, config, meta) for config in refused}
        return timings

    def _time(self, args: tuple[Any, ...], config: Any, meta: dict[str, Any]) -> Any:
        # Values need not be computed, unless a hook after the launch may look at what it wrote.
        skipped = None if self.user_defined_post_hook else innermost(self.fn).__name__
        try:
            with runtime.current().autotune_trial(without_values=skipped):
                return self.run_benchmark(*args, config=config, **meta)
        except TimeLimitError as error:
            reason = f"autotuning skips {config.kwargs}: {error.reason}"
            TimeLimitWarning.issue(reason, error.kernel, error.file or "", error.line or 0)
            return [math.inf] * 3
        except RefusalError:
            raise
        except _UNSUITED:
            # A generated config may fail, and is then skipped. A failure of the user's is an error.
            if config in self.user_configs:
                raise
            return [math.inf] * 3

    def _drop_wrong_configs(self, args: tuple[Any, ...], meta: dict[str, Any]) -> None:
        """Checks configs from the fastest on until one is right. Wrong ones get infinite time."""
        active = runtime.current()

        def call_of(config: Any) -> runtime.Call | None:
            given = meta | config.all_kwargs()
            with active.autotune_trial():
                if config.pre_hook:
                    config.pre_hook(self.nargs | given)
                with contextlib.suppress(*_UNSUITED, CapacityError), active.collecting() as calls:
                    self.fn.run(*args, **given)
            return calls[0] if calls else None

        timed = [config for config, time in self._timings.items() if np.isfinite(time).all()]
        trusted = [config for config in self.user_configs if config in timed]
        verifier, fault = Verifier(self._generated, trusted, call_of), None
        for config in sorted(timed, key=self._timings.__getitem__):
            if config in trusted or (fault := verifier.fault_of(config)) is None:
                return
            self._timings[config] = [math.inf] * 3
        if fault is not None:
            raise InvalidInputError(
                f"autotuning is left with no config that gives the right result: {fault.reason}",
                innermost(self.fn).__name__,
            )

    def _after_search(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Warns if the chosen config updates tensors in place, and saves its profile if asked."""
        active = runtime.current()
        with active.collecting() as calls:
            self.fn.run(*args, **kwargs)
        named = dict(zip(self.arg_names, args, strict=False)) | kwargs
        for call in calls:
            report_updates(call, self._restored(named))
            if self.auto_profile_dir is not None and (run := active.dry_run(*call, l2="warm")):
                Profile(active.target.name, [describe(run)]).save(self.auto_profile_dir)

    def _restored(self, named: dict[str, Any]) -> set[int]:
        """Returns the addresses of the storages that hooks have written, or may have written."""
        has_hook = self.user_defined_pre_hook or self.best_config.pre_hook
        return {
            tensor.untyped_storage().data_ptr()
            for name, arg in named.items()
            if (tensor := tensor_of(arg)) is not None
            if name in (*self.reset_to_zero, *self.restore_value)
            or (has_hook and tensor.is_inference())
            or _version_of(tensor) != self._versions.get(name)
        }


def _version_of(arg: Any) -> int | None:
    """Returns a tensor's version, which counts PyTorch's writes to it but not a kernel's."""
    tensor = tensor_of(arg)
    return None if tensor is None or tensor.is_inference() else dispatcher.version_of(tensor)


def _layers(kernel: Any) -> list[Any]:
    """Returns the decorators' wrappers around the jit function, outermost first."""
    return [] if isinstance(kernel, triton.JITFunction) else [kernel, *_layers(kernel.fn)]


def autotune(
    configs: list[Any],
    key: list[str] | dict[str, str],
    prune_configs_by: dict[str, Any] | None = None,
    reset_to_zero: list[str] | None = None,
    restore_value: list[str] | None = None,
    pre_hook: Any = None,
    post_hook: Any = None,
    warmup: Any = None,
    rep: Any = None,
    use_cuda_graph: bool = False,
    do_bench: Any = None,
    cache_results: bool = False,
    *,
    auto_prof_dir: str | None = None,
    hints: dict[str, Any] | None = None,
) -> Callable[[Any], AutoTilingTuner]:
    """Replaces `triton.autotune`. `warmup` and `rep` are ignored, as simulated time is exact."""
    return lambda fn: AutoTilingTuner(
        fn,
        fn.arg_names,
        configs,
        key,
        reset_to_zero,
        restore_value,
        pre_hook=pre_hook,
        post_hook=post_hook,
        prune_configs_by=prune_configs_by,
        do_bench=do_bench,
        auto_profile_dir=auto_prof_dir,
        hints=hints,
    )


def max_autotune(
    configs: list[Any], key: list[str], kernel_type: str = "mixcv", *args: Any, **kwargs: Any
) -> Callable[[Any], AutoTilingTuner]:
    """Autotunes over `get_max_configs` of each config. Other keywords are those of `autotune`."""
    if not configs:
        raise InvalidInputError("max_autotune's 'configs' cannot be empty")
    own = {
        name: kwargs.pop(name)
        for name in inspect.signature(autotune).parameters.keys() & kwargs.keys()
    }
    expanded = [each for base in configs for each in get_max_configs(base, kernel_type, **kwargs)]
    return autotune(expanded, key, *args, **own)
