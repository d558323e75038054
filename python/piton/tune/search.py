"""Chooses which configs to try.

The choice depends only on the results so far, and batches have a fixed size. So a search gives the
same records on one core, on a cluster, and after it has been resumed.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterator
from typing import Any

from piton.tune.space import Config, Space
from piton.tune.trials import Trials

_BATCH = 16
_SAMPLED_SHARE = 0.4  # of the budget; the rest refines the best configs found
_MAX_ENUMERATED = 64  # a space of more than this many times the budget is never enumerated


def search(trials: Trials, budget: int, seed: int) -> str:
    """Tries up to `budget` configs, and returns the name of the method that chose them."""
    space = trials.space
    if space.size <= _MAX_ENUMERATED * budget:
        configs = list(itertools.islice(space.configs(), budget + 1))
        if len(configs) <= budget:
            trials.time(configs)
            return "exhaustive"
    trials.time(space.seeds[: budget // 4])
    _sample(trials, int(budget * _SAMPLED_SHARE), seed)
    _refine(trials, budget)
    return "optuna"


def _sample(trials: Trials, budget: int, seed: int) -> None:
    """Tries configs that Optuna's TPE sampler proposes."""
    import optuna

    space = trials.space
    # Sizes are sampled by their rank, so that the sampler knows which are neighbours.
    kinds: dict[str, Any] = {
        name: optuna.distributions.IntDistribution(0, len(values) - 1)
        if _is_ordered(values)
        else optuna.distributions.CategoricalDistribution(range(len(values)))
        for name, values in space.parameters.items()
    }
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        sampler = optuna.samplers.TPESampler(
            seed=seed, multivariate=True, constant_liar=True, n_startup_trials=max(budget // 3, 1)
        )
    study = optuna.create_study(sampler=sampler)
    # The sampler repeats configs as it converges. Repeats cost no trial, so rounds are capped.
    for _ in range(2 * math.ceil(budget / _BATCH)):
        if len(trials) >= budget:
            return
        asked = [study.ask(kinds) for _ in range(min(_BATCH, budget - len(trials)))]
        results = trials.time(
            space.simplified(
                {name: space.parameters[name][each.params[name]] for name in space.parameters}
            )
            for each in asked
        )
        trials.screen_fastest()
        for each, trial in zip(asked, results, strict=True):
            study.tell(each, math.inf if trial.reason else math.log(trial.measures["cycles"]))


def _refine(trials: Trials, budget: int) -> None:
    """Tries the neighbours of the best config, and then those of the next best, and so on."""
    exhausted: set[int] = set()

    def untried() -> Iterator[Config]:
        for trial in trials.ranked() or trials.all():
            if trial.number not in exhausted:
                around = map(trials.space.simplified, _neighbours(trials.space, trial.config))
                yield from (config for config in around if config not in trials)
                exhausted.add(trial.number)

    while len(trials) < budget:
        trials.screen_fastest()
        batch: list[Config] = []
        for config in untried():
            if config not in batch:
                batch.append(config)
            if len(batch) == min(_BATCH, budget - len(trials)):
                break
        if not batch:
            return
        trials.time(batch)


def _neighbours(space: Space, config: Config) -> Iterator[Config]:
    """Yields each change to one parameter, nearest first, and then small changes to two."""

    def steps(name: str) -> list[tuple[int, Config]]:
        values = space.parameters[name]
        at = values.index(config[name]) if config[name] in values else 0
        return [(abs(i - at), {name: value}) for i, value in enumerate(values) if i != at]

    # The original need not lie in a space that the user gives.
    config = {
        k: v if v in space.parameters[k] else space.parameters[k][0] for k, v in config.items()
    }
    yield config
    moves = {name: steps(name) for name in space.parameters}
    for _, move in sorted(itertools.chain(*moves.values()), key=lambda each: each[0]):
        yield config | move
    pairs = [
        (first[0] + second[0], first[1] | second[1])
        for one, other in itertools.combinations(moves.values(), 2)
        for first, second in itertools.product(one, other)
        if first[0] <= 2 and second[0] <= 2
    ]
    for _, move in sorted(pairs, key=lambda each: each[0]):
        yield config | move


def _is_ordered(values: list[Any]) -> bool:
    return len(values) > 2 and all(type(value) is int for value in values)
