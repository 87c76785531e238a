"""Gets a callback's keys to the callbacks that stand before it and read them, without its moving ahead of any other.

One that does not read the keys may change the weights, as `SwapEMAWeights` does, so its turn must stay before the
scoring. Those of Keras's that read the keys are known, and move behind it. Of any other callback nothing is known, so
it keeps its place and gets logs that fetch the results if it asks for them.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import keras

_LOGGERS = (
    keras.callbacks.CSVLogger,
    keras.callbacks.History,
    keras.callbacks.ProgbarLogger,
    keras.callbacks.RemoteMonitor,
    keras.callbacks.TensorBoard,
)


class Offer(NamedTuple):
    keys: Sequence[str]
    fetch: Callable[[int], dict[str, float]]  # their values at the end of an epoch; none if it is not scored


def serve_other_callbacks(listed: list[Any], callback: keras.callbacks.Callback, offer: Offer) -> None:
    """Changes Keras's list in place. The entries after `callback` keep their positions."""
    place = listed.index(callback)
    readers = [other for other in listed[:place] if _reads(other, offer.keys)]
    staying = [_with_offer(other, offer, type(callback)) for other in listed[:place] if other not in readers]
    listed[:] = [*staying, callback, *(_guarded(other, offer.keys) for other in readers + listed[place + 1 :])]


def unwrapped(listed: list[Any]) -> list[keras.callbacks.Callback]:
    return [unwrapped([other.callback])[0] if isinstance(other, _StandIn) else other for other in listed]


def _reads(callback: Any, keys: Sequence[str]) -> bool:
    (callback,) = unwrapped([callback])
    return isinstance(callback, _LOGGERS) or getattr(callback, "monitor", None) in keys or _names_files(callback, keys)


def _names_files(callback: Any, keys: Sequence[str]) -> bool:
    return any(f"{{{key}" in str(getattr(callback, "filepath", "")) for key in keys)


def _guarded(callback: Any, keys: Sequence[str]) -> Any:
    """For the epochs that are not scored."""
    (inner,) = unwrapped([callback])
    keeps_the_best = getattr(inner, "monitor", None) in keys and getattr(inner, "save_best_only", True)
    if keeps_the_best or _names_files(inner, keys):
        return _OnlyWhenScored(callback, keys)
    return _WithAllColumns(callback, keys) if isinstance(inner, keras.callbacks.CSVLogger) else callback


def _with_offer(callback: Any, offer: Offer, own_kind: type) -> Any:
    if isinstance(callback, _Served):
        return _Served(callback.callback, [*callback.offers, offer])
    is_stock = getattr(unwrapped([callback])[0].on_epoch_end, "__module__", "").startswith("keras.")
    return callback if is_stock or isinstance(callback, own_kind) else _Served(callback, [offer])


class _StandIn:
    """Takes a callback's place in Keras's list, and passes on all but the end of an epoch."""

    callback: Any

    def __getattr__(self, name: str) -> Any:
        return getattr(self.callback, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name in type(self).__annotations__
        (super().__setattr__ if is_own else self.callback.__setattr__)(name, value)


@dataclasses.dataclass(eq=False)
class _OnlyWhenScored(_StandIn):
    """Without its key, a checkpoint would save the weights as if they were the best."""

    callback: Any
    keys: Sequence[str]

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        if self.keys[0] in logs:
            self.callback.on_epoch_end(epoch, logs)


@dataclasses.dataclass(eq=False)
class _WithAllColumns(_StandIn):
    """A `CSVLogger` writes only the keys that its first epoch had."""

    callback: Any
    keys: Sequence[str]

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        missing = list(self.keys)
        if not any(key.startswith("val_") for key in logs):  # it would have foreseen these by itself
            missing += [f"val_{key}" for key in logs]
        self.callback.on_epoch_end(epoch, dict.fromkeys(missing, "NA") | logs)


@dataclasses.dataclass(eq=False)
class _Served(_StandIn):
    callback: Any
    offers: list[Offer]

    def on_epoch_end(self, epoch: int, logs: dict[str, Any]) -> None:
        served = _LogsOnDemand(logs, epoch, list(self.offers))
        self.callback.on_epoch_end(epoch, served)
        served.offers.clear()  # the callback may keep these logs, and the weights move on
        logs.clear()
        logs.update(served)


class _LogsOnDemand(dict[str, Any]):
    """Copying, unpacking and the rest of a dict's ways all go through the methods below."""

    def __init__(self, logs: dict[str, Any], epoch: int, offers: list[Offer]) -> None:
        super().__init__(logs)
        self.epoch, self.offers = epoch, offers

    def _fetch(self, *wanted: object) -> None:
        """The offers that have a `wanted` key, or else all."""
        for offer in [offer for offer in self.offers if not wanted or wanted[0] in offer.keys]:
            self.offers.remove(offer)
            self.update(offer.fetch(self.epoch))

    def __getitem__(self, key: str) -> Any:
        self._fetch(key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        self._fetch(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._fetch(key)
        return super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __repr__(self) -> str:
        return repr(dict(self))

    def keys(self) -> Any:
        self._fetch()
        return super().keys()

    def values(self) -> Any:
        self._fetch()
        return super().values()

    def items(self) -> Any:
        self._fetch()
        return super().items()
