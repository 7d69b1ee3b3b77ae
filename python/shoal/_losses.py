"""Auxiliary losses written in NumPy, PyTorch or JAX. Each framework is imported when it is first used."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from shoal._native import InputError, Tensor

# For each tensor: the place of its tap among the loss's, the tap's kind, and its shape.
Outlines: TypeAlias = list[tuple[int, str, list[int]]]
Function: TypeAlias = Callable[[dict[str, Any]], Any]

ACTIVATIONS = ("hidden_states", "router_logits", "router_probs")


class Loss:
    """A function of named activations that gives its own gradients.

    It is given a dict with a `Tensor` for each of `taps`, or a list of every layer's for a name without a
    layer. It returns the mean over the micro-batch's tokens, and a dict of the same form with the gradients.
    At weight 0 it only measures, and returns just the value.
    """

    _framework = "Python"

    def __init__(self, function: Function, taps: Sequence[str], weight: float = 1.0, name: str = "") -> None:
        self.function = function
        self.taps = [taps] if isinstance(taps, str) else list(taps)
        self.weight = weight
        self.name = name or getattr(function, "__name__", type(function).__name__)

    def _by_name(self, outlines: Outlines, arrays: Sequence[Any]) -> dict[str, Any]:
        each: list[list[Any]] = [[] for _ in self.taps]
        for (tap, _, _), array in zip(outlines, arrays, strict=True):
            each[tap].append(array)
        return {
            name: got if name in ACTIVATIONS else got[0] for name, got in zip(self.taps, each, strict=True)
        }

    def _compute(self, outlines: Outlines, tensors: list[Tensor]) -> tuple[float, list[Any]]:
        result = self.function(self._by_name(outlines, tensors))
        if self.weight == 0:
            return float(result), []
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise InputError(f"the loss '{self.name}' must return its value and a dict of gradients")
        gradients: list[Any] = [None] * len(tensors)
        places = self._by_name(outlines, range(len(tensors)))
        for name, given in result[1].items():
            if name not in places or (name in ACTIVATIONS and len(given) != len(places[name])):
                raise InputError(f"the loss '{self.name}' gave gradients for {name} unlike what it was given")
            pairs = zip(places[name], given, strict=True) if name in ACTIVATIONS else [(places[name], given)]
            for place, gradient in pairs:
                gradients[place] = gradient
        return float(result[0]), gradients

    def _lowering(self, device: str) -> Callable[[Outlines], str]:
        raise InputError(
            f"the {self._framework} loss '{self.name}' cannot run inside the compiled step of the device "
            f"{device}; write it in JAX, or train on cpu"
        )


class _TorchLoss(Loss):
    _framework = "PyTorch"

    def _compute(self, outlines: Outlines, tensors: list[Tensor]) -> tuple[float, list[Any]]:
        import torch

        arrays = [torch.from_dlpack(tensor) for tensor in tensors]
        varied = [array.requires_grad_() for array in arrays if self.weight and array.is_floating_point()]
        with torch.set_grad_enabled(bool(varied)):
            value = self.function(self._by_name(outlines, arrays))
        if not varied:
            return float(value), []
        if not getattr(value, "requires_grad", False):
            raise InputError(f"the loss '{self.name}' has no gradient; give it weight=0 if it only measures")
        gradients = iter(torch.autograd.grad(value, varied, allow_unused=True))
        return float(value.detach()), [next(gradients) if array.requires_grad else None for array in arrays]


class _JaxLoss(Loss):
    _framework = "JAX"

    def __init__(self, function: Function, taps: Sequence[str], weight: float, name: str, jit: bool) -> None:
        import jax

        super().__init__(function, taps, weight, name)
        self._on_host = jax.jit(self._differentiate, static_argnums=(0, 1)) if jit else self._differentiate

    def _differentiate(self, taps: tuple[tuple[int, str], ...], from_logits: bool, arrays: list[Any]) -> Any:
        """The value, and a gradient or None for each array."""
        import jax

        def value_at(varied: list[Any]) -> Any:
            inputs = [fixed if each is None else each for each, fixed in zip(varied, arrays, strict=True)]
            for place, (_, kind) in enumerate(taps):
                if from_logits and kind == "router_probs":
                    inputs[place] = jax.nn.softmax(inputs[place])
            return self.function(self._by_name([(tap, kind, []) for tap, kind in taps], inputs))

        if self.weight == 0:
            return value_at(arrays), []
        varied = [
            array if kind in ACTIVATIONS else None for (_, kind), array in zip(taps, arrays, strict=True)
        ]
        return jax.value_and_grad(value_at)(varied)

    def _compute(self, outlines: Outlines, tensors: list[Tensor]) -> tuple[float, list[Any]]:
        import jax.numpy as jnp

        arrays = [jnp.from_dlpack(tensor) for tensor in tensors]
        value, gradients = self._on_host(tuple(outline[:2] for outline in outlines), False, arrays)
        return float(value), gradients

    def _lowering(self, device: str) -> Callable[[Outlines], str]:
        import jax
        import jax.numpy as jnp

        def lower(outlines: Outlines) -> str:
            def main(*inputs: Any) -> list[Any]:
                *arrays, scale = inputs
                value, gradients = self._differentiate(tuple(each[:2] for each in outlines), True, arrays)
                scaled = [scale * gradient for gradient in gradients if gradient is not None]
                return [jnp.asarray(value, jnp.float32).reshape(1), *scaled]

            types = [(shape, "float32" if kind in ACTIVATIONS else "int32") for _, kind, shape in outlines]
            inputs = [
                jax.ShapeDtypeStruct(tuple(shape), dtype) for shape, dtype in [*types, ([1], "float32")]
            ]
            traced = jax.jit(main, keep_unused=True).trace(*inputs)
            return str(traced.lower(lowering_platforms=(device.removeprefix("xla-"),)).as_text())

        return lower


def torch_loss(function: Function, taps: Sequence[str], weight: float = 1.0, name: str = "") -> Loss:
    """A loss from a function of a dict of torch tensors that returns a scalar. Only for the cpu device."""
    return _TorchLoss(function, taps, weight, name)


def jax_loss(
    function: Function, taps: Sequence[str], weight: float = 1.0, name: str = "", *, jit: bool = True
) -> Loss:
    """A loss from a function of a dict of JAX arrays that returns a scalar.

    On XLA's devices it becomes part of the compiled step. On cpu JAX compiles it once for each number of
    tokens in a micro-batch, unless `jit` is false.
    """
    return _JaxLoss(function, taps, weight, name, jit)
