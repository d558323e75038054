"""`triton.autotune` as Triton-Ascend extends it, choosing by simulated time (docs/tuning.md)."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Callable
from typing import Any

import triton

from piton import runtime
from piton.errors import (
    Error,
    LimitError,
    MemoryFault,
    TimeLimitError,
    TimeLimitWarning,
    UnsupportedError,
)
from piton.profiles import Profile
from piton.recording import describe
from piton.timing_only import memory_of
from piton.triton import timing
from piton.triton.autotune.generate import Hints, generate_configs


def innermost(kernel: Any) -> Any:
    """The jit function below any decorators."""
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    return kernel


class AutoTilingTuner(triton.runtime.Autotuner):
    """It has the name of Triton-Ascend's class. Triton's own runs the hooks and the pruning."""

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
        names = list(key.values() if isinstance(key, dict) else key)
        super().__init__(fn, arg_names, configs, names, *args, **kwargs)
        # A trial is quicker than Triton's cache on disk, which would outlive a change of the model.
        self.cache_results = False
        self.user_configs = list(configs or ())
        self.gen_configs: list[Any] = []
        self.auto_gen_config = not configs or bool((hints or {}).get("auto_gen_config"))
        self.auto_profile_dir = auto_profile_dir
        self._caches: dict[str, dict[Any, Any]] = {}
        self._has_tuned = False
        if self.auto_gen_config:
            self.configs = [triton.Config({})] * 2  # Triton tunes only where it sees a choice.

    def run(self, *args: Any, **kwargs: Any) -> Any:
        # Triton keeps a call's arguments on the tuner, so threads take turns.
        with runtime.current().turns:
            self.cache = self._caches.setdefault(runtime.current().settings.compile_key, {})
            self._has_tuned = False
            compiled = super().run(*args, **kwargs)
            if self._has_tuned:
                self._review(args, kwargs | self.best_config.all_kwargs())
            return compiled

    def prune_configs(self, kwargs: dict[str, Any]) -> Any:
        if not self.auto_gen_config:
            return super().prune_configs(kwargs)
        supplied = {name for below in _layers(self.fn) for name in getattr(below, "values", ())}
        self.gen_configs = generate_configs(
            innermost(self.fn), self.nargs | kwargs, supplied, self.keys, self._hints
        )
        self.configs = self.gen_configs + self.user_configs
        try:
            return super().prune_configs(kwargs)
        finally:
            self.configs = self.configs * 2 if len(self.configs) == 1 else self.configs

    @property
    def do_bench(self) -> Any:
        if self._do_bench is not None:
            return self._do_bench
        if os.environ.get("TRITON_BENCH_METHOD", "").lower() == "npu":
            return lambda call, quantiles: [timing.do_bench_npu(call)] * len(quantiles)
        return timing.do_bench

    def _bench(self, *args: Any, config: Any, **meta: Any) -> Any:
        self._has_tuned = True
        # A hook that follows the launch may look at what it wrote.
        skipped = None if self.user_defined_post_hook else innermost(self.fn).__name__
        try:
            with runtime.current().autotune_trial(without_values=skipped):
                return super()._bench(*args, config=config, **meta)
        except TimeLimitError as error:
            message = f"in kernel {error.kernel}: autotuning skips {config.kwargs}: {error.reason}"
            warnings.warn_explicit(message, TimeLimitWarning, error.file or "", error.line or 0)
            return [math.inf] * 3
        except (MemoryFault, LimitError, UnsupportedError, triton.CompilationError):
            # Sizes that we made up need not suit the kernel. The user's own must.
            if config in self.user_configs:
                raise
            return [math.inf] * 3

    def _review(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        active = runtime.current()
        with active.collecting() as calls:
            self.fn.run(*args, **kwargs)
        for call in calls:
            self._warn_of_updates(call)
            if self.auto_profile_dir is not None and (run := active.rehearse(*call, l2="warm")):
                Profile(active.chip.name, [describe(run)]).save(self.auto_profile_dir)

    def _warn_of_updates(self, call: runtime.Call) -> None:
        """Trials leave tensors alone here, which would hide a fault that a chip shows."""
        if self.user_defined_pre_hook or self.best_config.pre_hook:
            return
        memory = memory_of(call)
        named = dict(zip(self.arg_names, call.args, strict=False))
        tensors = {name: arg for name, arg in named.items() if hasattr(arg, "untyped_storage")}
        updated = (memory.reads & memory.writes) - {
            tensors[name].untyped_storage().data_ptr()
            for name in (*self.reset_to_zero, *self.restore_value)
            if name in tensors
        }
        names = [n for n, arg in tensors.items() if arg.untyped_storage().data_ptr() in updated]
        if names:
            kernel = call.kernel
            message = (
                f"the kernel reads and writes {', '.join(names)}. On a chip, each autotuning trial "
                "would update it again, unless restore_value or reset_to_zero names it"
            )
            warnings.warn_explicit(
                str(Error(message, kernel.name)), RuntimeWarning, kernel.file, kernel.line
            )


def _layers(kernel: Any) -> list[Any]:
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
    """Simulated time repeats exactly, so the arguments that shape a measurement change nothing."""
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
