"""Inputs under AES, and keys that arrive as shares."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pymoose import _native
from pymoose.expression import Expression, apply
from pymoose.node import IDENTITY, Node
from pymoose.placements import HostPlacement, Placement, ReplicatedPlacement, chosen
from pymoose.value_types import AesKeyType, AesTensorType


class _Decryption(Node):
    """The many ops that decrypt, which Rust writes out."""

    __slots__ = ()

    def emit(self, builder: _native.Builder, on: str, inputs: list[int]) -> int:
        assert self.scalar is not None
        return builder.decrypt(on, inputs[0], inputs[1], self.scalar)


def decrypt(
    key: Expression, ciphertext: Expression, placement: Placement | None = None
) -> Expression:
    """Decrypts an `AesTensorType` with an `AesKeyType`. In secret, no party learns either.

    A wrong key gives numbers that are out of range, and so fails the run.
    """
    if not isinstance(key, Expression) or not isinstance(key.vtype, AesKeyType):
        raise ValueError(f"`key` must be of AesKeyType, not {key!r}")
    if not isinstance(ciphertext, Expression) or not isinstance(ciphertext.vtype, AesTensorType):
        raise ValueError(f"`ciphertext` must be of AesTensorType, not {ciphertext!r}")
    dtype, inputs = ciphertext.vtype.dtype, [key.node, ciphertext.node]
    return Expression(_Decryption(IDENTITY, inputs, chosen(placement), dtype.scalar, dtype))


def shared_key(
    name: str,
    placement: ReplicatedPlacement,
    role_map: Mapping[str, str],
    read_bits: Callable[[str, HostPlacement], Expression],
) -> Expression:
    """The key whose shares are the arguments `<name>/<player>/share<index>`."""
    # Each player has two of the three shares, and one from each is enough.
    shares = [
        read_bits(f"{name}/{role_map.get(player.name, player.name)}/share{index}", player)
        for index, player in enumerate(placement.players)
    ]
    pair = apply("logical_xor", shares[:2], placement)
    return apply("logical_xor", [pair, shares[2]], placement, vtype=AesKeyType())


def take_shares(arguments: dict[str, Any], shared_keys: Iterable[str]) -> dict[str, Any]:
    """Removes the shares of keys from `arguments`, and leaves the keys' names instead."""
    shares = {}
    for key in shared_keys:
        for name in [name for name in arguments if name.startswith(f"{key}/")]:
            shares[name], arguments[key] = arguments.pop(name), None
    return shares
