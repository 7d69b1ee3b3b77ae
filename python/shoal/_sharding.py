"""Spreading a tensor, or a job's parameters, over a mesh."""

from collections.abc import Callable, Sequence
from typing import overload

from shoal import _native
from shoal._mesh import Mesh, PartitionSpec, Replicate, Shard, SpecLike, axis_names_of
from shoal._recipe import ModelLike, Recipe


class DistributedTensor:
    """A tensor as the ranks of a mesh hold it. Shards that lie together in it share its memory."""

    def __init__(self, native: _native.DistributedTensor, mesh: Mesh) -> None:
        self._native = native
        self.mesh = mesh
        self.shape = tuple(native.shape)
        self.spec = PartitionSpec(*native.spec)
        self.shards = {rank: native.shard(rank) for rank in mesh.ranks}

    def whole(self) -> _native.Tensor:
        """The shards, put together again."""
        return self._native.whole()


@overload
def mark_sharding(target: Recipe, mesh: Mesh, spec: SpecLike, *, parameters: str) -> Recipe: ...
@overload
def mark_sharding(target: object, mesh: Mesh, spec: SpecLike) -> DistributedTensor: ...
def mark_sharding(
    target: object, mesh: Mesh, spec: SpecLike, *, parameters: str | None = None
) -> Recipe | DistributedTensor:
    """Splits an array. Given a recipe, gives one whose `parameters`, a pattern of paths, are split so."""
    if isinstance(target, Recipe) != (parameters is not None):
        raise TypeError("mark_sharding takes an array, or a Recipe with parameters=PATTERN")
    if isinstance(target, Recipe) and parameters is not None:
        recipe = Recipe(target)
        _native.mark_parameters(recipe._native, parameters, mesh._native, axis_names_of(spec, mesh))
        return recipe
    return DistributedTensor(_native.mark_tensor(target, mesh._native, axis_names_of(spec, mesh)), mesh)


def distribute_tensor(
    array: object, mesh: Mesh, placements: Sequence[Shard | Replicate]
) -> DistributedTensor:
    """Splits an array, with a placement for each axis of the mesh."""
    dimensions = [None if isinstance(placement, Replicate) else placement.dim for placement in placements]
    return DistributedTensor(_native.distribute_tensor(array, mesh._native, dimensions), mesh)


def distribute_module(
    model: ModelLike,
    mesh: Mesh,
    partition: Callable[[str, tuple[int, ...]], SpecLike | None] | None = None,
) -> Recipe:
    """A recipe for the model on the mesh.

    `partition` is given each parameter's name and shape; None leaves it to its family's rule.
    """

    def axes_of(name: str, shape: list[int]) -> list[list[str]] | None:
        spec = partition(name, tuple(shape)) if partition else None
        return None if spec is None else axis_names_of(spec, mesh)

    recipe = Recipe(model)
    _native.distribute_module(recipe._native, mesh._native, axes_of if partition else None)
    return recipe
