//! The model as Moose ops, before it has placements: a [`TypedGraph`], and who knows each value of it.
//!
//! Every value has the type that it would have for one example of the symbolic sizes. That gives
//! ranks and dtypes. A length is only relied on through [`Value::length`], which has each run check it.

use std::cell::{Cell, Ref, RefCell};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use moose_core::typed::{self, Source, TypedGraph, ValueId};
use moose_core::{DType, Element, Op, PlacementId, Result, Tensor, Type, host, shape};

use crate::limits;
use crate::magnitudes::Magnitudes;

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

/// What the typed graph does not say of a value.
#[derive(Clone)]
struct Facts {
    class: Class,
    /// Whether its shape is the same in every run.
    is_steady: bool,
    /// The host that has it in the clear.
    host: Option<Rc<str>>,
    /// The host that could compute it alone, and in how long a chain of ops.
    owner: Option<(Rc<str>, usize)>,
    /// The constant that a sized value is in the example.
    example: Option<ValueId>,
}

impl Facts {
    fn of(class: Class, is_steady: bool) -> Facts {
        Facts { class, is_steady, host: None, owner: None, example: None }
    }
}

#[derive(Default)]
pub struct Program {
    graph: RefCell<TypedGraph>,
    facts: RefCell<HashMap<ValueId, Facts>>,
    /// The placement in `graph` of each host. Ops that have no host are on 0.
    hosts: RefCell<HashMap<Rc<str>, PlacementId>>,
    /// The model's inputs, in their order.
    inputs: RefCell<Vec<ValueId>>,
    /// Booleans that must be true in every run, each with the message for one in which it is not.
    pub checks: RefCell<BTreeMap<usize, &'static str>>,
    /// For each value that is another with its NaNs replaced, that one and the replacement.
    pub imputed: RefCell<HashMap<usize, [usize; 2]>>,
    /// For each value that an encoder looks up, the booleans that say which category it is, and the table.
    pub lookups: RefCell<HashMap<usize, [usize; 2]>>,
    /// The inputs, if they are the columns of a table.
    pub table: RefCell<Vec<usize>>,
    /// The probabilities of classes that trees or normalised sigmoids give.
    pub chances: RefCell<HashSet<usize>>,
    /// For each value that is normalised sigmoids, their axis and their scores.
    pub keys: RefCell<HashMap<usize, (usize, usize)>>,
    /// The inputs that the model calls masks, or gives to attention as one.
    pub masks: RefCell<HashSet<usize>>,
    /// Whether the translation relies on weights that keep more bits than the 64-bit ring has.
    pub needs_fine_weights: Cell<bool>,
    /// The exact sums of each forest as floats, and whether their size suits a fixed-point type.
    pub sums_of_leaves: RefCell<HashMap<usize, bool>>,
    /// The tensors of each value that stands for a sequence.
    pub sequences: RefCell<HashMap<usize, Vec<usize>>>,
    pub quantised: RefCell<crate::quantised::Quantised>,
    /// Whether it has a layer that only networks have, and no op of its own shows that.
    pub is_network: Cell<bool>,
    /// What the user should know about the translation.
    pub notes: RefCell<Vec<&'static str>>,
    magnitudes: RefCell<HashMap<usize, Magnitudes>>,
    rewritten: RefCell<HashMap<(&'static str, ValueId), ValueId>>,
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
    pub fn new() -> Program {
        let program = Program::default();
        program.graph.borrow_mut().folding = limits::FOLDING;
        program
    }

    pub fn graph(&self) -> Ref<'_, TypedGraph> {
        self.graph.borrow()
    }

    pub fn value(&self, id: usize) -> Value<'_> {
        Value { program: self, id }
    }

    fn record(&self, id: ValueId, facts: Facts) -> Value<'_> {
        self.facts.borrow_mut().entry(id).or_insert(facts);
        self.value(id)
    }

    /// Adds the model's next input.
    pub fn input(&self, ty: Type, is_steady: bool, owner: Option<&str>) -> Result<Value<'_>> {
        let id = self.graph.borrow_mut().input(ty)?;
        self.inputs.borrow_mut().push(id);
        let host: Option<Rc<str>> = owner.map(Rc::from);
        let owner = host.clone().map(|host| (host, 0));
        let input = self.record(id, Facts { host, owner, ..Facts::of(Class::Secret, is_steady) });
        limits::check_shape(&input.lengths())?;
        Ok(input)
    }

    /// A constant that the model holds.
    pub fn stored(&self, tensor: Tensor, class: Class) -> Value<'_> {
        limits::allow_for(&mut self.graph.borrow_mut().folding, tensor.len());
        self.constant(tensor, class)
    }

    pub fn constant(&self, tensor: Tensor, class: Class) -> Value<'_> {
        let (mut graph, scalar) = (self.graph.borrow_mut(), tensor.dtype().into());
        let id = match class {
            Class::Literal => graph.constant(tensor, scalar),
            _ => graph.private(tensor),
        };
        self.record(id, Facts::of(class, true))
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
        if op.is_marker() {
            return Ok(self.marker(&op, inputs));
        }
        ensure!(inputs.len() >= op.definition().arity().0, "an input is missing");
        limits::check_padding(&op)?;
        let all: Vec<Facts> = inputs.iter().map(|input| input.facts()).collect();
        let mut facts = derive(&op, &all)?;
        let ids: Vec<ValueId> = inputs.iter().map(|input| input.id).collect();
        let has_sized_shape =
            all[op.operand_count(all.len())..].iter().any(|size| size.class == Class::Sized);
        let (mut graph, on) = (self.graph.borrow_mut(), self.placement(host.as_ref()));
        let id = match facts.class {
            Class::Literal | Class::Weight => {
                graph.fold(&op, &ids, facts.class == Class::Weight)?
            }
            Class::Secret if !has_sized_shape => graph.apply_as_written(&op, on, &ids)?,
            Class::Secret | Class::Sized => {
                let examples = all.iter().zip(&ids).map(|(facts, &id)| facts.example.unwrap_or(id));
                let example = graph.example(&op, &examples.collect::<Vec<_>>())?;
                facts.example = (facts.class == Class::Sized).then_some(example);
                graph.apply_symbolic(&op, on, &ids, example)?
            }
        };
        if self.facts.borrow().contains_key(&id) {
            return Ok(self.value(id));
        }
        let shape = graph[id].shape.as_deref().unwrap_or_default();
        limits::check_shape(shape)?;
        if facts.class != Class::Secret {
            ensure!(
                graph[facts.example.unwrap_or(id)].constant().is_some(),
                "a constant of shape {} would grow past the limit of {} elements; make it an input, or store it in the model",
                shape::Tuple(shape),
                graph.folding.largest.min(graph.folding.budget)
            );
            limits::check_memory(shape::size(shape), facts.class)?;
        }
        facts.host = host.filter(|_| graph[id].constant().is_none());
        Ok(self.record(id, facts))
    }

    /// Adds a marker of a [loop](crate::control). A public one has its first value as its example.
    fn marker<'p>(&'p self, op: &Op, inputs: &[Value<'p>]) -> Value<'p> {
        let (like, is_public) = match *op {
            Op::Loop { .. } => (self.scalar(0i64), true),
            Op::Carry => (inputs[1], inputs[2].number() == Some(1.0)),
            Op::Result { index } => {
                (self.value(inputs[0].typed().inputs()[2 + index as usize]), false)
            }
            // As a float, an end passes on what its results need.
            _ => (self.scalar(0f32), false),
        };
        let class = if is_public { Class::Sized } else { Class::Secret };
        let example = is_public.then(|| like.facts().example.unwrap_or(like.id));
        let (ids, ty) =
            (inputs.iter().map(|x| x.id).collect(), (like.dtype().into(), like.lengths()));
        let id = self.graph.borrow_mut().marker(op, 0, ids, ty);
        self.record(id, Facts { example, ..Facts::of(class, like.is_steady()) })
    }

    fn placement(&self, host: Option<&Rc<str>>) -> PlacementId {
        let mut hosts = self.hosts.borrow_mut();
        let next = hosts.len() + 1;
        host.map_or(0, |host| *hosts.entry(host.clone()).or_insert(next))
    }

    /// Records that a pass has put `new` in the place of `old`.
    pub fn inherit(&self, new: Value, old: Value) {
        let (mut chances, mut sums) = (self.chances.borrow_mut(), self.sums_of_leaves.borrow_mut());
        if chances.contains(&old.id) {
            chances.insert(new.id);
        }
        if let Some(&is_usual) = sums.get(&old.id) {
            sums.insert(new.id, is_usual);
        }
    }

    pub fn note(&self, note: &'static str) {
        let mut notes = self.notes.borrow_mut();
        if !notes.contains(&note) {
            notes.push(note);
        }
    }
}

/// Who knows the result of `op`, given who knows its `inputs`.
fn derive(op: &Op, inputs: &[Facts]) -> Result<Facts> {
    let (operands, sizes) = inputs.split_at(op.operand_count(inputs.len()));
    let has = |all: &[Facts], class| all.iter().any(|facts| facts.class == class);
    ensure!(
        !has(sizes, Class::Secret),
        "a shape or position depends on secret data; it must be a constant"
    );
    if *op == Op::Shape {
        let class = if operands[0].is_steady { Class::Literal } else { Class::Sized };
        return Ok(Facts::of(class, true));
    }
    let class = match (has(operands, Class::Weight), has(inputs, Class::Sized)) {
        _ if has(operands, Class::Secret) => Class::Secret,
        (true, true) => Class::Secret,
        (true, false) => Class::Weight,
        (false, true) => Class::Sized,
        (false, false) => Class::Literal,
    };
    let is_steady = operands.iter().all(|facts| facts.is_steady) && !has(sizes, Class::Sized);

    let mut private = operands.iter().filter(|x| matches!(x.class, Class::Secret | Class::Weight));
    let first = private.next().and_then(|facts| facts.owner.clone());
    let owner = private.fold(first, |owner, facts| {
        let ((host, depth), (other, other_depth)) = (owner?, facts.owner.as_ref()?);
        (host == *other).then_some((host, depth.max(*other_depth)))
    });
    let owner = owner.map(|(host, depth)| (host, depth + 1));
    Ok(Facts { owner, ..Facts::of(class, is_steady) })
}

impl<'p> Value<'p> {
    fn typed(self) -> Ref<'p, typed::Value> {
        Ref::map(self.program.graph(), |graph| &graph[self.id])
    }

    fn facts(self) -> Facts {
        self.program.facts.borrow()[&self.id].clone()
    }

    pub fn class(self) -> Class {
        self.facts().class
    }

    /// Whether everyone knows it in each run.
    pub fn is_public(self) -> bool {
        matches!(self.class(), Class::Literal | Class::Sized)
    }

    /// Whether its shape is the same in every run.
    pub fn is_steady(self) -> bool {
        self.facts().is_steady
    }

    pub fn dtype(self) -> DType {
        self.typed().scalar.dtype
    }

    pub fn is_float(self) -> bool {
        self.dtype().is_float()
    }

    /// Its shape in the example.
    pub fn lengths(self) -> Vec<usize> {
        self.typed().shape.clone().unwrap_or_default()
    }

    pub fn rank(self) -> usize {
        self.typed().shape.as_ref().map_or(0, Vec::len)
    }

    /// Its position among the model's inputs, if it is one.
    pub fn position(self) -> Option<usize> {
        self.program.inputs.borrow().binary_search(&self.id).ok()
    }

    /// Its elements, unless it is secret. Those of a sized value are the example's.
    pub fn elements(self) -> Option<Tensor> {
        self.program.graph()[self.facts().example.unwrap_or(self.id)].constant().cloned()
    }

    /// Its elements, if they are the same in every run.
    pub fn tensor(self) -> Option<Tensor> {
        self.typed().constant().filter(|tensor| tensor.dtype() != DType::String).cloned()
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

    /// The same constant as a weight, of which the graph shows only that it is within `bound`.
    pub fn within(self, bound: f64) -> Value<'p> {
        let Some(tensor) = self.tensor() else { return self };
        let copy = self.program.constant(tensor, Class::Weight);
        let magnitudes = Magnitudes { least: 0.0, largest: bound };
        self.program.magnitudes.borrow_mut().insert(copy.id, magnitudes);
        copy
    }

    /// The host that has it in the clear.
    pub fn host(self) -> Option<Rc<str>> {
        self.facts().host
    }

    /// The host that could compute it alone.
    pub fn owner(self) -> Option<Rc<str>> {
        self.facts().owner.map(|(host, _)| host)
    }

    /// The op that makes it and that op's inputs, seen through casts between floats.
    pub fn origin(self) -> Option<(Op, Vec<Value<'p>>)> {
        self.uncast().exact_origin()
    }

    pub fn exact_origin(self) -> Option<(Op, Vec<Value<'p>>)> {
        let Source::Op { op, inputs, .. } = &self.typed().source else { return None };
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

    /// What `rewrite` makes of it. A pass that goes back through the graph does each value once,
    /// since there may be exponentially many paths to it.
    pub fn once(
        self,
        pass: &'static str,
        rewrite: impl FnOnce() -> Result<Value<'p>>,
    ) -> Result<Value<'p>> {
        if let Some(&id) = self.program.rewritten.borrow().get(&(pass, self.id)) {
            return Ok(self.program.value(id));
        }
        let value = rewrite()?;
        self.program.rewritten.borrow_mut().insert((pass, self.id), value.id);
        Ok(value)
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
            value.once("at its owner", || {
                let inputs: Result<Vec<_>> = inputs.iter().map(|&x| repeat(x, host)).collect();
                value.program.apply_on(Some(host.clone()), op, &inputs?)
            })
        }
        match &self.facts().owner {
            Some((host, depth)) if *depth <= LONGEST_CHAIN => repeat(self, host).map(Some),
            _ => Ok(None),
        }
    }
}
