"""Reward functions with TRL's signature, as the engine calls them."""

import asyncio
import functools
import inspect
import json
import signal
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeAlias, TypeVar

from shoal import _native

RewardFunction: TypeAlias = Callable[..., Any]
T = TypeVar("T")


def named_rewards(given: object) -> tuple[list[object], dict[str, RewardFunction]]:
    """The setting's items, with "function:NAME" for each function, and the functions by those names."""
    specs: list[object] = []
    functions: dict[str, RewardFunction] = {}
    for item in given if isinstance(given, list | tuple) else [given]:
        if not callable(item):
            specs.append(item)
            continue
        name = getattr(getattr(item, "func", item), "__name__", type(item).__name__)
        while name in functions:
            name += "'"
        functions[name] = item
        specs.append(f"function:{name}")
    return specs, functions


def for_engine(name: str, function: RewardFunction, timeout: float) -> Callable[[list[str]], list[float]]:
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is each.VAR_KEYWORD for each in parameters.values())

    def rewards(lines: list[str]) -> list[float]:
        columns = _columns([json.loads(line) for line in lines])
        arguments = {key: values for key, values in columns.items() if takes_all or key in parameters}

        def call() -> Any:
            result = function(**arguments)
            if not inspect.iscoroutine(result):
                return result
            awaited = asyncio.run_coroutine_threadsafe(_without_exit(result), _event_loop())
            try:
                return awaited.result()
            finally:
                if awaited.cancel():
                    _event_loop.cache_clear()  # a reward that blocks may never give that one back

        message = f"the reward {name} has not returned in {timeout:g} s; reward_timeout allows longer"
        result = _within(timeout, call, TimeoutError(message))
        try:
            if isinstance(result, Mapping | str):
                raise TypeError(f"it returned a {type(result).__name__}")
            # As in TRL, None says that this reward does not apply.
            return [0.0 if value is None else float(value) for value in result]
        except (TypeError, ValueError) as error:
            raise _native.InputError(
                f"the reward {name} must return a number for each answer: {error}"
            ) from error

    return rewards


async def _without_exit(reward: Awaitable[T]) -> T:
    """SystemExit would end the loop, and not the call."""
    try:
        return await reward
    except SystemExit as error:
        raise RuntimeError(f"the reward exited: {error}") from error


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """One for all calls, as semaphores and clients are bound to theirs. The caller may have its own."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


def _columns(answers: list[dict[str, Any]]) -> dict[str, list[Any]]:
    for answer in answers:
        completion = answer.pop("completion")
        answer["prompts"] = answer.pop("prompt")
        if not isinstance(answer["prompts"], str):
            calls = {"tool_calls": answer["tool_calls"]} if "tool_calls" in answer else {}
            completion = [{"role": "assistant", "content": completion, **calls}]
        answer["completions"] = completion
    names = dict.fromkeys(name for answer in answers for name in answer)
    return {name: [answer.get(name) for answer in answers] for name in names}


def _within(seconds: float, call: Callable[[], T], late: TimeoutError) -> T:
    """Only the main thread can be interrupted. From any other, a call that is late is left behind."""
    if threading.current_thread() is not threading.main_thread():
        return _on_own_thread(seconds, call, late)

    class Late(BaseException):
        """Passes through the function's own `except Exception`."""

    has_ended, is_late = threading.Event(), threading.Event()

    def interrupt(*_arguments: object) -> None:
        if not has_ended.is_set():
            raise Late

    def watch(caller: int) -> None:
        # Again and again, since a bare `except` swallows one.
        while not has_ended.wait(0.1 if is_late.is_set() else seconds):
            is_late.set()
            signal.pthread_kill(caller, signal.SIGRTMIN)

    # Not SIGALRM, which checkers of mathematics use for limits of their own.
    before = signal.signal(signal.SIGRTMIN, interrupt)
    watcher = threading.Thread(target=watch, args=(threading.get_ident(),), daemon=True)
    watcher.start()
    try:
        try:
            result = call()
        finally:
            has_ended.set()
            watcher.join()
    except Late as where:
        raise late from where
    finally:
        signal.signal(signal.SIGRTMIN, before)
    if is_late.is_set():
        raise late
    return result


def _on_own_thread(seconds: float, call: Callable[[], T], late: TimeoutError) -> T:
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise late
    return outcome.result()
