//! Masks. Models hide positions behind a huge number, such as -10,000, the lowest float or -inf,
//! which a secret may not hold.
//!
//! This pass follows each such number forwards, and carries the tensors that hold it as a [`Masked`]:
//! ordinary numbers beside booleans. Most ops pass that on ([`flow`]), and ops such as softmax and
//! argmax end it ([`absorb`]). Any other op reads the model's own tensor if the ring can hold that,
//! and otherwise fails the runs in which a hidden position reaches it.

mod absorb;
mod flow;
mod levels;
mod masked;
mod softmax;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};

use moose_core::{Fixed, Op, Result};

use self::levels::Levels;
pub use self::masked::is_round;
use self::masked::{Masked, for_secret};
use crate::program::{Class, Program, Value};
use crate::roots::{Exit, Roots};

/// The magnitudes that are too large for a type.
#[derive(Clone, Copy)]
struct Limits {
    /// From here on a number is past any score of the type, and so hides it from a softmax.
    huge: f64,
    /// From here on the ring cannot hold it.
    unheld: f64,
}

impl Limits {
    /// A score may be of any size in floats, so only a number near the end of float32's range hides it.
    const FLOATS: Limits = Limits { huge: 1e35, unheld: 1e35 };

    fn of(fixed: Option<Fixed>) -> Limits {
        let Some(Fixed { integer, .. }) = fixed else { return Limits::FLOATS };
        // Two scores under 2^i are less than 2^(i + 1) apart. A quarter of 2^i more leaves the hidden
        // one nothing, and the least mask in use is the -10,000 of BERT's first implementation.
        let huge = (2.25 * f64::from(integer).exp2()).max(1e4);
        let unheld = if integer < Fixed::DEFAULT.integer { 1e13 } else { 1e18 };
        Limits { huge, unheld: huge.max(unheld) }
    }
}

/// What an op gives.
enum Outcome<'p> {
    Plain(Value<'p>),
    Masked(Masked<'p>),
}

struct Pass<'p> {
    limits: Limits,
    /// The other form of each secret that may hold a huge number.
    masked: HashMap<usize, Masked<'p>>,
    /// The levels of those that an op has asked about.
    levels: RefCell<HashMap<usize, Levels<'p>>>,
    checks: BTreeMap<usize, &'static str>,
}

/// The same outputs and checks, computed without the numbers that are huge at `fixed`, or in floats.
pub fn lower(program: &Program, roots: &Roots, fixed: Option<Fixed>) -> Result<Roots> {
    let mut pass = Pass {
        limits: Limits::of(fixed),
        masked: HashMap::new(),
        levels: RefCell::default(),
        checks: BTreeMap::new(),
    };
    let (mut new, mut names) = (HashMap::new(), BTreeMap::new());
    for id in roots.live(program) {
        let (old, name) = (program.value(id), roots.names.get(&id));
        let value = pass.rewrite(old, &new).map_err(|error| match name {
            Some(name) => error.within(format!("{name:?}")),
            None => error,
        })?;
        program.inherit(value, old);
        new.insert(id, value);
        if let Some(name) = name {
            names.entry(value.id).or_insert_with(|| name.clone());
        }
    }
    let outputs = roots.outputs.iter().map(|output| pass.exit(new[&output.value]));
    let outputs = outputs.collect::<Result<_>>()?;
    for (id, message) in &roots.checks {
        pass.require(new[id], message)?;
    }
    Ok(Roots { outputs, checks: pass.checks, names })
}

impl<'p> Pass<'p> {
    /// `old` from the `new` forms of its inputs.
    fn rewrite(&mut self, old: Value<'p>, new: &HashMap<usize, Value<'p>>) -> Result<Value<'p>> {
        let Some((op, olds)) = old.exact_origin() else { return Ok(old) };
        let (op, host) = (&op, old.host());
        let mut inputs: Vec<_> = olds.iter().map(|input| new[&input.id]).collect();
        let apply = |inputs: &[Value<'p>]| match inputs == olds {
            true => Ok(old),
            false => old.program.apply_on(host.clone(), op.clone(), inputs),
        };
        if *op == Op::Shape
            && let Some(masked) = self.unheld(inputs[0])
        {
            return masked.whole(inputs[0])?.keep.shape();
        }
        let own = apply(&inputs)?;
        if own.class() != Class::Secret || host.is_some() {
            return Ok(own);
        }
        if let Some(value) = self.limited(op, &inputs, own)? {
            return Ok(value);
        }
        let outcome = match self.flow(op, &inputs, own)? {
            Some(masked) => Some(Outcome::Masked(masked)),
            None => self.absorb(op, &inputs, own)?,
        };
        match outcome {
            Some(Outcome::Plain(value)) => value.raised(own.rank())?.cast(own.dtype()),
            Some(Outcome::Masked(masked)) => {
                self.masked.insert(own.id, masked);
                Ok(own)
            }
            None => {
                for input in &mut inputs {
                    *input = self.revealed(*input)?;
                }
                apply(&inputs)
            }
        }
    }

    /// What `own` comes to if it limits a value to the range of floats, which changes only a mask.
    fn limited(
        &mut self,
        op: &Op,
        inputs: &[Value<'p>],
        own: Value<'p>,
    ) -> Result<Option<Value<'p>>> {
        let (side, &[x, limit]) = (if *op == Op::Maximum { -1.0 } else { 1.0 }, inputs) else {
            return Ok(None);
        };
        let is_open = limit.number().is_some_and(|at| at * side > 1e38) && limit.rank() == 0;
        if !is_open || !matches!(op, Op::Maximum | Op::Minimum) {
            return Ok(None);
        }
        let Some(masked) = self.unheld(x) else { return Ok(Some(x)) };
        let fill = masked.fill.with(op.clone(), limit)?;
        // An input's own numbers are unknown, and a row that they hide fails the run anyway.
        let fill = if masked.is_fill_known { fill } else { masked.fill };
        self.masked.insert(own.id, Masked { fill, ..masked });
        Ok(Some(own))
    }

    /// The masked form of a secret or a constant, if it may hold a huge number.
    fn masked(&self, value: Value<'p>) -> Result<Option<Masked<'p>>> {
        match self.masked.get(&value.id) {
            Some(masked) => Ok(Some(masked.clone())),
            None => Masked::of_constant(value, self.limits),
        }
    }

    /// The masked form of a secret, if that is its only form in the ring.
    fn unheld(&self, value: Value<'p>) -> Option<Masked<'p>> {
        self.masked.get(&value.id).filter(|masked| self.is_unheld(masked.level())).cloned()
    }

    fn is_unheld(&self, number: f64) -> bool {
        number.abs() >= self.limits.unheld
    }

    /// `value` for an op that cannot take a mask. A run in which it hides anything fails.
    fn revealed(&mut self, value: Value<'p>) -> Result<Value<'p>> {
        let Some(masked) = self.unheld(value) else { return Ok(value) };
        self.assume(&masked)?;
        self.require(masked.keep, "a huge or infinite mask reaches an op that cannot skip it")?;
        masked.whole(value)?.numbers(value)?.cast(value.dtype())
    }

    /// Has each run check that `masked` is what it was taken for.
    fn assume(&mut self, masked: &Masked<'p>) -> Result<()> {
        let mut needs = masked.needs.iter().map(|&need| masked.keep.program.value(need));
        needs.try_for_each(|need| self.require(need, "a mask must hold only zeros and ones"))
    }

    fn require(&mut self, condition: Value<'p>, message: &'static str) -> Result<()> {
        self.checks.extend(condition.check(message)?.map(|check| (check.id, message)));
        Ok(())
    }

    /// An output. Its hidden positions are cleared, since the receiver must not see their scores.
    fn exit(&mut self, value: Value<'p>) -> Result<Exit> {
        let masked = self.unheld(value).filter(|masked| masked.is_fill_known);
        let levels = if masked.is_some() { self.levels(value)? } else { None };
        let Some((masked, levels)) = masked.zip(levels) else {
            return Ok(Exit { value: self.revealed(value)?.id, hidden: Vec::new() });
        };
        self.assume(&masked)?;
        let masked = masked.whole(value)?;
        let keep = masked.flags()?;
        let mut cleared = keep.choose(masked.numbers(value)?, value.like(0.0)?)?;
        let mut hidden = Vec::new();
        for level in &levels {
            if let Some(scores) = level.scores {
                cleared = for_secret(level.at)?.choose((scores + level.fill)?, cleared)?;
                continue;
            }
            let elsewhere = match levels.len() {
                1 => keep,
                _ => for_secret(level.at.then(Op::LogicalNot)?)?,
            };
            // Infinity tells nothing of the model, and no weight may hold it.
            let fill =
                if level.number().is_infinite() { level.fill.disclosed() } else { level.fill };
            hidden.push([elsewhere.id, fill.cast(value.dtype())?.id]);
        }
        Ok(Exit { value: cleared.id, hidden })
    }
}
