//! Puts the nodes of local functions in the place of their calls, and moves what subgraphs store to
//! the main graph. A weight is then read once, however often the subgraph that has it is translated.

use std::collections::HashMap;

use moose_core::Result;

use crate::proto::{Attribute, Function, Graph, Node, OperatorSet, Tensor};

/// How deeply functions and subgraphs may nest.
const DEEPEST: usize = 32;
/// A few functions that each call the next twice would otherwise fill the memory.
const MOST_NODES: usize = 1 << 20;

/// Leaves `graph` with no calls of `functions`, and adds the domains that only those use to `opsets`.
pub fn inline(
    graph: &mut Graph,
    functions: &[Function],
    opsets: &mut Vec<OperatorSet>,
) -> Result<()> {
    if functions.is_empty() && graph.node.iter().all(|node| node.subgraphs().next().is_none()) {
        return Ok(());
    }
    for set in functions.iter().flat_map(|function| &function.opset_import) {
        if opsets.iter().all(|known| known.domain() != set.domain()) {
            opsets.push(set.clone());
        }
    }
    let mut inliner = Inliner {
        functions: functions.iter().map(|f| ([f.domain(), f.name(), f.overload()], f)).collect(),
        ..Inliner::default()
    };
    let nodes = inliner.nodes(&graph.node, &Scope::default())?;
    graph.node = inliner.constants.into_iter().chain(nodes).collect();
    graph.initializer.extend(inliner.weights);
    Ok(())
}

/// What the names in a function or a subgraph stand for.
#[derive(Clone, Default)]
struct Scope {
    names: HashMap<String, String>,
    /// Those of the call, and then the function's defaults.
    attributes: Vec<Attribute>,
    depth: usize,
}

impl Scope {
    fn rename(&self, name: &str) -> String {
        self.names.get(name).map_or(name, String::as_str).into()
    }
}

#[derive(Default)]
struct Inliner<'m> {
    functions: HashMap<[&'m str; 3], &'m Function>,
    constants: Vec<Node>,
    weights: Vec<Tensor>,
    /// The number of nodes so far, which also tells the names of one scope from another's.
    count: usize,
}

impl Inliner<'_> {
    /// `scope` with new names for the tensors that `nodes` make, and for `others`.
    fn declare<'a>(
        &mut self,
        mut scope: Scope,
        nodes: &'a [Node],
        others: impl Iterator<Item = &'a str>,
    ) -> Result<Scope> {
        ensure!(
            scope.depth < DEEPEST,
            "its functions and subgraphs nest over {DEEPEST} deep; check that no function calls itself"
        );
        self.count += 1;
        let made = nodes.iter().flat_map(|node| &node.output).map(String::as_str);
        for name in made.chain(others).filter(|name| !name.is_empty()) {
            scope.names.insert(name.into(), format!("{name}@{}", self.count));
        }
        Ok(Scope { depth: scope.depth + 1, ..scope })
    }

    fn nodes(&mut self, nodes: &[Node], scope: &Scope) -> Result<Vec<Node>> {
        let mut inlined = Vec::new();
        for node in nodes {
            self.count += 1;
            ensure!(
                self.count <= MOST_NODES,
                "its functions come to over {MOST_NODES} nodes; export it in parts"
            );
            let node = self.renamed(node, scope)?;
            match self.functions.get(&[node.domain(), node.op_type(), node.overload()]).copied() {
                Some(function) => inlined.extend(self.call(&node, function, scope.depth)?),
                None if node.op_type() == "Constant" => self.constants.push(node),
                None => inlined.push(node),
            }
        }
        Ok(inlined)
    }

    fn renamed(&mut self, node: &Node, scope: &Scope) -> Result<Node> {
        let mut attribute = Vec::new();
        for own in &node.attribute {
            if own.ref_attr_name().is_empty() {
                let g = own.g.as_ref().map(|graph| self.subgraph(graph, scope)).transpose()?;
                attribute.push(Attribute { g, ..own.clone() });
            } else {
                let given = scope.attributes.iter().find(|it| it.name() == own.ref_attr_name());
                attribute
                    .extend(given.map(|it| Attribute { name: own.name.clone(), ..it.clone() }));
            }
        }
        let [input, output] =
            [&node.input, &node.output].map(|all| all.iter().map(|it| scope.rename(it)).collect());
        Ok(Node { input, output, attribute, ..node.clone() })
    }

    fn subgraph(&mut self, graph: &Graph, outer: &Scope) -> Result<Graph> {
        ensure!(graph.sparse_initializer.is_empty(), "{}", crate::model::SPARSE);
        let stored = graph.initializer.iter().map(Tensor::name);
        let given = graph.input.iter().map(|port| port.name()).chain(stored);
        let scope = self.declare(outer.clone(), &graph.node, given)?;
        let mut copy = Graph { node: self.nodes(&graph.node, &scope)?, ..graph.clone() };
        // Early files list each initializer among the inputs too.
        copy.input.retain(|port| graph.initializer.iter().all(|it| it.name != port.name));
        for port in copy.input.iter_mut().chain(&mut copy.output) {
            port.name = Some(scope.rename(port.name()));
        }
        for stored in copy.initializer.drain(..) {
            self.weights.push(Tensor { name: Some(scope.rename(stored.name())), ..stored });
        }
        Ok(copy)
    }

    fn call(&mut self, call: &Node, function: &Function, depth: usize) -> Result<Vec<Node>> {
        ensure!(
            call.input.len() <= function.input.len() && call.output.len() <= function.output.len(),
            "{:?} does not match its function; check the model with onnx.checker",
            call.label()
        );
        let given = call.input.iter().cloned().chain(std::iter::repeat(String::new()));
        let scope = Scope {
            names: function.input.iter().cloned().zip(given).collect(),
            attributes: [&call.attribute[..], &function.attribute_proto].concat(),
            depth,
        };
        let scope = self.declare(scope, &function.node, std::iter::empty())?;
        let mut nodes = self.nodes(&function.node, &scope)?;
        nodes.extend(function.output.iter().zip(&call.output).map(|(inner, outer)| Node {
            op_type: Some("Identity".into()),
            input: vec![scope.rename(inner)],
            output: vec![outer.clone()],
            ..Node::default()
        }));
        Ok(nodes)
    }
}

impl Node {
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attribute.iter().filter_map(|attribute| attribute.g.as_ref())
    }

    /// Its inputs, and the tensors that its subgraphs take from around them.
    pub fn reads(&self) -> Vec<&str> {
        let inputs = self.input.iter().map(String::as_str).filter(|name| !name.is_empty());
        inputs.chain(self.subgraphs().flat_map(Graph::captured)).collect()
    }
}

impl Graph {
    /// The tensors that it reads and does not have.
    pub fn captured(&self) -> Vec<&str> {
        let made = self.node.iter().flat_map(|node| &node.output).map(String::as_str);
        let own: std::collections::HashSet<&str> =
            made.chain(self.input.iter().map(|port| port.name())).collect();
        let outputs = self.output.iter().map(|port| port.name());
        let read = self.node.iter().flat_map(Node::reads).chain(outputs);
        read.filter(|name| !own.contains(name)).collect()
    }
}
