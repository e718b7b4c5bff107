"""Every op of the graph format as a function, made from the table that Rust defines.

A function takes the op's inputs, then its attributes, then `placement`. `ops.pyi` lists them for
editors and type checkers, and `python -m pymoose.stubs` rewrites it.
"""

from pymoose.bindings import DEFINITIONS, EXPORTED, bind

globals().update({name: bind(definition) for name, definition in DEFINITIONS.items()})
__all__ = list(EXPORTED)
