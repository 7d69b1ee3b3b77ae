"""A loaded model, for generating text."""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import TypeAlias, TypedDict, Unpack

from shoal import _native
from shoal._recipe import ModelLike, Recipe, recipe_for

Prompt: TypeAlias = str | Sequence[Mapping[str, str]]


class Sampling(TypedDict, total=False):
    max_tokens: int
    temperature: float
    top_k: int
    top_p: float
    seed: int
    raw: bool


class Model:
    """Writes one answer at a time; calls from several threads take turns."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._generator = _native.Generator(recipe._for_job())
        self._turn = threading.Lock()

    def generate(self, prompt: Prompt, **sampling: Unpack[Sampling]) -> _native.Answer:
        """Answers a text or messages. With `raw`, or without a chat template, continues the text."""
        # Python notices Ctrl-C when it is called.
        return self._answer(prompt, sampling, lambda _piece: None)

    def stream(self, prompt: Prompt, **sampling: Unpack[Sampling]) -> Iterator[str]:
        """The same answer in pieces, as they are made. Closing the iterator ends it."""
        pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        closed = threading.Event()

        def hand_over(piece: str) -> None:
            if closed.is_set():
                raise CancelledError
            pieces.put(piece)

        with ThreadPoolExecutor(1) as worker:
            answer = worker.submit(self._answer, prompt, sampling, hand_over)
            answer.add_done_callback(lambda _: pieces.put(None))
            try:
                while (piece := pieces.get()) is not None:
                    yield piece
            finally:
                closed.set()
        answer.result()

    def _answer(self, prompt: Prompt, sampling: Sampling, on_text: Callable[[str], None]) -> _native.Answer:
        if unknown := sorted(sampling.keys() - Sampling.__optional_keys__):
            known = ", ".join(sorted(Sampling.__optional_keys__))
            raise _native.InputError(f"{unknown[0]} cannot be set for one answer, which takes {known}")
        recipe = Recipe(self._recipe, **sampling)
        with self._turn:
            self._generator.set_sampling(recipe._native)
            if not isinstance(prompt, str):
                return self._generator.reply([_turn_of(message) for message in prompt], on_text)
            if recipe.settings["raw"] or not self._generator.has_chat_template:
                return self._generator.complete(prompt, on_text)
            return self._generator.reply([("user", prompt)], on_text)


def _turn_of(message: Mapping[str, str]) -> tuple[str, str]:
    if not isinstance(message, Mapping):
        raise _native.InputError(f"a prompt is one text or a list of messages, and {message!r} is no message")
    if set(message) != {"role", "content"} or not all(isinstance(text, str) for text in message.values()):
        raise _native.InputError(
            f"a message has the texts `role` and `content` and no more, unlike {message}"
        )
    return message["role"], message["content"]


def load(model: ModelLike, **settings: object) -> Model:
    """Loads a Hub id, or a model, adapter or run folder, with the settings of `shoal run`."""
    return Model(recipe_for(model, settings))
