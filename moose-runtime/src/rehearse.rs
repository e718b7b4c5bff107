//! Rehearsing a graph on sample data, in the clear and in secret. Nothing is saved.
//!
//! A rehearsal is itself a graph: the original ops, their twins in the clear on one more host, and ops
//! there that reduce each pair to a range or an error. So it measures the real planner and protocols.

mod scale;

use std::collections::BTreeMap;
use std::sync::Arc;

use moose_core::explain::Forecast;
use moose_core::plan::{Inputs, Loaded};
use moose_core::{DType, Fixed, Graph, GraphBuilder, NodeId, Op, Scalar, Tensor, Type, host};
use moose_storage::{Memory, Storage};

use crate::run::load::Reader;
use crate::{Error, Failure, Options, run_local};

/// Gives each role its sample data.
pub type Samples<'a> = &'a (dyn Fn(&str) -> Arc<dyn Storage> + Sync);

/// What each `load` would find, from headers alone where the format allows.
pub fn peek(graph: &Graph, samples: Samples) -> BTreeMap<NodeId, Result<Loaded, Error>> {
    let storages: Vec<_> = graph.hosts().iter().map(|host| samples(host)).collect();
    let readers = storages.iter().enumerate().map(|(host, it)| Reader::new(graph, host, &**it));
    let readers: Vec<Reader> = readers.collect();
    let describe = |(index, node): (NodeId, &moose_core::Node)| {
        let mut found = Err(Error::new(Failure::Load, "nobody holds it").at(graph, index));
        // Any member's share describes a stored secret.
        for host in graph.members(node.on) {
            found = found.or_else(|_| readers[host].describe(index));
        }
        (index, found)
    };
    let nodes = graph.nodes().iter().enumerate();
    nodes.filter(|(_, node)| matches!(node.op, Op::Load { .. })).map(describe).collect()
}

/// A graph with its sample data, after a run in the clear.
pub struct Rehearsal<'a> {
    graph: Arc<Graph>,
    samples: Samples<'a>,
    /// The type of each op's value, where planning can tell.
    pub types: Vec<Option<Type>>,
    /// The largest magnitude of each op's value in the clear.
    pub largest: Vec<Option<f64>>,
    /// For each `save`, the magnitude below which its elements' errors stop being relative.
    floors: Vec<Option<f64>>,
}

/// A type that suits the sample.
#[derive(Clone, Copy, Debug)]
pub struct Recommendation {
    /// The type.
    pub fixed: Fixed,
    /// The worst error of any output with it.
    pub error: f64,
}

/// What a rehearsal measures, and of which ops.
enum Probe<'a> {
    Ranges,
    /// Of each op that has a floor: see [`scale`].
    Errors(Fixed, &'a [Option<f64>]),
}

impl<'a> Rehearsal<'a> {
    /// Runs `graph` in the clear.
    pub async fn new(graph: Arc<Graph>, samples: Samples<'a>) -> Result<Rehearsal<'a>, Error> {
        let inputs = peek(&graph, samples)
            .into_iter()
            .map(|(node, found)| Ok((node, found?)))
            .collect::<Result<Inputs, Error>>()?;
        // A plan that fails at this type may work at another, and the run in secret reports it.
        let types = Forecast::new(&graph, inputs, |_| None)
            .map_or_else(|_| vec![None; graph.nodes().len()], |forecast| forecast.types);
        let mut rehearsal = Rehearsal { graph, samples, types, largest: vec![], floors: vec![] };
        let results = rehearsal.measure(Probe::Ranges).await?;
        rehearsal.largest = rehearsal.each_op(&results);
        let floor = |node: NodeId| {
            let magnitudes = host::to::<f64>(&results.get(&elements_key(node))?).into_owned();
            Some(scale::of_elements(&rehearsal.graph, node, &rehearsal.largest, magnitudes))
        };
        rehearsal.floors = (0..rehearsal.graph.nodes().len()).map(floor).collect();
        Ok(rehearsal)
    }

    /// The worst error of any output at `fixed`, relative to each element's own size, but for the few
    /// that lie near zero. A range fault names its op.
    pub async fn element_error(&self, fixed: Fixed) -> Result<f64, Error> {
        self.worst_error(fixed, &self.floors).await
    }

    /// The same relative to max(1, |element|), or to an output's largest element if that is under 1.
    /// It suits scores, of which only the large ones decide anything.
    pub async fn output_error(&self, fixed: Fixed) -> Result<f64, Error> {
        let floor = |(node, floor): (NodeId, &Option<f64>)| {
            floor.map(|_| scale::of_whole(&self.graph, node, &self.largest))
        };
        self.worst_error(fixed, &self.floors.iter().enumerate().map(floor).collect::<Vec<_>>())
            .await
    }

    async fn worst_error(&self, fixed: Fixed, floors: &[Option<f64>]) -> Result<f64, Error> {
        let errors = self.each_op(&self.measure(Probe::Errors(fixed, floors)).await?);
        Ok(errors.into_iter().flatten().fold(0.0, |worst, error| {
            if error.is_nan() { f64::INFINITY } else { worst.max(error) }
        }))
    }

    /// The worst error of each secret op and each output, including what it inherits.
    pub async fn errors(&self) -> Result<Vec<Option<f64>>, Error> {
        let floor = |(index, node): (NodeId, &moose_core::Node)| {
            let is_secret = self.graph.placements()[node.on].is_secret();
            let whole = || is_secret.then(|| scale::of_whole(&self.graph, index, &self.largest));
            self.floors[index].or_else(whole)
        };
        let floors: Vec<_> = self.graph.nodes().iter().enumerate().map(floor).collect();
        Ok(self.each_op(&self.measure(Probe::Errors(self.graph.fixed(), &floors)).await?))
    }

    /// The number that a probe saved for each op.
    fn each_op(&self, results: &Memory) -> Vec<Option<f64>> {
        let number = |node: NodeId| Some(host::to::<f64>(&results.get(&node.to_string())?)[0]);
        (0..self.graph.nodes().len()).map(number).collect()
    }

    /// The fastest type whose outputs are within `tolerance`, and that would still run if the values
    /// were twice as large.
    pub async fn recommend(&self, tolerance: f64) -> Option<Recommendation> {
        let secret_ops = self
            .graph
            .nodes()
            .iter()
            .enumerate()
            .filter(|(_, node)| self.graph.placements()[node.on].is_secret());
        let is_real =
            |node: &NodeId| self.types[*node].as_ref().is_none_or(|ty| ty.scalar.dtype.is_float());
        let met = secret_ops
            .flat_map(|(index, node)| node.inputs.iter().copied().chain([index]))
            .filter(is_real);
        let largest = met.filter_map(|node| self.largest[node]).fold(1.0, f64::max);
        let integer = (largest.log2().floor() as u32).saturating_add(3);
        for most in [Fixed::NARROW_BITS, Fixed::MOST_BITS] {
            let room = most.saturating_sub(integer).min(48);
            let least = if most == Fixed::NARROW_BITS { 12 } else { 20 };
            for fraction in (least..room).step_by(4).chain([room]).filter(|&fraction| fraction >= 8)
            {
                let fixed = Fixed { integer, fraction };
                // More fraction bits can cure a failure, as when a divisor rounded to zero.
                let Ok(error) = self.element_error(fixed).await else { continue };
                // One more fraction bit halves the limits of products, and one fewer integer bit the others.
                let tighter = Fixed { integer: integer - 1, fraction: fraction + 1 };
                if error <= tolerance && self.element_error(tighter).await.is_ok() {
                    return Some(Recommendation { fixed, error });
                }
            }
        }
        None
    }

    async fn measure(&self, probe: Probe<'_>) -> Result<Memory, Error> {
        let graph = &self.graph;
        let mut observer = String::from("rehearsal");
        while (0..graph.placements().len()).any(|id| graph.name(id) == observer) {
            observer.push('_');
        }
        let mut script = Script {
            builder: GraphBuilder::like(graph),
            observer: &observer,
            origins: vec![],
            origin: 0,
        };
        script.builder.host(&observer);
        if let Probe::Errors(fixed, _) = probe {
            script.builder.fixed = fixed;
        }
        let (mut real, mut clear): (Vec<NodeId>, Vec<NodeId>) = (vec![], vec![]);
        for (index, node) in graph.nodes().iter().enumerate() {
            script.origin = index;
            let is_secret = graph.placements()[node.on].is_secret();
            let op = if let Op::Save { .. } = node.op { Op::Identity } else { node.op.clone() };
            let is_load = matches!(op, Op::Load { .. });
            let runs = is_load || matches!(probe, Probe::Errors(..));
            let inputs: Vec<NodeId> = node.inputs.iter().map(|&input| real[input]).collect();
            real.push(if runs { script.op(graph.name(node.on), op.clone(), &inputs) } else { 0 });
            let mut widened = |&input: &NodeId| match self.types[input].as_ref().map(|ty| ty.scalar)
            {
                Some(scalar) if is_secret && !scalar.weak => {
                    script.cast(clear[input], scalar.in_secret(graph.fixed()).dtype)
                }
                _ => clear[input],
            };
            let inputs: Vec<NodeId> = if is_load {
                vec![real[index]]
            } else {
                node.inputs.iter().map(&mut widened).collect()
            };
            clear.push(match op {
                Op::Load { .. } => script.observe(Op::Identity, &inputs),
                Op::Cast { dtype } if is_secret || dtype.fixed.is_some() => {
                    script.cast(inputs[0], dtype.in_secret(graph.fixed()).dtype)
                }
                op => script.observe(op, &inputs),
            });
            let is_text = |node: &NodeId| {
                self.types[*node].as_ref().is_some_and(|ty| ty.scalar.dtype == DType::String)
            };
            match probe {
                _ if node.inputs.iter().chain([&index]).any(is_text) => {}
                _ if matches!(node.op, Op::Check { .. }) => {}
                Probe::Ranges => {
                    script.save_largest(clear[index]);
                    if let Op::Save { .. } = node.op {
                        script.save_magnitudes(clear[index]);
                    }
                }
                Probe::Errors(_, floors) => {
                    if let Some(floor) = floors[index] {
                        script.save_error(real[index], clear[index], floor);
                    }
                }
            }
        }
        let (origins, results) = (script.origins, Memory::default());
        let storage = |role: &str| {
            if role == observer { Arc::new(results.clone()) } else { (self.samples)(role) }
        };
        let outcome =
            run_local(Arc::new(script.builder.build()?), storage, Options::default()).await;
        outcome.map_err(|mut error| {
            error.role.take_if(|role| *role == observer);
            match error.op.take() {
                Some((node, _)) => error.at(graph, origins[node]),
                None => error,
            }
        })?;
        Ok(results)
    }
}

/// Where a probe saves the magnitude of each element of an output.
fn elements_key(node: NodeId) -> String {
    format!("elements of {node}")
}

/// The graph of a rehearsal, which remembers the op of the original that each of its ops is for.
struct Script<'a> {
    builder: GraphBuilder,
    observer: &'a str,
    origins: Vec<NodeId>,
    origin: NodeId,
}

impl Script<'_> {
    fn op(&mut self, on: &str, op: Op, inputs: &[NodeId]) -> NodeId {
        self.origins.push(self.origin);
        self.builder.op(on, op, inputs)
    }

    fn observe(&mut self, op: Op, inputs: &[NodeId]) -> NodeId {
        self.op(self.observer, op, inputs)
    }

    fn cast(&mut self, value: NodeId, dtype: DType) -> NodeId {
        self.observe(Op::Cast { dtype: Scalar::from(dtype) }, &[value])
    }

    fn magnitudes(&mut self, value: NodeId) -> NodeId {
        let value = self.cast(value, DType::Float64);
        self.observe(Op::Abs, &[value])
    }

    fn save_largest(&mut self, value: NodeId) {
        // The zero gives an empty tensor a maximum too.
        let all = [
            self.magnitudes(value),
            self.observe(Op::Constant { value: Tensor::scalar(0.0), dtype: None }, &[]),
        ];
        let all = self.observe(Op::Concat { axis: None }, &all);
        let largest = self.observe(Op::Max { axis: None, keepdims: false }, &[all]);
        self.observe(Op::Save { key: self.origin.to_string(), columns: None }, &[largest]);
    }

    fn save_magnitudes(&mut self, value: NodeId) {
        let magnitudes = self.magnitudes(value);
        self.observe(Op::Save { key: elements_key(self.origin), columns: None }, &[magnitudes]);
    }

    fn save_error(&mut self, real: NodeId, clear: NodeId, floor: f64) {
        let both = [real, clear].map(|value| self.cast(value, DType::Float64));
        let (difference, size) = (self.observe(Op::Subtract, &both), self.magnitudes(clear));
        let size = self.observe(Op::Clip { min: Some(Tensor::scalar(floor)), max: None }, &[size]);
        let error = self.observe(Op::Divide, &[difference, size]);
        self.save_largest(error);
    }
}
