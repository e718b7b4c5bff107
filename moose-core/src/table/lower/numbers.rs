//! Arithmetic and casts. Integers and decimals are exact, or faulty.

use super::expr::Outcome;
use super::moves::Step;
use super::ranges::{self, Range};
use super::relation::Column;
use super::rounding::Rounding;
use super::total::LARGEST_CAST;
use super::vectors::{Form, Vector, Vectors};
use crate::op::Exactly;
use crate::table::{Categories, ColumnType, Function};
use crate::{DType, Op, Result, host};

/// Floats below this magnitude fit an int64.
const INT64_LIMIT: f64 = 9_223_372_036_854_775_808.0;

pub(super) fn power_of_ten(places: u32) -> i64 {
    10i64.pow(places)
}

impl Vectors {
    /// A sum, a difference or a product of integers. In secret it is cheaper to fail the run than to mark a cell as
    /// faulty, so only the rows that are `needed` take part.
    pub fn exactly(&self, kind: Exactly, both: [Vector; 2], needed: Vector) -> Outcome {
        let [x, y] = both.map(|it| self.range(it));
        let op = match kind {
            Exactly::Add => Op::Add,
            Exactly::Subtract => Op::Subtract,
            _ => Op::Multiply,
        };
        if ranges::is_narrow(ranges::exact(kind, x, y)) {
            return self.sure(self.apply(op, &both));
        } else if self.must_not_fail(&both, needed) {
            return self.checked_integers(kind, op, both);
        }
        if self.is_clear(&both) {
            let faulty = self.apply(Op::Overflows { kind }, &both);
            return Outcome { faulty, ..self.sure(self.apply(Op::Exact { kind }, &both)) };
        }
        let is_masked = both.map(|it| !ranges::is_narrow(self.range(it)));
        let is_masked = if is_masked == [false; 2] {
            both.map(|it| self.as_constant(it).is_none())
        } else {
            is_masked
        };
        let masked =
            [0, 1].map(|at| if is_masked[at] { self.mask(needed, both[at]) } else { both[at] });
        let result = self.apply(Op::Exact { kind }, &masked);
        match kind == Exactly::Multiply || is_masked == [true; 2] {
            true => self.sure(self.formed(result, Form::Choice([needed, result, self.int(0)]))),
            false => self.sure(result),
        }
    }

    /// `x`, which is faulty outside `range`. That has 0.
    pub fn bounded(&self, x: Vector, range: Range) -> Outcome {
        if ranges::contains(range, self.range(x)) {
            return self.sure(x);
        }
        let [min, max] = range.map(|end| end as i64);
        let inside =
            [self.with_int(Op::GreaterEqual, x, min), self.with_int(Op::LessEqual, x, max)];
        let inside = self.all(&inside);
        Outcome { faulty: self.not(inside), ..self.sure(self.assume(self.mask(inside, x), range)) }
    }

    /// `next`, which was computed from `first`.
    pub fn after(&self, first: Outcome, next: Outcome) -> Outcome {
        let defined = self.all(&[first.defined, next.defined]);
        Outcome { defined, faulty: self.any(&[first.faulty, next.faulty]), ..next }
    }

    pub fn is_negative(&self, x: Vector) -> Vector {
        let is_possible = self.dtype(x).is_float() || self.range(x)[0] < 0;
        if is_possible {
            self.apply(Op::Less, &[x, self.zero(self.dtype(x))])
        } else {
            self.scalar(false)
        }
    }

    pub fn plus_bit(&self, x: Vector, bit: Vector) -> Vector {
        self.add(x, self.cast(bit, self.dtype(x)))
    }

    /// The floats `x` times 10 to the power `places`. Dividing by an exact power rounds only once.
    pub fn shifted(&self, x: Vector, places: i64) -> Vector {
        let power = self.scalar(power_of_ten(places.unsigned_abs() as u32) as f64);
        match places {
            0 => x,
            1.. => self.apply(Op::Multiply, &[x, power]),
            _ => self.apply(Op::Divide, &[x, power]),
        }
    }

    /// The numbers `x` over `divisor`, as floats.
    pub fn ratio(&self, x: Vector, divisor: f64) -> Vector {
        let floats = self.cast(x, DType::Float64);
        let ratio = if divisor == 1.0 {
            floats
        } else {
            self.apply(Op::Divide, &[floats, self.scalar(divisor)])
        };
        let is_noted = self.dtype(x) == DType::Int64 && !self.is_clear(&[x]);
        if is_noted { self.formed(ratio, Form::Ratio(x, divisor)) } else { ratio }
    }

    /// Integers, and the constant that they are divided by to give the floats `x`, if those were made so.
    pub fn numerators(&self, x: Vector) -> Result<Option<(Vector, f64)>> {
        let parts = |x: Vector| {
            if let Form::Ratio(x, divisor) = self.form(x).0 { Some((x, divisor)) } else { None }
        };
        let mut divisors = Vec::from_iter(self.sources(x).into_iter().map(|it| Some(parts(it)?.1)));
        divisors.dedup();
        let [Some(divisor)] = divisors[..] else { return Ok(None) };
        Ok(Some((
            self.map_sources(x, &|source, _| Ok(parts(source).map_or(source, |it| it.0)))?,
            divisor,
        )))
    }

    /// `column` as a `to`.
    pub fn converted(&self, column: Column, to: &ColumnType, needed: Vector) -> Result<Column> {
        use ColumnType::*;
        let with = |ty: ColumnType, values: Vector| Column { ty, values, ..column.clone() };
        match (&column.ty, to) {
            (from, _) if from == to => Ok(column),
            _ if self.is_always(column.valid, false) => Ok(with(to.clone(), self.zero(to.dtype()))),
            (Category(list), _) => {
                let labels = self.labels(list);
                let values = self.early(&[column.values], |codes| match self.rows(codes[0]) {
                    Some(_) => self.step(labels, Step::Fetch(codes[0])),
                    None => {
                        let steps = [Step::Fetch(self.repeated(codes[0], 1)), Step::Only];
                        self.moved(labels, &self.route(steps))
                    }
                });
                self.converted(with(column.ty.plain(), values), to, needed)
            }
            (_, Category(list)) => {
                let plain = self.converted(column, &to.plain(), needed)?;
                let [values, is_found] = self.position_in(plain.values, list)?;
                Ok(Column {
                    ty: to.clone(),
                    values,
                    valid: self.all(&[plain.valid, is_found]),
                    ..plain
                })
            }
            (Text(_), Text(_)) => Ok(with(to.clone(), column.values)),
            (_, Text(_)) => self.on_text(Function::Digits, to.clone(), vec![column], needed),
            (from, _) => {
                self.strictly(to.clone(), std::slice::from_ref(&column), needed, |x, needed| {
                    Ok(self.converted_values(x[0], [from, to], needed))
                })
            }
        }
    }

    pub fn labels(&self, list: &Categories) -> Vector {
        match list {
            Categories::Texts(texts) => self.listed(texts.to_vec()),
            Categories::Ints(ints) => self.listed(ints.to_vec()),
        }
    }

    fn converted_values(&self, x: Vector, [from, to]: [&ColumnType; 2], needed: Vector) -> Outcome {
        use ColumnType::*;
        let more = i64::from(to.places()) - i64::from(from.places());
        let unit = power_of_ten(more.unsigned_abs() as u32);
        let rounding = if *to == Int { Rounding::TowardsZero } else { Rounding::HalfAway };
        self.sure(match (from, to) {
            (Date, _) => self.affine(x, ColumnType::DAY, 0),
            (Datetime, _) => self.rounded(x, ColumnType::DAY, Rounding::Down),
            (_, Bool) => self.apply(Op::NotEqual, &[x, self.zero(from.dtype())]),
            (_, Float) => self.ratio(x, unit as f64),
            (Float, _) => {
                let x = self.within_reach(x, LARGEST_CAST / (1.1 * unit as f64), needed);
                let scaled = self.shifted(x.values, more);
                let whole = if *to == Int { scaled } else { self.rounded_float(scaled, rounding) };
                let fits = match self.is_clear(&[x.values]) {
                    true => self.apply(
                        Op::Less,
                        &[self.apply(Op::Abs, &[whole]), self.scalar(INT64_LIMIT)],
                    ),
                    false => self.scalar(true),
                };
                let values = self.cast(self.mask(self.all(&[fits, needed]), whole), DType::Int64);
                return self.after(x, Outcome { faulty: self.not(fits), ..self.sure(values) });
            }
            _ if more > 0 => {
                return self.exactly(
                    Exactly::Multiply,
                    [self.cast(x, DType::Int64), self.int(unit)],
                    needed,
                );
            }
            _ => self.rounded(self.cast(x, DType::Int64), unit, rounding),
        })
    }

    /// The floats `x`. If an op on them must not fail, they are faulty past `most`.
    fn within_reach(&self, x: Vector, most: f64, needed: Vector) -> Outcome {
        if self.must_not_fail(&[x], needed) { self.at_most(x, most) } else { self.sure(x) }
    }

    /// A function of numbers, whose result is a `ty`.
    pub fn on_numbers(
        &self,
        function: Function,
        ty: ColumnType,
        mut all: Vec<Column>,
        needed: Vector,
    ) -> Result<Column> {
        use Function::*;
        let is_rounding = matches!(function, Round | RoundAway);
        let places = all.pop_if(|_| is_rounding).and_then(|it| self.as_constant(it.values));
        let places = places.map_or(0, |it| host::to::<i64>(&it)[0]);
        let number = |it: &Column| it.ty.number().unwrap_or(ColumnType::Float);
        let common =
            all.iter().try_fold(number(&all[0]), |common, it| common.unify(&number(it)))?;
        let common = if ty == ColumnType::Float { ty.clone() } else { common };
        // The places of a product's factors add up, so those keep their own.
        let keeps_own = function == Multiply && common != ColumnType::Float;
        let all = all.into_iter().map(|it| {
            let to = if keeps_own { number(&it) } else { common.clone() };
            self.converted(it, &to, needed)
        });
        self.strictly(ty, &all.collect::<Result<Vec<_>>>()?, needed, |x, needed| {
            let both = [x[0], x[x.len() - 1]];
            let outcome = match (function, &common) {
                (Divide | FloorDivide | Remainder | TruncDivide | TruncRemainder, _) => {
                    self.quotient(function, both, needed)
                }
                (Sign, _) => self
                    .sure(self.assume(self.cast(self.apply(Op::Sign, x), DType::Int64), [-1, 1])),
                (_, ColumnType::Float) => self.on_floats(function, both, places, needed),
                _ => self.on_integers(function, both, [common.places().into(), places], needed),
            };
            let may_overflow = self.dtype(outcome.values).is_float() && self.is_protected(x);
            Ok(if may_overflow { self.after(outcome, self.finite(outcome)) } else { outcome })
        })
    }

    /// `places` are those of `x`, and those that it is rounded to.
    fn on_integers(
        &self,
        function: Function,
        [x, y]: [Vector; 2],
        places: [i64; 2],
        needed: Vector,
    ) -> Outcome {
        let rounding = match function {
            Function::Add => return self.exactly(Exactly::Add, [x, y], needed),
            Function::Subtract => return self.exactly(Exactly::Subtract, [x, y], needed),
            Function::Multiply => return self.exactly(Exactly::Multiply, [x, y], needed),
            Function::Negative => return self.exactly(Exactly::Subtract, [self.int(0), x], needed),
            Function::Abs => {
                let negated = self.exactly(Exactly::Subtract, [self.int(0), x], needed);
                return Outcome {
                    values: self.choose(self.is_negative(x), negated.values, x),
                    ..negated
                };
            }
            Function::Floor => Rounding::Down,
            Function::Ceil => Rounding::Up,
            Function::Round => Rounding::HalfEven,
            _ => Rounding::HalfAway,
        };
        let Some(unit) = 10i64.checked_pow((places[0] - places[1]).max(0) as u32) else {
            return self.sure(self.int(0));
        };
        let rounded = self.rounded(x, unit, rounding);
        match places[1] {
            0.. => self.sure(rounded),
            tens => self.exactly(
                Exactly::Multiply,
                [rounded, self.int(power_of_ten(-tens as u32))],
                needed,
            ),
        }
    }

    fn quotient(&self, function: Function, [x, y]: [Vector; 2], needed: Vector) -> Outcome {
        let (dtype, zero) = (self.dtype(y), self.zero(self.dtype(y)));
        let of = |apply: &dyn Fn(Op) -> Vector, [x, y]: [Vector; 2]| {
            let [quotient, rest] = [Op::FloorDivide, Op::Remainder].map(apply);
            let signs_differ =
                self.apply(Op::LogicalXor, &[self.is_negative(x), self.is_negative(y)]);
            let was_lowered = self.all(&[self.apply(Op::NotEqual, &[rest, zero]), signs_differ]);
            match function {
                Function::Divide => apply(Op::Divide),
                Function::FloorDivide => quotient,
                Function::Remainder => rest,
                Function::TruncDivide => self.plus_bit(quotient, was_lowered),
                _ => self.subtract(rest, self.mask(was_lowered, y)),
            }
        };
        let is_plain =
            function == Function::Divide && self.reach(x) / self.finest(y) < f64::MAX / 2.0;
        if dtype.is_float() && self.must_not_fail(&[x, y], needed) && !is_plain {
            // The remainder of a truncated quotient is a difference of two that are as large as the divisor.
            let y = self.at_most(y, f64::MAX / 4.0);
            return self
                .after(y, self.checked_quotient(function != Function::Divide, [x, y.values], of));
        }
        let defined = self.apply(Op::NotEqual, &[y, zero]);
        // A float that is only noise may not be divided by.
        let is_kept = if dtype.is_float() && !self.is_clear(&[y]) {
            self.all(&[defined, needed])
        } else {
            defined
        };
        let y = self.choose(is_kept, y, self.cast(self.scalar(true), dtype));
        // What lies under a null may be too large for a whole quotient.
        let is_limited =
            dtype.is_float() && function != Function::Divide && !self.is_clear(&[x, y]);
        let x = if is_limited { self.mask(needed, x) } else { x };
        let values = of(&|op| self.apply(op, &[x, y]), [x, y]);
        // The least int64 over -1 is the one quotient that does not fit.
        let is_quotient = matches!(function, Function::FloorDivide | Function::TruncDivide);
        let is_at = |x: Vector, value: i64| match ranges::contains(self.range(x), [value.into(); 2])
        {
            true if is_quotient && !dtype.is_float() => self.with_int(Op::Equal, x, value),
            _ => self.scalar(false),
        };
        Outcome { values, defined, faulty: self.all(&[is_at(x, i64::MIN), is_at(y, -1)]) }
    }

    fn on_floats(
        &self,
        function: Function,
        [x, y]: [Vector; 2],
        places: i64,
        needed: Vector,
    ) -> Outcome {
        let [zero, one] = [0.0, 1.0].map(|it| self.scalar(it));
        // Applies `op` where it is defined and needed, and to 1 elsewhere.
        let partial = |op: Op, defined: Vector| {
            let safe = self.choose(self.all(&[defined, needed]), x, one);
            Outcome { defined, ..self.sure(self.apply(op, &[safe])) }
        };
        let is_checked = self.must_not_fail(&[x, y], needed);
        let arithmetic = |op: Op| match is_checked {
            true => self.checked_floats(op, [x, y]),
            false => self.sure(self.apply(op, &[x, y])),
        };
        let rounding = match function {
            Function::Add => return arithmetic(Op::Add),
            Function::Subtract => return arithmetic(Op::Subtract),
            Function::Multiply => return arithmetic(Op::Multiply),
            Function::Negative => return self.sure(self.apply(Op::Negative, &[x])),
            Function::Abs => return self.sure(self.apply(Op::Abs, &[x])),
            Function::Sqrt if is_checked => return self.checked_root(x),
            Function::Log if is_checked => return self.checked_log(x),
            Function::Exp if is_checked => return self.checked_exp(x),
            Function::Pow if is_checked => return self.checked_power([x, y]),
            Function::Sqrt => return partial(Op::Sqrt, self.apply(Op::GreaterEqual, &[x, zero])),
            Function::Log => return partial(Op::Log, self.apply(Op::Greater, &[x, zero])),
            Function::Exp => return self.finite(partial(Op::Exp, self.scalar(true))),
            Function::Pow => return self.finite(self.power(x, y, needed)),
            Function::Floor => Rounding::Down,
            Function::Ceil => Rounding::Up,
            Function::Round => Rounding::HalfEven,
            _ => Rounding::HalfAway,
        };
        let room = 4.0 * power_of_ten(places.max(0) as u32) as f64;
        let x = self.within_reach(x, f64::MAX / room, needed);
        Outcome { values: self.rounded_at(x.values, places, rounding), ..x }
    }

    /// Whether `x` to the power `y` is a real number.
    pub fn has_power(&self, x: Vector, y: Vector) -> Vector {
        let is_fractional = self.apply(Op::NotEqual, &[y, self.apply(Op::Floor, &[y])]);
        let is_complex = self.all(&[self.is_negative(x), is_fractional]);
        let is_zero = self.apply(Op::Equal, &[x, self.scalar(0.0)]);
        self.not(self.any(&[is_complex, self.all(&[is_zero, self.is_negative(y)])]))
    }

    fn power(&self, x: Vector, y: Vector, needed: Vector) -> Outcome {
        let defined = self.has_power(x, y);
        let base = self.choose(self.all(&[defined, needed]), x, self.scalar(1.0));
        Outcome { defined, ..self.sure(self.apply(Op::Pow, &[base, y])) }
    }

    /// A float that overflowed on a host is faulty, and so is never shared.
    fn finite(&self, outcome: Outcome) -> Outcome {
        if !self.is_clear(&[outcome.values]) {
            return outcome;
        }
        let size = self.apply(Op::Abs, &[outcome.values]);
        let fits = self.apply(Op::LessEqual, &[size, self.scalar(f64::MAX)]);
        let values = self.known_within(self.mask(fits, outcome.values), f64::MAX);
        Outcome { values, faulty: self.not(fits), ..outcome }
    }
}
