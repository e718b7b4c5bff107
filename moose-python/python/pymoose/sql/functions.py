"""DuckDB's functions of one row, in terms of the graph's."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from functools import partial

from pymoose.relational.relation import Expr
from pymoose.sql import times
from pymoose.sql.casts import adapt, alike, as_text, literal_text, text
from pymoose.sql.syntax import refuse
from pymoose.sql.tracer import NULL, Tracer

#: Unicode's space separators, which `trim` removes. A tab is not one.
_SPACES = " \xa0\u1680" + "".join(map(chr, range(0x2000, 0x200B))) + "\u202f\u205f\u3000"


def compare(tracer: Tracer, function: str, *values: Expr) -> Expr:
    return [function, *(times.date_in(x) for x in alike(tracer, values))]


def _choice(function: str, tracer: Tracer, first: Expr, *others: Expr) -> Expr:
    values = [x for x in alike(tracer, [first, *others]) if x != NULL]
    return [function, *values] if values else NULL


def _nullif(tracer: Tracer, x: Expr, y: Expr) -> Expr:
    return x if x == NULL else ["if", compare(tracer, "equal", x, y), NULL, x]


def _to_whole(function: str, tracer: Tracer, x: Expr) -> Expr:
    return ["cast", x, "float"] if tracer.kind(x) == "int" else [function, x]


def _round_even(tracer: Tracer, x: Expr, places: Expr) -> Expr:
    """DuckDB rounds a float's exact value, and NumPy its product by a power of ten."""
    if tracer.kind(x) != "float" or not isinstance(places, int) or not 0 < places <= 18:
        return ["round", x, places]
    # Only a multiple of this power of two can be exactly half way.
    halves = ["multiply", x, 2.0 ** (places + 1)]
    may_tie = ["equal", halves, ["floor", halves]]
    return ["if", may_tie, ["round", x, places], ["round_away", x, places]]


def _log(_: Tracer, first: Expr, second: Expr = None) -> Expr:
    if second is None:
        return ["divide", ["log", first], math.log(10)]
    return ["divide", ["log", second], ["log", first]]


def _on_texts(function: str, count: int) -> Callable[..., Expr]:
    def call(_: Tracer, *values: Expr) -> Expr:
        if len(values) != count:
            refuse(f"{function} with {len(values)} arguments")
        return [function, *(adapt(x, "text") for x in values)]

    return call


def lower(x: Expr) -> Expr:
    """DuckDB maps one character to one, whatever is around it."""
    x = ["replace", ["replace", adapt(x, "text"), text("Σ"), text("σ")], text("İ"), text("i")]  # noqa: RUF001
    return ["lower", x]


def _trim(function: str, _: Tracer, x: Expr, characters: Expr = None) -> Expr:
    return [function, adapt(x, "text"), adapt(characters or text(_SPACES), "text")]


def _plus(x: Expr, y: Expr) -> Expr:
    return x + y if isinstance(x, int) and isinstance(y, int) else ["add", x, y]


def _substring(_: Tracer, x: Expr, start: Expr, length: Expr = None) -> Expr:
    """It counts from 1, or back from the end. A negative length reads backwards."""
    x = adapt(x, "text")
    if (
        isinstance(start, int)
        and start > 0
        and (length is None or (isinstance(length, int) and length >= 0))
    ):
        return ["slice", x, start - 1, *([] if length is None else [start - 1 + length])]
    begin = ["if", ["less", start, 0], ["add", ["length", x], start], ["subtract", start, 1]]
    ends = [["greatest", begin, 0]]
    if length is not None:
        ends = [
            ["greatest", [which, begin, _plus(begin, length)], 0] for which in ("least", "greatest")
        ]
    # `greatest` skips the nulls that must show.
    return ["if", ["is_null", ["add", start, length or 0]], NULL, ["slice", x, *ends]]


def _right(_: Tracer, x: Expr, count: Expr) -> Expr:
    x = adapt(x, "text")
    return ["slice", x, ["if", ["equal", count, 0], ["length", x], ["negative", count]]]


def _lpad(_: Tracer, x: Expr, count: Expr, fill: Expr) -> Expr:
    if len(literal_text(fill) or "") != 1 or not isinstance(count, int) or count < 0:
        refuse("lpad other than to a length that is written out, with one character")
    return ["slice", ["pad_start", adapt(x, "text"), count, fill], 0, count]


def _concat(tracer: Tracer, first: Expr, *others: Expr) -> Expr:
    return ["concat", *(["coalesce", as_text(tracer, x), text("")] for x in (first, *others))]


def _replace(_: Tracer, x: Expr, old: Expr, new: Expr) -> Expr:
    x, old, new = (adapt(it, "text") for it in (x, old, new))
    if literal_text(old):
        return ["replace", x, old, new]
    # An empty text is found nowhere.
    return ["replace", x, old, ["if", ["equal", old, text("")], ["slice", new, 0, 0], new]]


def _pattern(x: Expr) -> str:
    pattern = literal_text(x)
    if pattern is None:
        refuse("a regular expression that is not written out")
    # DuckDB's classes are ASCII, and the graph's are Unicode's.
    classes = {"d": "[0-9]", "w": "[0-9A-Za-z_]", "s": r"[\t\n\f\r ]", "b": r"(?-u:\b)"}
    classes |= {name.upper(): "[^" + body[1:] for name, body in classes.items() if name != "b"}
    characters, parts = iter(pattern), []
    for character in characters:
        escaped = next(characters, "") if character == "\\" else ""
        parts.append(classes.get(escaped, character + escaped))
    return "".join(parts)


def _regexp_replace(_: Tracer, x: Expr, pattern: Expr, by: Expr, options: Expr = None) -> Expr:
    new = literal_text(by)
    if literal_text(options) != "g" or new is None or "\\" in new:
        refuse("regexp_replace other than with the option 'g' and a plain text to put in")
    return [
        "replace_matches",
        adapt(x, "text"),
        text(_pattern(pattern)),
        text(new.replace("$", "$$")),
    ]


def _part(unit: str, _: Tracer, x: Expr) -> Expr:
    return times.part(unit, x)


_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "coalesce": partial(_choice, "coalesce"),
    "ifnull": lambda tracer, x, y: _choice("coalesce", tracer, x, y),
    "least": partial(_choice, "least"),
    "greatest": partial(_choice, "greatest"),
    "nullif": _nullif,
    "abs": lambda _, x: ["abs", x],
    "sign": lambda _, x: ["sign", x],
    "floor": partial(_to_whole, "floor"),
    "ceil ceiling": partial(_to_whole, "ceil"),
    "trunc": lambda _, x: ["trunc_divide", x, 1],
    "round": lambda _, x, places=0: ["round_away", x, places],
    "round_even": _round_even,
    "mod": lambda _, x, y: ["trunc_remainder", x, y],
    "sqrt": lambda _, x: ["sqrt", x],
    "exp": lambda _, x: ["exp", x],
    "ln": lambda _, x: ["log", x],
    "log": _log,
    "log10": lambda tracer, x: _log(tracer, x),
    "log2": lambda _, x: ["divide", ["log", x], math.log(2)],
    "pow power": lambda _, x, y: ["pow", x, y],
    "pi": lambda _: math.pi,
    "lower lcase": lambda _, x: lower(x),
    "upper ucase": lambda _, x: ["upper", ["replace", adapt(x, "text"), text("ß"), text("ẞ")]],
    "length len char_length character_length": _on_texts("length", 1),
    "trim": partial(_trim, "strip"),
    "ltrim": partial(_trim, "lstrip"),
    "rtrim": partial(_trim, "rstrip"),
    "substring substr": _substring,
    "left": lambda _, x, count: ["slice", adapt(x, "text"), 0, count],
    "right": _right,
    "lpad": _lpad,
    "concat": _concat,
    "replace": _replace,
    "starts_with prefix": _on_texts("starts_with", 2),
    "ends_with suffix": _on_texts("ends_with", 2),
    "contains": _on_texts("contains", 2),
    "regexp_matches": lambda _, x, it: ["matches", adapt(x, "text"), text(_pattern(it))],
    "regexp_full_match": lambda _, x, it: [
        "matches",
        adapt(x, "text"),
        text(f"^(?:{_pattern(it)})$"),
    ],
    "regexp_replace": _regexp_replace,
    "date_part datepart": lambda _, unit, x: times.part(times.unit_of(unit), x),
    "date_trunc datetrunc": lambda _, unit, x: times.truncated(times.unit_of(unit), x),
    "date_diff datediff": lambda _, unit, x, y: times.difference(times.unit_of(unit), x, y),
    "last_day": lambda _, x: times.last_day(x),
    "make_date": lambda _, year, month, day: times.make_date(year, month, day),
    **{unit: partial(_part, unit) for unit in times.PARTS},
}
FUNCTIONS = {name: function for names, function in _FUNCTIONS.items() for name in names.split()}


def call(tracer: Tracer, name: str, arguments: Sequence[Expr]) -> Expr:
    """The function `name`, which is one of `FUNCTIONS`."""
    try:
        inspect.signature(FUNCTIONS[name]).bind(tracer, *arguments)
    except TypeError:
        refuse(f"{name} with {len(arguments)} arguments")
    return FUNCTIONS[name](tracer, *arguments)
