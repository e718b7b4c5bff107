//! Short ways to write ops on values.

use std::ops::{Add, Div, Mul, Sub};

use moose_core::{DType, Op, Result, Tensor, host};

use crate::program::{Class, Value};

pub const OTHER_SIZE: &str =
    "an input's size is not the one that the model was imported for; import it again with --size";

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'p> $trait for Value<'p> {
            type Output = Result<Value<'p>>;
            fn $method(self, other: Value<'p>) -> Self::Output {
                self.with(Op::$op, other)
            }
        }

        impl<'p> $trait<f64> for Value<'p> {
            type Output = Result<Value<'p>>;
            fn $method(self, other: f64) -> Self::Output {
                self.against(Op::$op, other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Subtract, Mul mul Multiply, Div div Divide);

impl<'p> Value<'p> {
    pub fn then(self, op: Op) -> Result<Value<'p>> {
        self.program.apply(op, &[self])
    }

    pub fn with(self, op: Op, other: Value<'p>) -> Result<Value<'p>> {
        self.program.apply(op, &[self, other])
    }

    /// `op` of this and a number.
    pub fn against(self, op: Op, number: f64) -> Result<Value<'p>> {
        self.with(op, self.like(number)?)
    }

    /// A public number of the same dtype.
    pub fn like(self, number: f64) -> Result<Value<'p>> {
        let tensor = host::cast(&Tensor::scalar(number), self.dtype().into())?;
        Ok(self.program.constant(tensor, Class::Literal))
    }

    /// The same constant, as part of the architecture that everyone sees.
    pub fn disclosed(self) -> Value<'p> {
        match self.tensor() {
            Some(tensor) if self.class() == Class::Weight => {
                self.program.constant(tensor, Class::Literal)
            }
            _ => self,
        }
    }

    /// The same constant, as a weight that only the model's owner sees.
    pub fn concealed(self) -> Value<'p> {
        match self.tensor() {
            Some(tensor) if self.class() == Class::Literal => {
                self.program.constant(tensor, Class::Weight)
            }
            _ => self,
        }
    }

    pub fn cast(self, dtype: DType) -> Result<Value<'p>> {
        if self.dtype() == dtype { Ok(self) } else { self.then(Op::Cast { dtype: dtype.into() }) }
    }

    /// `yes` where this is true, and `no` elsewhere.
    pub fn choose(self, yes: Value<'p>, no: Value<'p>) -> Result<Value<'p>> {
        self.program.apply(Op::Where, &[self, yes, no])
    }

    pub fn clamp(self, low: f64, high: f64) -> Result<Value<'p>> {
        self.between(self.like(low)?, self.like(high)?)
    }

    /// At least `low`, and then at most `high`. One op does it in half the rounds.
    pub fn between(self, low: Value<'p>, high: Value<'p>) -> Result<Value<'p>> {
        if self.class() == Class::Secret {
            return self.program.apply(Op::Clip { min: None, max: None }, &[self, low, high]);
        }
        self.with(Op::Maximum, low)?.with(Op::Minimum, high)
    }

    pub fn reshape(self, shape: &[i64]) -> Result<Value<'p>> {
        self.then(Op::Reshape { shape: Some(shape.to_vec()) })
    }

    pub fn reshape_to(self, shape: Value<'p>) -> Result<Value<'p>> {
        self.with(Op::Reshape { shape: None }, shape)
    }

    /// Reshaped to the lengths in all of `parts`.
    pub fn reshape_as(self, parts: &[Value<'p>]) -> Result<Value<'p>> {
        self.reshape_to(concat(parts, 0)?)
    }

    pub fn broadcast_to(self, shape: Value<'p>) -> Result<Value<'p>> {
        self.with(Op::BroadcastTo { shape: None }, shape)
    }

    /// Broadcasts both ways: a length of 1 in `shape` keeps this one's.
    pub fn expand(self, shape: Value<'p>) -> Result<Value<'p>> {
        ensure!(
            shape.class() != Class::Secret,
            "its shape depends on secret data; make it a constant of the model"
        );
        let given = shape.length(0)?;
        let padded = |lengths: Value<'p>, count: usize| match self.rank().max(given) - count {
            0 => Ok(lengths),
            missing => concat(&[self.program.ints(&vec![1; missing]), lengths], 0),
        };
        let (own, shape) = (padded(self.shape()?, self.rank())?, padded(shape, given)?);
        self.broadcast_to(shape.against(Op::Equal, 1.0)?.choose(own, shape)?)
    }

    /// With axes of length 1 in front, up to `rank` axes.
    pub fn raised(self, rank: usize) -> Result<Value<'p>> {
        (self.rank()..rank).try_fold(self, |value, _| value.unsqueeze(0))
    }

    pub fn permute(self, axes: &[i64]) -> Result<Value<'p>> {
        self.then(Op::PermuteDims { axes: Some(axes.to_vec()) })
    }

    /// With the axis `from` at `to`, and the others in their order.
    pub fn move_axis(self, from: i64, to: i64) -> Result<Value<'p>> {
        let (from, to) = (self.axis(from)? as i64, self.axis(to)?);
        let mut axes: Vec<i64> = (0..self.rank() as i64).filter(|&axis| axis != from).collect();
        axes.insert(to, from);
        if from == to as i64 { Ok(self) } else { self.permute(&axes) }
    }

    pub fn transposed(self) -> Result<Value<'p>> {
        self.permute(&[1, 0])
    }

    pub fn unsqueeze(self, axis: i64) -> Result<Value<'p>> {
        self.then(Op::ExpandDims { axis: vec![axis] })
    }

    /// A vector shaped to broadcast along axis 1 of a tensor of `rank` axes.
    pub fn per_channel(self, rank: usize) -> Result<Value<'p>> {
        self.reshape(&[&[-1], &vec![1; rank.saturating_sub(2)][..]].concat())
    }

    pub fn slice(self, axis: i64, start: i64, stop: i64) -> Result<Value<'p>> {
        let [start, stop] = [start, stop].map(|at| Some(vec![Some(at)]));
        self.then(Op::Slice { start, stop, step: None, axis: Some(vec![axis]) })
    }

    pub fn take(self, axis: i64, indices: Value<'p>) -> Result<Value<'p>> {
        self.with(Op::Take { axis: Some(axis) }, indices)
    }

    /// The matrix that it is some columns of, and their positions.
    pub fn picked_columns(self) -> Option<(Value<'p>, Vec<usize>)> {
        let (Op::Take { axis: Some(1 | -1) }, inputs) = self.exact_origin()? else { return None };
        let (&[_, width], 2) = (&inputs[0].lengths()[..], self.rank()) else { return None };
        let position = |at: &i64| at.checked_rem_euclid(width as i64).map(|at| at as usize);
        let picked = host::to::<i64>(&inputs[1].tensor()?).iter().map(position).collect();
        Some(inputs[0]).zip(picked)
    }

    pub fn sum(self, axis: i64, keepdims: bool) -> Result<Value<'p>> {
        self.then(Op::Sum { axis: Some(vec![axis]), keepdims })
    }

    pub fn argmax(self, axis: i64) -> Result<Value<'p>> {
        self.then(Op::Argmax { axis: Some(axis), keepdims: false })
    }

    pub fn shape(self) -> Result<Value<'p>> {
        self.then(Op::Shape)
    }

    /// The length of an axis in each run.
    pub fn size(self, axis: i64) -> Result<Value<'p>> {
        self.shape()?.take(0, self.program.scalar(axis))
    }

    /// The lengths of some axes in each run.
    pub fn sizes(self, axes: impl std::ops::RangeBounds<usize>) -> Result<Value<'p>> {
        let axes: Vec<i64> =
            (0..self.rank()).filter(|at| axes.contains(at)).map(|at| at as i64).collect();
        if axes.is_empty() {
            Ok(self.program.ints(&[]))
        } else {
            self.shape()?.take(0, self.program.ints(&axes))
        }
    }

    /// The number of elements that some axes span in each run, as a vector of one.
    pub fn span(self, axes: std::ops::Range<usize>) -> Result<Value<'p>> {
        axes.into_iter()
            .try_fold(self.program.ints(&[1]), |product, axis| product * self.size(axis as i64)?)
    }

    /// The integers from 0 up to this one.
    pub fn arange(self) -> Result<Value<'p>> {
        self.then(Op::Arange { start: 0, stop: None, step: 1 })
    }

    /// An axis, counted from the front.
    pub fn axis(self, axis: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        ensure!((-rank..rank).contains(&axis), "axis {axis} is out of range for {rank} axes");
        Ok(axis.rem_euclid(rank) as usize)
    }

    /// The length of an axis. A run in which it is another is refused.
    pub fn length(self, axis: i64) -> Result<usize> {
        let len = self.lengths()[self.axis(axis)?];
        if !self.is_steady() {
            let is_same = self.size(axis)?.against(Op::Equal, len as f64)?;
            is_same.require(OTHER_SIZE)?;
        }
        Ok(len)
    }

    /// Its elements, which shape the computation. A run whose sizes make them others is refused.
    pub fn settled(self) -> Result<Tensor> {
        let Some(tensor) = self.elements().filter(|all| all.dtype() != DType::String) else {
            bail!("a size, axis or count depends on secret data; make it a constant of the model")
        };
        if self.class() == Class::Sized {
            // The loop is then unrolled.
            ensure!(!self.moves_with_a_loop(), "a size, axis or count changes with a loop");
            let example = self.program.constant(tensor.clone(), Class::Literal);
            self.with(Op::Equal, example)?.require(OTHER_SIZE)?;
        }
        Ok(tensor)
    }

    /// As `settled`, for one integer.
    pub fn settled_number(self) -> Result<i64> {
        self.settled()?;
        self.example().ok_or_else(|| error!("a size or position must be one number"))
    }

    /// Its value in the example, if it is one integer and not secret.
    pub fn example(self) -> Option<i64> {
        self.elements().filter(|all| all.len() == 1).map(|one| host::to::<i64>(&one)[0])
    }

    /// Fails any run in which it has another number of axes.
    pub fn require_rank(self) -> Result<()> {
        // The shape of a shape would be folded, as if no rank could vary.
        let count = self.shape()?.against(Op::GreaterEqual, 0.0)?.sum(0, false)?;
        let is_same = count.against(Op::Equal, self.rank() as f64)?;
        is_same.require("a squeeze leaves other axes than the model was imported for; give the Squeeze its axes")
    }

    /// Fails any run in which an element of this is false, with `message`.
    pub fn require(self, message: &'static str) -> Result<()> {
        let check = self.check(message)?;
        self.program.checks.borrow_mut().extend(check.map(|check| (check.id, message)));
        Ok(())
    }

    /// What a run must check for this to be true throughout, unless that is known now. An owner
    /// that can check it alone does.
    pub fn check(self, message: &str) -> Result<Option<Value<'p>>> {
        let fails = self.elements().is_some_and(|all| host::to::<i64>(&all).contains(&0));
        ensure!(!fails, "{message}");
        self.tensor().is_none().then(|| self.rather_at_owner()).transpose()
    }

    /// `op` of this and `others`, in the clear if this is.
    pub fn beside(self, op: Op, others: &[Value<'p>]) -> Result<Value<'p>> {
        self.program.apply_on(self.owner(), op, &[&[self], others].concat())
    }

    /// Where it is NaN, if it can be. Only an owner's own values can, since a NaN cannot be shared.
    pub fn missing(self) -> Result<Option<Value<'p>>> {
        match self.before_picks(&|clear| clear.beside(Op::NotEqual, &[clear]))? {
            Some(flags) => Ok(Some(flags)),
            None if self.class() == Class::Secret => Ok(None),
            None => self.with(Op::NotEqual, self).map(Some),
        }
    }
}

pub fn concat<'p>(parts: &[Value<'p>], axis: i64) -> Result<Value<'p>> {
    match parts {
        [] => bail!("there is nothing to join"),
        [only] => Ok(*only),
        [first, ..] => first.program.apply(Op::Concat { axis: Some(axis) }, parts),
    }
}
