"""Lets a step of the user's have running results, and notes where they go, so that no kept number is stale.

While the step is traced, each metric that it watches hands out running results. Afterwards, one that the step has
computed with is replaced by the exact one, and one that it merely returns is looked up again at the end of the pass.
"""

import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from keras_coco_metrics.core.tensorflow_internals import redirect_users
from keras_coco_metrics.core.tracing import with_paths

_tracing = threading.local()  # each replica traces in a thread of its own


class Running(NamedTuple):
    """A running result that a step was given."""

    metric: Any
    key: str | None  # None for the one value of a single metric
    value: tf.Tensor


Places = dict[tuple[str | int, ...], Running]  # by the keys that lead to it in the step's logs


def running_result(metric: Any) -> Any | None:
    """For a metric of the step that is being watched. None for any other."""
    metrics, given, graph = getattr(_tracing, "step", ((), [], None))
    if metric not in metrics or graph is not tf.compat.v1.get_default_graph():  # a branch hides what becomes of it
        return None
    result = metric.step_result()
    given += [Running(metric, key, value) for key, value in _by_key(result).items()]
    return result


def watch(step: Callable[[], Any], metrics: list[Any]) -> tuple[Any, Places]:
    """Traces `step`. Gives its logs, and where those hold running results."""
    given: list[Running] = []
    _tracing.step = metrics, given, tf.compat.v1.get_default_graph()
    try:
        logs = step()
    finally:
        del _tracing.step
    for metric in metrics:
        if used := [running for running in given if running.metric is metric and running.value.consumers()]:
            exact = _by_key(metric.result())
            for running in used:
                redirect_users(running.value, exact[running.key])
    returned = {id(running.value): running for running in given}
    return logs, {path: returned[id(value)] for path, value in with_paths(logs) if id(value) in returned}


def refreshed(logs: Any, places: Places) -> Any:
    """`logs` with the exact result in each of these places, and flat, as Keras shows them."""
    if not places:
        return logs
    exact = {metric: _by_key(metric.result()) for metric in {running.metric for running in places.values()}}
    return {
        path[-1]: exact[places[path].metric][places[path].key] if path in places else value
        for path, value in with_paths(logs)
    }


def _by_key(result: Any) -> Mapping[Any, tf.Tensor]:
    return result if isinstance(result, Mapping) else {None: result}
