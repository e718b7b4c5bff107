//! Walks a model's nodes, and lists all that cannot be translated.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use moose_core::{DType, Op, Result, Tensor, Type, closest, host, shape};

use crate::model::{Dimension, Model, Port};
use crate::node::Node;
use crate::program::{Class, Program, Source, Value};
use crate::scale::Magnitudes;
use crate::tensors::Reader;
use crate::{ops, proto};

/// What to translate, and for whom.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For each input, the host that has it in the clear, if one does. Only there can a float be
    /// NaN, and only from there are the splits of trees exact.
    pub owners: Vec<Option<String>>,
    /// The outputs to compute. By default, all.
    pub outputs: Vec<String>,
    /// Whether to compute only the predicted class.
    pub label_only: bool,
    /// Examples of symbolic sizes, by name, where the usual ones do not suit the model.
    pub sizes: BTreeMap<String, usize>,
    /// Real values of each input, or of none. They show how far tiny ones must be scaled up.
    pub sample: Vec<Tensor>,
}

/// An output of a translated model.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its name in the model.
    pub name: String,
    /// Its element type there, with int64 for strings.
    pub dtype: DType,
    /// The strings that its integers stand for, if the model's classes are strings.
    pub classes: Option<Vec<String>>,
    pub(crate) value: usize,
}

/// A model as Moose ops, ready to join a graph.
pub struct Translation {
    /// The model's inputs.
    pub inputs: Vec<Port>,
    /// The outputs that are computed.
    pub outputs: Vec<Output>,
    pub(crate) program: Program,
    /// What the model calls each value.
    pub(crate) names: HashMap<usize, String>,
    /// The typical size of each input in the sample.
    pub(crate) sampled: Vec<f64>,
}

impl Port {
    /// A shape that this input could have: `sizes` where they name an axis, and otherwise `batch`
    /// rows of 128 tokens or of pictures of 224 by 224.
    pub fn example(&self, sizes: &BTreeMap<String, usize>, batch: usize) -> Vec<usize> {
        let is_channels_last = matches!(self.shape[..], [_, _, _, Dimension::Fixed(..=4)]);
        let length = |(axis, dimension): (usize, &Dimension)| match (dimension, self.shape.len()) {
            (Dimension::Fixed(len), _) => *len,
            (Dimension::Symbolic(name), _) if sizes.contains_key(name) => sizes[name],
            _ if axis == 0 => batch,
            (_, 4) if axis == 1 && !is_channels_last => 3,
            (_, 4) => 224,
            _ => 128,
        };
        self.shape.iter().enumerate().map(length).collect()
    }
}

impl Model {
    /// Translates the nodes that the chosen outputs need, or lists all that cannot be.
    pub fn translate(&self, options: &Options) -> Result<Translation> {
        // With two rows the batch is not mistaken for an axis of length 1, but some models take only one.
        self.translate_for(options, 2).or_else(|_| self.translate_for(options, 1))
    }

    fn translate_for(&self, options: &Options, batch: usize) -> Result<Translation> {
        let (inputs, program) = (self.inputs()?, Program::default());
        let all = self.outputs();
        let wanted = match &options.outputs[..] {
            [] => all.clone(),
            chosen => chosen.iter().map(String::as_str).collect(),
        };
        ensure!(!wanted.is_empty(), "the model has no outputs");
        if let Some(unknown) = options.outputs.iter().find(|name| !all.contains(&name.as_str())) {
            bail!("the model has no output {unknown:?}; {}", closest(unknown, all).escape_debug());
        }
        let (nodes, needed) = self.needed_for(&wanted);
        let mut walk = Walk {
            model: self,
            program: &program,
            reader: Reader::new(self.path.as_deref()),
            needed,
            values: HashMap::new(),
            classes: HashMap::new(),
            names: HashMap::new(),
        };
        for (position, port) in inputs.iter().enumerate() {
            let ty = Type { scalar: port.dtype.into(), shape: port.example(&options.sizes, batch) };
            shape::check(&ty.shape)
                .map_err(|error| error.within(format!("input {:?}", port.name)))?;
            let is_steady = port.shape.iter().all(|axis| matches!(axis, Dimension::Fixed(_)));
            let owner = options.owners.get(position).and_then(Option::as_deref);
            walk.values.insert(&port.name, Some(program.input(position, ty, is_steady, owner)));
        }
        for stored in self.graph.initializer.iter().filter(|t| walk.needed.contains(t.name())) {
            let tensor = walk.reader.read(stored);
            let tensor =
                tensor.map_err(|error| error.within(format!("weight {:?}", stored.name())))?;
            let class = if is_learnt(&tensor) { Class::Weight } else { Class::Literal };
            walk.values.insert(stored.name(), Some(program.stored(tensor, class)));
        }
        walk.run(&nodes)?;
        let mut outputs = Vec::new();
        for name in wanted {
            let Some(Some(value)) = walk.values.get(name) else {
                bail!("no node makes the output {name:?}")
            };
            ensure!(value.dtype() != DType::String, "output {name:?}: strings are not supported");
            let classes = walk.classes.get(name).cloned();
            outputs.push(Output {
                name: name.into(),
                dtype: value.dtype(),
                classes,
                value: value.id,
            });
        }
        if options.label_only {
            outputs = vec![label(&program, outputs)?];
        }
        let mut names = walk.names;
        // An id would count the values that were left out, and so tell of them.
        for (number, (&id, about)) in program.checks.borrow().iter().enumerate() {
            names.insert(id, format!("{about} ({number})"));
        }
        let sampled = options.sample.iter().map(|input| Magnitudes::of(input).median).collect();
        Ok(Translation { inputs, outputs, program, names, sampled })
    }

    /// The nodes and the tensors that `outputs` follow from.
    fn needed_for<'m>(&'m self, outputs: &[&'m str]) -> (Vec<&'m proto::Node>, HashSet<&'m str>) {
        let mut needed: HashSet<&str> = outputs.iter().copied().collect();
        let mut nodes = Vec::new();
        for node in self.graph.node.iter().rev() {
            if node.output.iter().any(|name| needed.contains(name.as_str())) {
                needed
                    .extend(node.input.iter().map(String::as_str).filter(|name| !name.is_empty()));
                nodes.push(node);
            }
        }
        nodes.reverse();
        (nodes, needed)
    }
}

/// Whether an initializer may have been learnt. Some exporters store the numbers of formulas there
/// too, and those are told by their values: a mask's, or a small whole number, its root or their inverses.
pub(crate) fn is_learnt(tensor: &Tensor) -> bool {
    // Shapes and indices are never this narrow, and quantised weights are.
    if tensor.dtype().is_integer() && tensor.dtype().size() <= 2 {
        return tensor.len() > 1;
    }
    if !tensor.dtype().is_float() || !tensor.shape().is_empty() {
        return tensor.dtype().is_float() && !tensor.is_empty();
    }
    let x = host::to::<f64>(tensor)[0];
    let is_whole = |y: f64| y <= 1024.0 && (y - y.round()).abs() <= 3e-7 * y;
    !(is_whole(x * x) || is_whole(1.0 / (x * x)) || x.abs() > 1e30)
}

/// The model's own label, or else the position of its highest score.
fn label(program: &Program, mut outputs: Vec<Output>) -> Result<Output> {
    if let Some(position) = outputs.iter().position(|output| !output.dtype.is_float()) {
        return Ok(outputs.swap_remove(position));
    }
    let [scores] = &outputs[..] else {
        bail!("the model has several outputs and no label; choose the one with the scores")
    };
    let scores = program.value(scores.value);
    let has_classes = scores.entry().ty.shape.last().is_some_and(|&len| len > 1);
    ensure!(has_classes && scores.rank() > 1, "the model gives one score, so it has no label");
    // These keep the order, and their rounding could only make ties.
    let scores = match scores.origin() {
        Some((Op::Softmax { axis } | Op::LogSoftmax { axis }, inputs))
            if inputs.len() == 1 && scores.axis(axis)? == scores.rank() - 1 =>
        {
            inputs[0]
        }
        _ => scores,
    };
    Ok(Output {
        name: "label".into(),
        dtype: DType::Int64,
        classes: None,
        value: scores.argmax(-1)?.id,
    })
}

struct Walk<'m, 'p> {
    model: &'m Model,
    program: &'p Program,
    reader: Reader<'m>,
    needed: HashSet<&'m str>,
    /// Each tensor so far, or `None` if it follows from a refused node.
    values: HashMap<&'m str, Option<Value<'p>>>,
    classes: HashMap<&'m str, Vec<String>>,
    names: HashMap<usize, String>,
}

impl<'m> Walk<'m, '_> {
    fn run(&mut self, nodes: &[&'m proto::Node]) -> Result<()> {
        let mut refused: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
        for node in nodes {
            if let Err(error) = self.translate(node) {
                let name = Some(node.name()).filter(|name| !name.is_empty());
                let name = name.or(node.output.first().map(String::as_str)).unwrap_or_default();
                let kind = (node.op_type().escape_debug().to_string(), error.message);
                refused.entry(kind).or_default().push(format!("{name:?}"));
            }
            for name in &node.output {
                self.values.entry(name).or_insert(None);
            }
        }
        let count: usize = refused.values().map(Vec::len).sum();
        let lines = refused
            .iter()
            .map(|((op, why), names)| format!("\n  {op} {}: {why}", names.join(", ")));
        ensure!(
            count == 0,
            "{count} of the model's nodes cannot be run:{}",
            lines.collect::<String>()
        );
        Ok(())
    }

    fn translate(&mut self, proto: &'m proto::Node) -> Result<()> {
        let (translate, opset) = ops::find(proto, &self.model.opsets)?;
        let mut inputs = Vec::new();
        for name in &proto.input {
            match self.values.get(name.as_str()) {
                _ if name.is_empty() => inputs.push(None),
                Some(None) => return Ok(()),
                Some(value) => inputs.push(*value),
                None => bail!("no earlier node makes its input {name:?}"),
            }
        }
        let classes = proto.input.iter().find_map(|name| self.classes.get(name.as_str())).cloned();
        let keeps_classes =
            ["Identity", "Reshape", "Flatten", "Squeeze", "Cast"].contains(&proto.op_type());
        let has_strings = inputs.iter().flatten().any(|input| input.dtype() == DType::String);
        ensure!(
            (classes.is_none() || keeps_classes)
                && (!has_strings || proto.op_type() == "ArrayFeatureExtractor"),
            "strings are supported only as class labels"
        );
        let (program, reader, classes) = (self.program, &self.reader, RefCell::new(classes));
        let node =
            Node { program, proto, reader, opset, inputs, further: RefCell::default(), classes };
        let first = translate(&node)?;
        let mut results = [first].into_iter().chain(node.further.take());
        for (position, name) in proto.output.iter().enumerate() {
            let Some(value) = results.next() else {
                ensure!(
                    !self.needed.contains(name.as_str()),
                    "output {} is not supported",
                    position + 1
                );
                continue;
            };
            let is_new = self.values.insert(name, Some(value)).is_none();
            ensure!(is_new || name.is_empty(), "the tensor {name:?} is made twice");
            self.names.entry(value.id).or_insert_with(|| name.clone());
        }
        self.classes.extend(proto.output.first().map(String::as_str).zip(node.classes.take()));
        Ok(())
    }
}

impl Translation {
    /// What the user should know about how the model was translated.
    pub fn notes(&self) -> Vec<&'static str> {
        self.program.notes.borrow().clone()
    }

    /// Whether the graph shows which columns some step picks.
    pub fn shows_columns(&self) -> bool {
        let live = self.live().into_iter().map(|id| self.program.value(id));
        let mut picks = live.filter_map(Value::picked_columns);
        picks.any(|(from, _)| from.class() == Class::Secret)
    }

    /// The number of weights.
    pub fn weight_count(&self) -> usize {
        let live = self.live().into_iter().map(|id| self.program.value(id).entry());
        live.filter(|entry| entry.class == Class::Weight)
            .map(|entry| shape::size(&entry.ty.shape))
            .sum()
    }

    /// The values that the outputs and checks need, each after its inputs.
    pub(crate) fn live(&self) -> Vec<usize> {
        self.reached(|_| true)
    }

    /// As `live`, going back only through the ops that `follows`.
    pub(crate) fn reached(&self, follows: impl Fn(&Op) -> bool) -> Vec<usize> {
        let entries = self.program.entries.borrow();
        let mut is_live = vec![false; entries.len()];
        self.outputs.iter().for_each(|output| is_live[output.value] = true);
        self.program.checks.borrow().keys().for_each(|&check| is_live[check] = true);
        for id in (0..entries.len()).rev() {
            if let (true, Source::Op { op, inputs, .. }) = (is_live[id], &entries[id].source)
                && follows(op)
            {
                inputs.iter().for_each(|&input| is_live[input] = true);
            }
        }
        (0..entries.len()).filter(|&id| is_live[id]).collect()
    }
}
