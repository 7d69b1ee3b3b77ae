"""Ranks along named axes, and the two ways to say how a tensor is split over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

from shoal import _native

Axis: TypeAlias = str | int


class Mesh:
    """`Mesh(data=2, model=2)`, or `Mesh((2, 2), ("data", "model"))`. Given `ranks`, one size may be -1.

    A job's axes are `pipeline`, `data`, `expert`, `fsdp`, `seq` and `model`; a tensor's may have any names.
    """

    def __init__(
        self, shape: Sequence[int] = (), axis_names: Sequence[str] = (), *, ranks: int = 0, **sizes: int
    ) -> None:
        self._native = _native.Mesh([*shape, *sizes.values()], [*axis_names, *sizes], ranks)

    @classmethod
    def hybrid(
        cls,
        within: Sequence[int],
        across: Sequence[int],
        axis_names: Sequence[str] = (),
        *,
        hosts: int,
        ranks_per_host: int,
    ) -> Self:
        """The product of a shape within each host and one across hosts, with hosts outermost on each axis."""
        mesh = cls.__new__(cls)
        mesh._native = _native.Mesh.hybrid(within, across, axis_names, hosts, ranks_per_host)
        return mesh

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.sizes)

    @property
    def axis_names(self) -> tuple[str, ...]:
        return tuple(self._native.names)

    @property
    def ranks(self) -> tuple[int, ...]:
        """In row-major order."""
        return tuple(self._native.ranks)

    def __getstate__(self) -> tuple[tuple[int, ...], tuple[str, ...], tuple[int, ...]]:
        return self.shape, self.axis_names, self.ranks

    def __setstate__(self, state: tuple[tuple[int, ...], tuple[str, ...], tuple[int, ...]]) -> None:
        self._native = _native.Mesh(*state)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mesh) and self.__getstate__() == other.__getstate__()

    def __hash__(self) -> int:
        return hash(self.__getstate__())

    def __str__(self) -> str:
        return ",".join(f"{name}={size}" for name, size in zip(self.axis_names, self.shape, strict=True))

    def __repr__(self) -> str:
        return f"Mesh({self.shape}, {self.axis_names})"


@dataclass(frozen=True, init=False)
class PartitionSpec:
    """For each dimension None, an axis, or several with the most significant first.

    An axis is a name, or its place in the mesh. Dimensions left off are whole.
    """

    dimensions: tuple[tuple[Axis, ...], ...]

    def __init__(self, *dimensions: Axis | Sequence[Axis] | None) -> None:
        each = ((axes,) if isinstance(axes, str | int) else tuple(axes or ()) for axes in dimensions)
        object.__setattr__(self, "dimensions", tuple(each))


SpecLike: TypeAlias = PartitionSpec | tuple[Axis | Sequence[Axis] | None, ...]


def axis_names_of(spec: SpecLike, mesh: Mesh) -> list[list[str]]:
    """Each dimension's axes. A plain tuple stands for the PartitionSpec of its items."""
    if isinstance(spec, str):
        raise TypeError(f"a spec is a PartitionSpec or a tuple, not the text {spec!r}")
    dimensions = (spec if isinstance(spec, PartitionSpec) else PartitionSpec(*spec)).dimensions
    names = dict(enumerate(mesh.axis_names))
    return [
        [axis if isinstance(axis, str) else names.get(axis, str(axis)) for axis in axes]
        for axes in dimensions
    ]


@dataclass(frozen=True)
class Shard:
    """A mesh axis splits this dimension."""

    dim: int


@dataclass(frozen=True)
class Replicate:
    """The ranks along a mesh axis hold the same."""
