//! Vectors that are described first and written to the typed graph later, if a result needs them.
//!
//! Each has a [`Place`], and [`Vectors::landing`] alone decides where an op runs. So nothing reaches a host but
//! through [`Vectors::open`].

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::arguments::Arguments;
use super::moves::Move;
use super::private::ensure_one_draw;
use super::ranges::{self, Range};
use super::total::Privacy;
use super::unique::Claim;
use crate::shape::size;
use crate::table::{Part, TextIdentity};
use crate::typed::{Location, TypedGraph, ValueId};
use crate::{DType, Element, Graph, HostId, NodeId, Op, PlacementId, Result, Scalar};
use crate::{Tensor, Type, host};

/// Constants up to this size are worked out at once. It allows for the fingerprints of any categories.
const MOST_FOLDED: usize = 1 << 17;

/// A value for each row, or a scalar that stands for every row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Vector(pub usize);

/// Who has a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    Public,
    Host(HostId),
    Secret,
}

/// How a vector was made, where that lets a later op be done earlier or be left out.
#[derive(Clone, Debug)]
pub(super) enum Form {
    Plain,
    Moved(Vector, Move),
    /// The second where the first is true, and else the third.
    Choice([Vector; 3]),
    /// One after another, each with its rows.
    Stacked(Vec<(Vector, usize)>),
    /// Texts, of which only those matter that their owner's mask keeps.
    Kept(Vector, Vector),
    /// Whether all of these are true.
    All(Vec<Vector>),
    /// Floats that are these integers over a constant.
    Ratio(Vector, f64),
}

#[derive(Clone, Debug)]
pub(super) enum Source {
    Given(ValueId),
    Part(Part),
    Constant(Tensor),
    Op(Op, Vec<Vector>),
    /// A vector of any place, on this one's host.
    Opened(Vector),
    /// The same values, with another form or range.
    Alias(Vector),
}

#[derive(Clone)]
struct Entry {
    source: Source,
    on: PlacementId,
    node: NodeId,
    place: Place,
    dtype: DType,
    shape: Vec<usize>,
    range: Range,
    form: Form,
}

/// Every vector so far. Equal ones are one.
pub(super) struct Vectors {
    pub graph: Arc<Graph>,
    /// The placement of the relational op that is being lowered, and that op.
    pub on: Cell<PlacementId>,
    pub node: Cell<NodeId>,
    /// What tells a client's texts apart in that op, if it has no choice.
    pub texts: Cell<Option<TextIdentity>>,
    pub arguments: Arguments,
    entries: RefCell<Vec<Entry>>,
    known: RefCell<HashMap<String, Vector>>,
    written: RefCell<HashMap<Vector, ValueId>>,
    /// The checks that the next result must pass.
    checks: RefCell<Vec<Vector>>,
    /// The keys that it must also check to be unique.
    pub claims: RefCell<Vec<Claim>>,
    pub privacy: Privacy,
}

impl Vectors {
    pub fn new(graph: Arc<Graph>) -> Vectors {
        let (on, node, texts, arguments) = Default::default();
        let (entries, known, written, checks, claims) = Default::default();
        let privacy = Privacy::new(&graph);
        Vectors {
            graph,
            on,
            node,
            texts,
            arguments,
            entries,
            known,
            written,
            checks,
            claims,
            privacy,
        }
    }

    fn read<T>(&self, x: Vector, field: impl FnOnce(&Entry) -> T) -> T {
        field(&self.entries.borrow()[x.0])
    }

    pub fn source(&self, x: Vector) -> Source {
        self.read(x, |it| it.source.clone())
    }

    pub fn place(&self, x: Vector) -> Place {
        self.read(x, |it| it.place)
    }

    pub fn dtype(&self, x: Vector) -> DType {
        self.read(x, |it| it.dtype)
    }

    /// Its length, unless it is a scalar.
    pub fn rows(&self, x: Vector) -> Option<usize> {
        self.read(x, |it| it.shape.first().copied())
    }

    /// What its integers lie in, even those of absent rows and nulls.
    pub fn range(&self, x: Vector) -> Range {
        self.read(x, |it| it.range)
    }

    /// Its form, and the placement that it got that on.
    pub fn form(&self, x: Vector) -> (Form, PlacementId) {
        self.read(x, |it| (it.form.clone(), it.on))
    }

    /// The vector that it is an alias of, or else itself.
    pub fn original(&self, x: Vector) -> Vector {
        self.read(x, |it| if let Source::Alias(of) = it.source { of } else { x })
    }

    pub fn as_constant(&self, x: Vector) -> Option<Tensor> {
        match self.source(x) {
            Source::Constant(tensor) => Some(tensor),
            Source::Alias(of) => self.as_constant(of),
            _ => None,
        }
    }

    pub fn is_positions(&self, x: Vector) -> bool {
        self.read(x, |it| matches!(it.source, Source::Op(Op::Positions { .. }, _)))
    }

    fn add_entry(&self, key: String, entry: impl FnOnce() -> Entry) -> Vector {
        if let Some(&known) = self.known.borrow().get(&key) {
            return known;
        }
        let entry = entry();
        let vector = Vector(self.entries.borrow().len());
        self.entries.borrow_mut().push(entry);
        self.known.borrow_mut().insert(key, vector);
        vector
    }

    fn entry(&self, source: Source, place: Place, dtype: DType, shape: Vec<usize>) -> Entry {
        let (on, node, range) = (self.on.get(), self.node.get(), ranges::of_dtype(dtype));
        Entry { source, on, node, place, dtype, shape, range, form: Form::Plain }
    }

    pub fn constant(&self, tensor: Tensor) -> Vector {
        let (dtype, shape) = (tensor.dtype(), tensor.shape().to_vec());
        let key = match tensor.elements::<String>() {
            Some(texts) => format!("{shape:?} {texts:?}"),
            None => format!("{shape:?} {dtype} {}", blake3::hash(&host::to_bytes(&tensor))),
        };
        self.add_entry(key, || Entry {
            range: ranges::of_constant(&tensor),
            ..self.entry(Source::Constant(tensor), Place::Public, dtype, shape)
        })
    }

    pub fn scalar<T: Element>(&self, value: T) -> Vector {
        self.constant(Tensor::scalar(value))
    }

    /// A value that the typed graph has already.
    pub fn given(&self, value: ValueId, place: Place, dtype: DType, shape: Vec<usize>) -> Vector {
        self.add_entry(format!("given {value}"), || {
            self.entry(Source::Given(value), place, dtype, shape)
        })
    }

    /// A part of what the op `load` reads.
    pub fn part(&self, load: NodeId, part: Part, dtype: DType, rows: usize) -> Vector {
        let on = self.graph.nodes()[load].on;
        let place = if on < self.graph.hosts().len() { Place::Host(on) } else { Place::Secret };
        self.add_entry(format!("{part:?} {load}"), || Entry {
            on,
            node: load,
            ..self.entry(Source::Part(part), place, dtype, vec![rows])
        })
    }

    /// `x`, a part that the planner gives to every member.
    pub fn at_every_member(&self, x: Vector) -> Vector {
        let own = self.read(x, Entry::clone);
        self.add_entry(format!("every {x:?}"), || Entry { place: Place::Public, ..own })
    }

    /// The load and the part that `x` is.
    pub fn as_part(&self, x: Vector) -> Option<(NodeId, Part)> {
        match self.read(x, |it| (it.node, it.source.clone())) {
            (load, Source::Part(part)) => Some((load, part)),
            (_, Source::Alias(of)) => self.as_part(of),
            _ => None,
        }
    }

    /// What `x` is the result of `op` on, if it is one.
    pub fn operand_of(&self, x: Vector, op: &Op) -> Option<Vector> {
        self.read(x, |it| match &it.source {
            Source::Op(own, inputs) if own == op => inputs.first().copied(),
            Source::Alias(of) => self.operand_of(*of, op),
            _ => None,
        })
    }

    fn alias(&self, x: Vector, form: Form, range: Range) -> Vector {
        self.add_entry(format!("{x:?} {form:?} {range:?} {}", self.on.get()), || Entry {
            source: Source::Alias(x),
            on: self.on.get(),
            form,
            range,
            ..self.read(x, Entry::clone)
        })
    }

    pub fn formed(&self, x: Vector, form: Form) -> Vector {
        self.alias(x, form, self.range(x))
    }

    /// `x`, whose integers are known to be in `range`. A client's are checked when they are shared.
    pub fn assume(&self, x: Vector, range: Range) -> Vector {
        let own = self.range(x);
        self.alias(x, Form::Plain, [own[0].max(range[0]), own[1].min(range[1])])
    }

    /// `x` in the clear on the current host.
    pub fn open(&self, x: Vector) -> Vector {
        let (place, own) = (Place::Host(self.on.get()), self.read(x, Entry::clone));
        if own.place == Place::Public {
            return self.formed(x, Form::Plain);
        }
        // What a client sent may be anything.
        let is_trusted = !matches!(own.place, Place::Host(from) if !self.graph.is_trusted(from));
        let range = if is_trusted { own.range } else { ranges::of_dtype(own.dtype) };
        self.add_entry(format!("open {x:?} {place:?}"), || Entry {
            range,
            ..self.entry(Source::Opened(x), place, own.dtype, own.shape)
        })
    }

    /// Runs `work` as if for an op on the placement `on`.
    pub fn on_placement<T>(&self, on: PlacementId, work: impl FnOnce() -> T) -> T {
        let before = self.on.replace(on);
        let result = work();
        self.on.set(before);
        result
    }

    /// Runs `work` where `x` is in the clear, even if that is a client.
    pub fn at_owner<T>(&self, x: Vector, work: impl FnOnce() -> T) -> T {
        let on = if let Place::Host(owner) = self.place(x) { owner } else { self.on.get() };
        self.on_placement(on, work)
    }

    pub fn is_in_secret(&self) -> bool {
        self.graph.placements()[self.on.get()].is_secret()
    }

    /// Where an op on `inputs` runs: at the member that has them all, and otherwise in secret. A client could
    /// give any result, so it only does what needs its texts.
    pub fn landing(&self, inputs: &[Vector]) -> Place {
        if !self.is_in_secret() {
            return Place::Host(self.on.get());
        }
        let places: BTreeSet<Place> = inputs.iter().map(|&x| self.place(x)).collect();
        let private = Vec::from_iter(places.into_iter().filter(|&it| it != Place::Public));
        let has_text =
            self.arguments.are_wanted() || inputs.iter().any(|&x| self.dtype(x) == DType::String);
        match private[..] {
            [] => Place::Public,
            [Place::Host(owner)] if has_text || self.is_member(owner) => Place::Host(owner),
            _ => Place::Secret,
        }
    }

    /// Whether `host` is a member whose word is taken. On a checked placement every owner is a client.
    pub fn is_member(&self, host: HostId) -> bool {
        self.graph.believes(self.on.get(), host)
    }

    /// Whether an op on `inputs` runs in the clear.
    pub fn is_clear(&self, inputs: &[Vector]) -> bool {
        self.landing(inputs) != Place::Secret
    }

    /// The value of `op`. If that is ill-typed, writing it says so.
    pub fn apply(&self, op: Op, inputs: &[Vector]) -> Vector {
        let scalars: Vec<Scalar> = inputs.iter().map(|&x| self.dtype(x).into()).collect();
        let result = op.result_scalar(&scalars).unwrap_or(DType::Bool.into());
        let shapes = Vec::from_iter(inputs.iter().map(|&x| self.read(x, |it| it.shape.clone())));
        let shape = op.result_shape(&Vec::from_iter(shapes.iter().map(Vec::as_slice)));
        let shape = shape.unwrap_or_default();
        let is_public = inputs.iter().all(|&x| self.place(x) == Place::Public);
        let place = match op {
            Op::Shuffle { .. } => Place::Secret,
            Op::NoisePart { .. } if self.is_in_secret() => Place::Secret,
            Op::Positions { .. } | Op::Repeat { .. } if is_public => Place::Public,
            _ if is_public && op.has_value() && size(&shape) <= MOST_FOLDED => {
                let constants: Option<Vec<_>> =
                    inputs.iter().map(|&x| self.as_constant(x)).collect();
                let constants = constants.filter(|_| host::is_reproducible(&op, result));
                match constants.and_then(|it| host::evaluate(&op, &it, result).ok()) {
                    Some(folded) => return self.constant(folded),
                    None => self.landing(inputs),
                }
            }
            _ => self.landing(inputs),
        };
        let on = if let Place::Host(host) = place { host } else { self.on.get() };
        let is_anywhere = matches!(op, Op::Positions { .. });
        let key = format!("{op:?} {inputs:?} {:?}", (!is_anywhere).then_some(on));
        self.add_entry(key, || {
            let operands = Vec::from_iter(inputs.iter().map(|&x| self.range(x)));
            let rows = shapes.first().and_then(|it| it.first().copied()).unwrap_or(1);
            let range = ranges::of_op(&op, &operands, rows, result.dtype);
            let source = Source::Op(op, inputs.to_vec());
            Entry { on, range, ..self.entry(source, place, result.dtype, shape) }
        })
    }

    /// Fails the run, with `message`, if `is_wrong` is true in any row.
    pub fn forbid(&self, is_wrong: Vector, message: &str) {
        if !self.is_always(is_wrong, false) {
            let check = Op::Check { message: message.into(), tell: None };
            let check = self.apply(check, &[self.not(is_wrong)]);
            self.checks.borrow_mut().push(check);
        }
    }

    /// Runs `work`, which then neither adds nor settles any check.
    pub fn unchecked<T>(&self, work: impl FnOnce() -> T) -> T {
        let (checks, claims) = (self.checks.take(), self.claims.take());
        let result = work();
        self.checks.replace(checks);
        self.claims.replace(claims);
        result
    }

    pub fn inputs(&self, x: Vector) -> Vec<Vector> {
        self.read(x, |it| match it.source {
            Source::Op(_, ref inputs) => inputs.clone(),
            Source::Opened(of) | Source::Alias(of) => vec![of],
            _ => vec![],
        })
    }

    /// Adds `results` to `typed`, with all that they need and the checks so far. With `inside`, all ops are
    /// made for that one, so that they stay in its loop.
    pub fn write(
        &self,
        typed: &mut TypedGraph,
        results: &[Vector],
        inside: Option<NodeId>,
    ) -> Result<Vec<ValueId>> {
        let (mut pending, mut missing) = ([results, &self.checks.take()].concat(), BTreeSet::new());
        while let Some(x) = pending.pop() {
            if !self.written.borrow().contains_key(&x) && missing.insert(x) {
                pending.extend(self.inputs(x));
            }
        }
        let reader = typed.node;
        for x in missing {
            let entry = self.read(x, Entry::clone);
            let is_loaded = matches!(entry.source, Source::Part(_));
            typed.node = inside.filter(|_| !is_loaded).unwrap_or(entry.node);
            let value = self.vet(x).and_then(|()| self.write_one(typed, &entry));
            let value = value.map_err(|it| it.at(entry.node, self.graph.label(entry.node)))?;
            self.written.borrow_mut().insert(x, value);
        }
        typed.node = reader;
        Ok(results.iter().map(|x| self.written.borrow()[x]).collect())
    }

    /// Tables hold floats, whatever the graph's tensors do.
    fn location(&self, on: PlacementId) -> Location {
        let is_secret = self.graph.placements()[on].is_secret();
        Location { on, secret: is_secret.then_some(DType::Float64.into()), is_host: !is_secret }
    }

    fn write_one(&self, typed: &mut TypedGraph, entry: &Entry) -> Result<ValueId> {
        let (at, value) = (self.location(entry.on), |x: Vector| self.written.borrow()[&x]);
        match entry.source {
            Source::Given(value) => Ok(value),
            Source::Alias(x) => Ok(value(x)),
            Source::Constant(ref tensor) => Ok(typed.constant(tensor.clone(), entry.dtype.into())),
            Source::Opened(x) => typed.apply(&Op::Identity, at, &[value(x)]),
            Source::Part(part) => {
                ensure!(
                    entry.place != Place::Secret || entry.dtype != DType::String,
                    "the texts of a data set are secret, so they can only be compared, sorted, joined, grouped and released"
                );
                let ty = Type { scalar: entry.dtype.into(), shape: entry.shape.clone() };
                typed.table_part(part, ty)
            }
            Source::Op(ref op, ref inputs) if entry.place == Place::Secret => {
                let inputs = inputs.iter().map(|&x| self.shared(typed, x, at));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let value = typed.apply(op, at, &inputs)?;
                if let Op::Shuffle { .. } = op {
                    ensure_one_shuffle(typed, op, value)?;
                }
                ensure_one_draw(typed, value).map(|()| value)
            }
            Source::Op(ref op, ref inputs) => {
                let is_here = |&x: &Vector| [Place::Public, entry.place].contains(&self.place(x));
                ensure!(inputs.iter().all(is_here), "`{}` would reveal its input", op.name());
                let made =
                    typed.apply(op, at, &Vec::from_iter(inputs.iter().map(|&x| value(x))))?;
                ensure_one_draw(typed, made).map(|()| made)
            }
        }
    }

    /// `x` as an operand on a secret placement, in no more bits than its range needs.
    fn shared(&self, typed: &mut TypedGraph, x: Vector, at: Location) -> Result<ValueId> {
        let (value, [min, max]) = (self.written.borrow()[&x], self.range(x));
        let (at, is_claimed) = match self.place(x) {
            Place::Host(host) if self.graph.believes(at.on, host) => (self.location(host), false),
            place => (at, matches!(place, Place::Host(_))),
        };
        // Even a wide range is a claim, from which later ops work out narrow ones.
        let is_bounded = ranges::is_narrow([min, max])
            || (is_claimed && [min, max] != ranges::of_dtype(DType::Int64));
        let is_public = self.is_positions(x) || typed[value].constant().is_some();
        if self.dtype(x) != DType::Int64 || !is_bounded || is_public {
            return Ok(value);
        }
        typed.apply(&Op::Within { min: min as i64, max: max as i64, is_claimed }, at, &[value])
    }
}

/// Vectors of one table line up only if they share its shuffle, which a new stage or iteration draws again.
fn ensure_one_shuffle(typed: &TypedGraph, shuffle: &Op, value: ValueId) -> Result<()> {
    let is_same = |it: &crate::typed::Value| matches!(&it.source, crate::typed::Source::Op { op, .. } if **op == *shuffle);
    ensure!(
        typed.values().iter().position(is_same) == Some(value),
        "a table with no order is read in a loop and after it, or on both sides of a `select`; sort it first"
    );
    Ok(())
}
