"""Letting Ctrl-C stop a long call."""

import threading
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

from heddle import _native

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")


def interruptibly(function: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
    """Calls a native function on a thread of its own, so that the main thread stays free to handle signals.

    If a handler raises, so does this, at once. The call stops soon after, since nothing can cut short the
    compiling of one kernel. It keeps its model and its arguments until then.
    """
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():  # no thread starts during shutdown
        return function(*arguments)
    results: list[Result] = []
    errors: list[BaseException] = []
    has_ended, stop_flag = threading.Event(), bytearray(1)

    def call() -> None:
        try:
            _native.stop_when(stop_flag)
            results.append(function(*arguments))
        except BaseException as error:  # noqa: BLE001 - raised again below, in the caller's thread
            errors.append(error)
        has_ended.set()

    try:
        threading.Thread(target=call, name="heddle", daemon=True).start()
        while not has_ended.wait(0.05):  # a signal that reaches another thread does not end a wait
            pass
    finally:
        stop_flag[0] = 1
    if errors:
        raise errors.pop()
    return results.pop()
