"""Placements: where ops run, and so who sees their values."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from pymoose.errors import MooseError

__all__ = [
    "Placement",
    "additive_placement",
    "checked_placement",
    "get_current_placement",
    "host_placement",
    "mirrored_placement",
    "replicated_placement",
]

_P = TypeVar("_P", bound="Placement")
_entered: ContextVar[tuple[Placement, ...]] = ContextVar("placements", default=())


@dataclass(frozen=True)
class Placement:
    """Where ops run. Inside `with placement:`, ops run there unless they name another."""

    name: str
    #: Its kind in the graph format.
    kind: ClassVar[str]
    is_secret: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.name, str):
            raise TypeError(f"the name of a placement is a string, not {self.name!r}")

    def __enter__(self: _P) -> _P:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])


@dataclass(frozen=True)
class HostPlacement(Placement):
    """One party, in the clear."""

    kind = "host"


@dataclass(frozen=True)
class SharedPlacement(Placement):
    """A placement of several hosts."""

    players: tuple[HostPlacement, ...]


@dataclass(frozen=True)
class ReplicatedPlacement(SharedPlacement):
    """Secret among three hosts."""

    kind = "replicated"
    is_secret = True


@dataclass(frozen=True)
class CheckedPlacement(ReplicatedPlacement):
    """Secret among four hosts, one of which may cheat. It does all that a replicated one does."""

    kind = "checked"


@dataclass(frozen=True)
class AdditivePlacement(SharedPlacement):
    """Secret between two hosts with a dealer, or among any number without one."""

    dealer: HostPlacement | None = None
    kind = "additive"
    is_secret = True


@dataclass(frozen=True)
class MirroredPlacement(SharedPlacement):
    """Public among its hosts."""

    kind = "mirrored"


def _host(host: HostPlacement | str) -> HostPlacement:
    if isinstance(host, Placement) and not isinstance(host, HostPlacement):
        raise TypeError(f"{host.name!r} is {host.kind}, but only a host can be a player")
    return host if isinstance(host, HostPlacement) else HostPlacement(host)


def host_placement(name: str) -> HostPlacement:
    """One party. Any op that it runs on a secret reveals that secret to it."""
    return HostPlacement(name)


def replicated_placement(name: str, players: Iterable[HostPlacement | str]) -> ReplicatedPlacement:
    """Values shared among three hosts, so that no one of them learns anything."""
    hosts = tuple(map(_host, players))
    if len(hosts) != 3:
        advice = "; `checked_placement` takes four" if len(hosts) == 4 else ""
        raise ValueError(
            f"a replicated placement has exactly three players, not {len(hosts)}{advice}"
        )
    return ReplicatedPlacement(name, hosts)


def checked_placement(name: str, hosts: Iterable[HostPlacement | str]) -> CheckedPlacement:
    """Values shared among four hosts. If one of them cheats, the run fails or is right, and the
    cheat learns nothing more. Use it wherever a replicated placement would do."""
    players = tuple(map(_host, hosts))
    if len(players) != 4:
        raise ValueError(f"a checked placement has exactly four hosts, not {len(players)}")
    return CheckedPlacement(name, players)


def additive_placement(
    name: str, players: Iterable[HostPlacement | str], dealer: HostPlacement | str | None = None
) -> AdditivePlacement:
    """Values shared as a sum. Two players and a dealer run every op; without a dealer, any
    number of players run linear ones."""
    helper = None if dealer is None else _host(dealer)
    return AdditivePlacement(name, tuple(map(_host, players)), helper)


def mirrored_placement(name: str, players: Iterable[HostPlacement | str]) -> MirroredPlacement:
    """Values that all of `players` see."""
    return MirroredPlacement(name, tuple(map(_host, players)))


def innermost() -> Placement | None:
    """The placement of the innermost `with`, if there is one."""
    entered = _entered.get()
    return entered[-1] if entered else None


def get_current_placement() -> Placement:
    """The placement of the innermost `with`."""
    return chosen(None)


def chosen(placement: Placement | None) -> Placement:
    """Where an op runs. Its inputs never decide, so nothing is revealed by accident."""
    placement = innermost() if placement is None else placement
    if placement is None:
        raise MooseError(
            "this op has no placement; put it inside `with placement:`, or pass `placement=`"
        )
    if not isinstance(placement, Placement):
        raise TypeError(f"expected a placement, not {placement!r}")
    return placement
