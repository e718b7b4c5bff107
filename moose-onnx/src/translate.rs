//! Walks a model's nodes, and lists all that cannot be translated.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use moose_core::{DType, Fixed, Result, Tensor, Type, closest, host, shape};

use crate::control::sequence;
use crate::label::label;
use crate::model::{Dimension, Model, Port};
use crate::node::Node;
use crate::program::{Class, Program, Value};
use crate::roots::{Exit, Roots};
use crate::tensors::Reader;
use crate::{advice, affine, mask, ops, order, picks, proto, texts, undefined};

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
    /// Whether to compute in floats even if the model shows that fixed point is right for it.
    pub floats: bool,
}

/// An output of a translated model.
#[derive(Clone, Debug)]
pub struct Output {
    /// Its name in the model.
    pub name: String,
    /// Its element type there, with int64 for strings.
    pub dtype: DType,
    /// The strings that its integers are positions among, if the model gives strings.
    pub classes: Option<Vec<String>>,
}

/// A model as Moose ops, ready to join a graph.
pub struct Translation {
    /// The model's inputs.
    pub inputs: Vec<Port>,
    /// The outputs that are computed.
    pub outputs: Vec<Output>,
    pub(crate) program: Program,
    /// What the model computes, with its masks as it spells them.
    own: Roots,
    /// The values that it needs in floats, once its masks are booleans.
    live: Vec<usize>,
    /// The number of rows in the example that it was translated for.
    batch: usize,
    pub(crate) insists_on_floats: bool,
}

/// A shape that each input could have: `sizes` where they name an axis, and otherwise `batch` rows
/// of 128 tokens or of pictures of 224 by 224.
fn examples(inputs: &[Port], sizes: &BTreeMap<String, usize>, batch: usize) -> Vec<Vec<usize>> {
    // A name has one size wherever it is used, which is the one for its earliest axis.
    let mut sizes = sizes.clone();
    for axis in 0..inputs.iter().map(|port| port.shape.len()).max().unwrap_or(0) {
        for Port { shape, .. } in inputs {
            let Some(Dimension::Symbolic(name)) = shape.get(axis) else { continue };
            let is_channels_last = matches!(shape[..], [_, _, _, Dimension::Fixed(..=4)]);
            sizes.entry(name.clone()).or_insert(match (axis, shape.len()) {
                (0, _) => batch,
                (1, 4) if !is_channels_last => 3,
                (_, 4) => 224,
                _ => 128,
            });
        }
    }
    let length = |dimension: &Dimension| match dimension {
        Dimension::Fixed(len) => *len,
        Dimension::Symbolic(name) => sizes[name],
    };
    inputs.iter().map(|port| port.shape.iter().map(length).collect()).collect()
}

impl Model {
    /// Translates the nodes that the chosen outputs need, or lists all that cannot be.
    pub fn translate(&self, options: &Options) -> Result<Translation> {
        // With two rows the batch is not mistaken for an axis of length 1, but some models take only one.
        self.translate_for(options, 2).or_else(|_| self.translate_for(options, 1))
    }

    fn translate_for(&self, options: &Options, batch: usize) -> Result<Translation> {
        let (inputs, program) = (self.inputs()?, Program::new());
        let all = self.outputs();
        let wanted = match &options.outputs[..] {
            [] => all.clone(),
            chosen => chosen.iter().map(String::as_str).collect(),
        };
        ensure!(!wanted.is_empty(), "the model has no outputs; list them in its graph");
        if let Some(unknown) = options.outputs.iter().find(|name| !all.contains(&name.as_str())) {
            bail!("the model has no output {unknown:?}; {}", closest(unknown, all).escape_debug());
        }
        let (nodes, needed) = order::needed_for(&self.graph.node, &wanted)?;
        let mut walk = Walk {
            model: self,
            program: &program,
            reader: &Reader::new(self.path.as_deref()),
            needed,
            has_features: picks::has_features(&inputs),
            values: HashMap::new(),
            names: BTreeMap::new(),
            squeezed: HashSet::new(),
        };
        let (shapes, is_table) =
            (examples(&inputs, &options.sizes, batch), picks::is_table(&inputs));
        for (position, (port, shape)) in inputs.iter().zip(shapes).enumerate() {
            let ty = Type { scalar: port.dtype.into(), shape };
            let is_steady = port.shape.iter().all(|axis| matches!(axis, Dimension::Fixed(_)));
            let owner = options.owners.get(position).and_then(Option::as_deref);
            let input = program
                .input(ty, is_steady, owner)
                .map_err(|error| error.within(format!("input {:?}", port.name)))?;
            program.masks.borrow_mut().extend(port.is_mask().then_some(input.id));
            program.table.borrow_mut().extend(is_table.then_some(input.id));
            walk.values.insert(&port.name, Some(input));
        }
        for stored in self.graph.initializer.iter().filter(|t| walk.needed.contains(t.name())) {
            let value = walk.reader.initializer(stored, &program);
            let value =
                value.map_err(|error| error.within(format!("weight {:?}", stored.name())))?;
            walk.values.insert(stored.name(), Some(value));
        }
        walk.run(&nodes)?;
        let mut outputs = Vec::new();
        for name in wanted {
            let Some(Some(value)) = walk.values.get(name) else {
                bail!("no node makes the output {name:?}; {}", advice::CHECK)
            };
            // A sequence comes as an output for each of its tensors.
            let parts = program.sequences.borrow().get(&value.id).cloned();
            let part = |(at, &id): (usize, &usize)| (format!("{name}_{at}"), program.value(id));
            let parts = parts.map(|ids| ids.iter().enumerate().map(part).collect());
            for (name, value) in parts.unwrap_or(vec![(name.to_string(), *value)]) {
                let (classes, value) =
                    texts::output(value).map_err(|it| it.within(format!("output {name:?}")))?;
                outputs.push((Output { name, dtype: value.dtype(), classes }, value));
            }
        }
        if options.label_only {
            outputs = vec![label(outputs)?];
        }
        let exit =
            |(output, value): (_, Value)| (output, Exit { value: value.id, hidden: Vec::new() });
        let (outputs, exits) = outputs.into_iter().map(exit).unzip();
        // Exporters name a step's results after the columns that it reads.
        let names = if is_table { BTreeMap::new() } else { walk.names };
        let own = Roots { outputs: exits, checks: program.checks.take(), names };
        let own = picks::together(&program, undefined::flagged(&program, own)?)?;
        let live = mask::lower(&program, &own, None)?.live(&program);
        Ok(Translation {
            inputs,
            outputs,
            program,
            own,
            live,
            batch,
            insists_on_floats: options.floats,
        })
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

/// The translation of one graph.
pub(crate) struct Walk<'m, 'p> {
    model: &'m Model,
    program: &'p Program,
    pub reader: &'m Reader<'m>,
    pub needed: HashSet<&'m str>,
    /// Whether the model's inputs are matrices of features.
    pub has_features: bool,
    /// Each tensor so far, or `None` if it follows from a refused node.
    values: HashMap<&'m str, Option<Value<'p>>>,

    names: BTreeMap<usize, String>,
    /// The tensors whose number of axes may vary, since a squeeze drops a batch of one.
    squeezed: HashSet<&'m str>,
}

impl<'m, 'p> Walk<'m, 'p> {
    /// The outputs at the positions `wanted` of a graph inside this one, for these `inputs`.
    pub fn subgraph(
        &self,
        graph: &'m proto::Graph,
        inputs: &[Value<'p>],
        wanted: &[usize],
    ) -> Result<Vec<Value<'p>>> {
        let names = wanted.iter().map(|&at| Some(graph.output.get(at)?.name()));
        let names = names.collect::<Option<Vec<_>>>().filter(|_| graph.input.len() == inputs.len());
        let Some(names) = names else {
            bail!("its subgraph's inputs and outputs are not its own; check it with onnx.checker")
        };
        let (nodes, needed) = order::needed_for(&graph.node, &names)?;
        let outer = needed.iter().filter_map(|&name| Some((name, *self.values.get(name)?)));
        let given = graph.input.iter().zip(inputs).map(|(port, &value)| (port.name(), Some(value)));
        let mut walk = Walk {
            values: outer.chain(given).collect(),
            needed,

            names: BTreeMap::new(),
            squeezed: self.squeezed.clone(),
            ..*self
        };
        walk.run(&nodes)?;
        let output = |name: &str| match walk.values.get(name) {
            Some(Some(value)) if value.dtype() == DType::String => {
                bail!("a subgraph cannot give strings; pick the label after it")
            }
            Some(&Some(value)) if walk.squeezed.contains(name) => {
                value.require_rank().map(|()| value)
            }
            Some(&Some(value)) => Ok(value),
            _ => bail!("no node makes the output {name:?}"),
        };
        names.into_iter().map(output).collect()
    }

    fn run(&mut self, nodes: &[&'m proto::Node]) -> Result<()> {
        let mut refused: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
        for node in nodes {
            if let Err(error) = self.translate(node) {
                let kind = (node.op_type().escape_debug().to_string(), error.message);
                refused.entry(kind).or_default().push(format!("{:?}", node.label()));
            }
            for name in &node.output {
                self.values.entry(name).or_insert(None);
            }
        }
        let count: usize = refused.values().map(Vec::len).sum();
        let lacks_advice =
            refused.keys().any(|(_, why)| !why.contains("; ") && !why.contains("supported: "));
        let lines = refused
            .iter()
            .map(|((op, why), names)| format!("\n  {op} {}: {why}", names.join(", ")));
        ensure!(
            count == 0,
            "{count} of the model's nodes cannot be run:{}{}",
            lines.collect::<String>(),
            if lacks_advice { advice::FOR_FAULTS } else { "" }
        );
        Ok(())
    }

    fn translate(&mut self, proto: &'m proto::Node) -> Result<()> {
        let (translate, opset) = ops::find(proto, &self.model.opsets)?;
        for name in proto.reads() {
            match self.values.get(name) {
                Some(Some(_)) => {}
                Some(None) => return Ok(()),
                None => bail!("no node makes its input {name:?}"),
            }
        }
        let value = |name: &String| self.values.get(name.as_str()).filter(|_| !name.is_empty());
        let inputs: Vec<_> = proto.input.iter().map(|name| *value(name)?).collect();
        let (program, walk) = (self.program, &*self);
        let mut node = Node { program, proto, walk, opset, inputs, further: RefCell::default() };
        sequence::check_inputs(&node)?;
        let may_vary_in_rank = self.may_vary_in_rank(&node)?;
        picks::read_columns(&mut node)?;
        let texts = texts::as_integers(&mut node)?;
        picks::conceal(&mut node)?;
        let first = translate(&node)?;
        let Node { further, .. } = node;
        if may_vary_in_rank && !first.is_steady() {
            self.squeezed.extend(proto.output.iter().map(String::as_str));
        }
        let mut results = [first].into_iter().chain(further.take());
        for (position, name) in proto.output.iter().enumerate() {
            let Some(value) = results.next() else {
                ensure!(
                    !self.needed.contains(name.as_str()),
                    "output {} is not supported; call model.eval() before the export",
                    position + 1
                );
                continue;
            };
            let value = texts.as_ref().map_or(Ok(value), |texts| texts.of(value))?;
            let is_new = self.values.insert(name, Some(value)).is_none();
            ensure!(is_new || name.is_empty(), "the tensor {name:?} is made twice");
            if !name.is_empty() {
                self.names.entry(value.id).or_insert_with(|| name.clone());
            }
        }

        Ok(())
    }

    /// Whether the rank of a node's results may vary. A node that cannot take inputs whose rank
    /// does has each run check theirs.
    fn may_vary_in_rank(&self, node: &Node) -> Result<bool> {
        let proto = node.proto;
        let inputs = proto.input.iter().zip(&node.inputs);
        let mut varying =
            inputs.filter(|(name, _)| self.squeezed.contains(name.as_str())).peekable();
        let mut varies = varying.peek().is_some();
        if varies && !ops::takes_any_rank(node)? {
            varying.filter_map(|(_, value)| *value).try_for_each(Value::require_rank)?;
            varies = false;
        }
        let squeezes_all = proto.op_type() == "Squeeze"
            && node.listed("axes", 1)?.is_none_or(|axes| axes.is_empty());
        Ok(varies || squeezes_all)
    }
}

impl Translation {
    /// Shapes for the inputs, in a query of one row and in the one that the model was translated
    /// for, which a model that needs several rows takes. `sizes` are those of its [`Options`].
    pub fn examples(&self, sizes: &BTreeMap<String, usize>) -> [Vec<Vec<usize>>; 2] {
        [1, self.batch].map(|batch| examples(&self.inputs, sizes, batch))
    }

    /// What the user should know about how the model was translated.
    pub fn notes(&self) -> Vec<&'static str> {
        self.program.notes.borrow().clone()
    }

    /// Whether the graph shows which columns some step picks.
    pub fn shows_columns(&self) -> bool {
        let shown = self.live().filter(|value| value.secret_pick().is_none());
        let mut picks = shown.filter_map(Value::picked_columns);
        picks.any(|(from, _)| from.class() == Class::Secret)
    }

    /// The number of weights.
    pub fn weight_count(&self) -> usize {
        self.live()
            .filter(|value| value.class() == Class::Weight)
            .map(|value| shape::size(&value.lengths()))
            .sum()
    }

    /// What to compute at `fixed`, or in floats. The type decides which numbers are masks.
    pub(crate) fn roots(&self, fixed: Option<Fixed>) -> Result<Roots> {
        let roots = mask::lower(&self.program, &self.own, fixed)?;
        if fixed.is_some() { Ok(roots) } else { affine::fold(&self.program, roots) }
    }

    /// The values that the model needs, masks aside.
    pub(crate) fn live(&self) -> impl Iterator<Item = Value<'_>> {
        self.live.iter().map(|&id| self.program.value(id))
    }
}
