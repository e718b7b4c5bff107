//! The model as Moose ops, before it has placements.
//!
//! Every value has the type that it would have for one example of the symbolic sizes. That gives
//! ranks and dtypes. A length is only relied on through [`Value::length`], which has each run check it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use moose_core::{DType, Element, Op, Result, Tensor, Type, host, shape};

use crate::limits;
use crate::scale::Magnitudes;

/// Folding may make this many elements, and more for each that the model holds.
const FOLDING_ALLOWANCE: usize = 1 << 28;
const FOLDS_PER_ELEMENT: usize = 16;
/// Literals up to this size are merged with equal ones.
const MOST_MERGED: usize = 16;

/// When a value is known, and to whom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    /// Now, to everyone.
    Literal,
    /// Now, to the model's owner.
    Weight,
    /// To everyone, once the sizes of the inputs are.
    Sized,
    /// To nobody.
    Secret,
}

pub enum Source {
    /// The model's input at this position.
    Input(usize),
    Constant,
    /// An op, which runs in the clear if it has a `host`.
    Op {
        op: Box<Op>,
        inputs: Vec<usize>,
        host: Option<Rc<str>>,
    },
}

pub struct Entry {
    pub source: Source,
    pub class: Class,
    pub ty: Type,
    /// Its elements, unless it is secret. Those of a sized value are the example's.
    pub elements: Option<Tensor>,
    /// Whether its shape is the same in every run.
    pub is_steady: bool,
    /// The host that could compute it alone, and in how long a chain of ops.
    pub owner: Option<(Rc<str>, usize)>,
}

#[derive(Default)]
pub struct Program {
    pub entries: RefCell<Vec<Rc<Entry>>>,
    /// Booleans that must be true in every run, each with the message for one in which it is not.
    pub checks: RefCell<BTreeMap<usize, &'static str>>,
    /// For each value that is another with its NaNs replaced, that one and the replacement.
    pub imputed: RefCell<HashMap<usize, [usize; 2]>>,
    /// The probabilities of classes that trees or normalised sigmoids give.
    pub chances: RefCell<HashSet<usize>>,
    /// For each value that is normalised sigmoids, their axis and their scores.
    pub keys: RefCell<HashMap<usize, (usize, usize)>>,
    /// The inputs that the model calls masks, or gives to attention as one.
    pub masks: RefCell<HashSet<usize>>,
    /// Whether the translation relies on weights that keep more bits than the 64-bit ring has.
    pub needs_wide_ring: Cell<bool>,
    /// What the user should know about the translation.
    pub notes: RefCell<Vec<&'static str>>,
    magnitudes: RefCell<HashMap<usize, Magnitudes>>,
    made: RefCell<HashMap<String, usize>>,
    stored: Cell<usize>,
    folded: Cell<usize>,
}

/// A tensor of a [`Program`].
#[derive(Clone, Copy)]
pub struct Value<'p> {
    pub program: &'p Program,
    pub id: usize,
}

impl PartialEq for Value<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Program {
    pub fn value(&self, id: usize) -> Value<'_> {
        Value { program: self, id }
    }

    fn push(&self, entry: Entry) -> Value<'_> {
        let mut entries = self.entries.borrow_mut();
        entries.push(Rc::new(entry));
        self.value(entries.len() - 1)
    }

    /// What `make` gives, or gave for the same key.
    pub fn once<'p>(
        &'p self,
        key: String,
        make: impl FnOnce() -> Result<Value<'p>>,
    ) -> Result<Value<'p>> {
        if let Some(&id) = self.made.borrow().get(&key) {
            return Ok(self.value(id));
        }
        let value = make()?;
        self.made.borrow_mut().insert(key, value.id);
        Ok(value)
    }

    pub fn input(
        &self,
        position: usize,
        ty: Type,
        is_steady: bool,
        owner: Option<&str>,
    ) -> Value<'_> {
        let (source, owner) = (Source::Input(position), owner.map(|host| (host.into(), 0)));
        self.push(Entry { source, class: Class::Secret, ty, elements: None, is_steady, owner })
    }

    /// A constant that the model holds.
    pub fn stored(&self, tensor: Tensor, class: Class) -> Value<'_> {
        self.stored.set(self.stored.get() + tensor.len());
        self.constant(tensor, class)
    }

    pub fn constant(&self, tensor: Tensor, class: Class) -> Value<'_> {
        let is_small = class == Class::Literal && tensor.len() <= MOST_MERGED;
        let key = (is_small && tensor.dtype() != DType::String)
            .then(|| format!("{} {:?}", Type::of(&tensor), host::to_bytes(&tensor)));
        let (source, ty) = (Source::Constant, Type::of(&tensor));
        let entry =
            Entry { source, class, ty, elements: Some(tensor), is_steady: true, owner: None };
        match key {
            Some(key) => self
                .value(*self.made.borrow_mut().entry(key).or_insert_with(|| self.push(entry).id)),
            None => self.push(entry),
        }
    }

    pub fn scalar<T: Element>(&self, value: T) -> Value<'_> {
        self.constant(Tensor::scalar(value), Class::Literal)
    }

    pub fn ints(&self, values: &[i64]) -> Value<'_> {
        self.constant(host::shaped(&[values.len()], values.to_vec()), Class::Literal)
    }

    pub fn weight<T: Element>(&self, shape: &[usize], values: Vec<T>) -> Result<Value<'_>> {
        let len = values.len();
        let tensor = Tensor::new(shape, values)
            .map_err(|_| error!("{len} numbers do not fill {shape:?}"))?;
        Ok(self.stored(tensor, Class::Weight))
    }

    /// Applies `op`, now if its inputs are constants.
    pub fn apply<'p>(&'p self, op: Op, inputs: &[Value<'p>]) -> Result<Value<'p>> {
        self.apply_on(None, op, inputs)
    }

    /// As `apply`, in the clear if there is a `host`.
    pub fn apply_on<'p>(
        &'p self,
        host: Option<Rc<str>>,
        op: Op,
        inputs: &[Value<'p>],
    ) -> Result<Value<'p>> {
        ensure!(inputs.len() >= op.definition().arity().0, "an input is missing");
        let ids: Vec<usize> = inputs.iter().map(|input| input.id).collect();
        self.once(format!("{op:?} {ids:?} {host:?}"), || self.derive(host, op, ids))
    }

    fn derive(&self, host: Option<Rc<str>>, op: Op, mut ids: Vec<usize>) -> Result<Value<'_>> {
        let all: Vec<Rc<Entry>> = ids.iter().map(|&id| self.value(id).entry()).collect();
        let (operands, sizes) = all.split_at(op.operand_count(all.len()));
        let known = |entries: &[Rc<Entry>]| -> Option<Vec<Tensor>> {
            entries.iter().map(|entry| entry.elements.clone()).collect()
        };
        let Some(examples) = known(sizes) else {
            bail!("a shape or position depends on secret data; it must be a constant")
        };
        let bound = op.bind(&examples)?;
        limits::check_padding(&bound)?;
        let scalars: Vec<_> = operands.iter().map(|entry| entry.ty.scalar).collect();
        let shapes: Vec<_> = operands.iter().map(|entry| &entry.ty.shape[..]).collect();
        let ty =
            Type { scalar: bound.result_scalar(&scalars)?, shape: bound.result_shape(&shapes)? };
        limits::check_shape(&ty.shape)?;

        let has = |entries: &[Rc<Entry>], class| entries.iter().any(|entry| entry.class == class);
        let (class, is_steady) = match op {
            Op::Shape if operands[0].is_steady => (Class::Literal, true),
            Op::Shape => (Class::Sized, true),
            _ => {
                let class = match (has(operands, Class::Weight), has(&all, Class::Sized)) {
                    _ if has(operands, Class::Secret) => Class::Secret,
                    (true, true) => Class::Secret,
                    (true, false) => Class::Weight,
                    (false, true) => Class::Sized,
                    (false, false) => Class::Literal,
                };
                (class, operands.iter().all(|entry| entry.is_steady) && !has(sizes, Class::Sized))
            }
        };
        let elements = match known(operands) {
            _ if op == Op::Shape => {
                Some(host::shaped(&ty.shape, shapes[0].iter().map(|&len| len as i64).collect()))
            }
            Some(tensors) if class != Class::Secret => {
                self.allow_folding(&ty.shape, operands, class)?;
                Some(host::evaluate(&bound, &tensors, ty.scalar)?)
            }
            _ => None,
        };
        if let (Class::Literal | Class::Weight, Some(tensor)) = (class, &elements) {
            return Ok(self.constant(tensor.clone(), class));
        }
        let op = if has(sizes, Class::Sized) { op } else { bound };
        if !has(sizes, Class::Sized) {
            ids.truncate(operands.len());
        }
        let mut private =
            operands.iter().filter(|e| matches!(e.class, Class::Secret | Class::Weight));
        let first = private.next().and_then(|entry| entry.owner.clone());
        let owner = private.fold(first, |owner, entry| {
            let ((host, depth), (other, other_depth)) = (owner?, entry.owner.as_ref()?);
            (host == *other).then_some((host, depth.max(*other_depth)))
        });
        let owner = owner.filter(|_| class == Class::Secret).map(|(host, depth)| (host, depth + 1));
        let source = Source::Op { op: Box::new(op), inputs: ids, host };
        Ok(self.push(Entry { source, class, ty, elements, is_steady, owner }))
    }

    /// Refuses to compute a constant that is far larger than the model, or than memory allows.
    fn allow_folding(&self, shape: &[usize], operands: &[Rc<Entry>], class: Class) -> Result<()> {
        let (len, stored) = (shape::size(shape), self.stored.get());
        let given: usize = operands.iter().map(|entry| shape::size(&entry.ty.shape)).sum();
        let most = limits::MOST_NEW_ELEMENTS + given.max(stored);
        ensure!(
            len <= most,
            "a constant of shape {} would grow past the limit of {most} elements",
            shape::Tuple(shape)
        );
        self.folded.set(self.folded.get() + len);
        let allowed = FOLDING_ALLOWANCE + FOLDS_PER_ELEMENT * stored;
        ensure!(self.folded.get() <= allowed, "the model's constants grow past {allowed} elements");
        limits::check_memory(len, class)
    }

    pub fn note(&self, note: &'static str) {
        let mut notes = self.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

impl<'p> Value<'p> {
    pub fn entry(self) -> Rc<Entry> {
        self.program.entries.borrow()[self.id].clone()
    }

    pub fn class(self) -> Class {
        self.entry().class
    }

    pub fn dtype(self) -> DType {
        self.entry().ty.scalar.dtype
    }

    pub fn rank(self) -> usize {
        self.entry().ty.shape.len()
    }

    /// Its elements, if they are the same in every run.
    pub fn tensor(self) -> Option<Tensor> {
        let entry = self.entry();
        entry.elements.clone().filter(|t| entry.class != Class::Sized && t.dtype() != DType::String)
    }

    /// Its value, if it is a constant of one element.
    pub fn number(self) -> Option<f64> {
        self.tensor().filter(|tensor| tensor.len() == 1).map(|tensor| host::to::<f64>(&tensor)[0])
    }

    /// The absolute values of a constant.
    pub fn magnitudes(self) -> Magnitudes {
        let measure = || Magnitudes::of(&self.tensor().unwrap_or(Tensor::scalar(1.0)));
        *self.program.magnitudes.borrow_mut().entry(self.id).or_insert_with(measure)
    }

    /// The host that has it in the clear.
    pub fn host(self) -> Option<Rc<str>> {
        let entry = self.entry();
        match &entry.source {
            Source::Op { host, .. } => host.clone(),
            _ => entry.owner.as_ref().map(|owner| owner.0.clone()),
        }
    }

    /// The op that makes it and that op's inputs, seen through casts between floats.
    pub fn origin(self) -> Option<(Op, Vec<Value<'p>>)> {
        self.uncast().exact_origin()
    }

    pub fn exact_origin(self) -> Option<(Op, Vec<Value<'p>>)> {
        let Source::Op { op, inputs, .. } = &self.entry().source else { return None };
        Some((Op::clone(op), inputs.iter().map(|&id| self.program.value(id)).collect()))
    }

    /// The value before any casts between floats.
    pub fn uncast(mut self) -> Value<'p> {
        while let Some((Op::Cast { .. }, inputs)) = self.exact_origin()
            && self.dtype().is_float()
            && inputs[0].dtype().is_float()
        {
            self = inputs[0];
        }
        self
    }

    /// As `at_owner`, or else in secret.
    pub fn rather_at_owner(self) -> Result<Value<'p>> {
        Ok(self.at_owner()?.unwrap_or(self))
    }

    /// The same value, computed in the clear by the one host whose inputs it follows from.
    pub fn at_owner(self) -> Result<Option<Value<'p>>> {
        const LONGEST_CHAIN: usize = 64;
        fn repeat<'p>(value: Value<'p>, host: &Rc<str>) -> Result<Value<'p>> {
            let origin = value.exact_origin().filter(|_| value.class() == Class::Secret);
            let Some((op, inputs)) = origin else { return Ok(value) };
            value.program.once(format!("{} at its owner", value.id), || {
                let inputs: Result<Vec<_>> = inputs.iter().map(|&x| repeat(x, host)).collect();
                value.program.apply_on(Some(host.clone()), op, &inputs?)
            })
        }
        match &self.entry().owner {
            Some((host, depth)) if *depth <= LONGEST_CHAIN => repeat(self, host).map(Some),
            _ => Ok(None),
        }
    }
}
