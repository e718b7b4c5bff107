//! Reading the list of ops, and flattening the loops in it.

use std::collections::{HashMap, HashSet};

use serde_json::Value as Json;

use super::Fields;
use crate::graph::{GraphBuilder, NodeId, label};
use crate::{Error, Op, Result, closest};

const LOOP_FIELDS: &[&str] =
    &["name", "op", "on", "source", "index", "start", "steps", "carry", "test", "while", "body"];

/// Adds `ops`, the field of a graph, to an empty `builder`.
pub(super) fn parse(ops: Json, builder: &mut GraphBuilder) -> Result<()> {
    let mut parser = Parser { builder, defined: HashMap::new(), all: HashSet::new(), count: 0 };
    parser.note_names(&ops);
    parser.list(ops, "ops")
}

struct Parser<'a> {
    builder: &'a mut GraphBuilder,
    /// The names met so far. The builder checks that they are distinct and in scope.
    defined: HashMap<String, NodeId>,
    /// The name of every op, to tell a misplaced input from a misspelt one.
    all: HashSet<String>,
    /// The ops met so far.
    count: usize,
}

impl Parser<'_> {
    fn note_names(&mut self, ops: &Json) {
        for op in ops.as_array().into_iter().flatten() {
            let names = op["name"].as_array().into_iter().flatten().chain([&op["name"]]);
            self.all.extend(names.filter_map(Json::as_str).map(String::from));
            self.note_names(&op["test"]);
            self.note_names(&op["body"]);
        }
    }

    fn list(&mut self, ops: Json, field: &str) -> Result<()> {
        let Json::Array(ops) = ops else { bail!("field `{field}` must be a list") };
        for op in ops {
            self.count += 1;
            let name = op["name"].as_str().or(op["name"][0].as_str());
            let label = label(self.count, name, op["op"].as_str());
            let position = self.builder.next_id();
            self.op(op).map_err(|error| error.at(position, label))?;
        }
        Ok(())
    }

    fn op(&mut self, json: Json) -> Result<()> {
        let mut fields = Fields::of(json, "an op")?;
        let names: Vec<String> = fields.optional("name")?.unwrap_or_default();
        let on: Option<String> = fields.optional("on")?;
        let on =
            on.ok_or_else(|| error!("field `on` is missing; name the placement that runs this op"));
        let source: Option<String> = fields.optional("source")?;
        let first = self.builder.next_id();
        let results = match fields.take::<String>("op")?.as_str() {
            "loop" => self.whole_loop(fields, &on?, names.len())?,
            name => {
                let advise = |error: Error| {
                    error!(
                        "{error}; an input is the name of an op, so write a number as a `constant` op"
                    )
                };
                let inputs: Vec<String> =
                    fields.optional("inputs").map_err(advise)?.unwrap_or_default();
                let (ops, on) = (each_result(Op::parse(name, &fields.0)?, names.len())?, on?);
                let inputs = inputs.iter().map(|input| self.resolve(input, "inputs"));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                ops.into_iter().map(|op| self.builder.op(&on, op, &inputs)).collect()
            }
        };
        if let Some(source) = source {
            for &node in results.iter().chain([&first]) {
                self.builder.source(node, &source);
            }
        }
        results.into_iter().zip(names).for_each(|(node, name)| self.define(node, name));
        Ok(())
    }

    /// Adds a loop that has `named` names for its results, and returns those.
    fn whole_loop(&mut self, mut fields: Fields, on: &str, named: usize) -> Result<Vec<NodeId>> {
        fields.allow(LOOP_FIELDS)?;
        let (start, steps) = (fields.optional("start")?.unwrap_or(0), fields.take("steps")?);
        let head = self.builder.op(on, Op::Loop { start, steps }, &[]);
        if let Some(index) = fields.optional("index")? {
            self.define(head, index);
        }
        let Json::Array(carries) = fields.0.shift_remove("carry").unwrap_or(Json::Array(vec![]))
        else {
            bail!("field `carry` must be a list");
        };
        ensure!(
            named == carries.len(),
            "field `name` must have a name for the last value of each of the {} in `carry`, not {named}",
            carries.len()
        );
        let next = carries.into_iter().map(|carry| self.carry(carry, head, on));
        let next =
            next.collect::<Result<Vec<_>>>().map_err(|error| error.within("field `carry`"))?;
        match (fields.0.shift_remove("test"), fields.optional::<String>("while")?) {
            (None, None) => {}
            (Some(_), None) => bail!("field `while` is missing; name the condition in `test`"),
            (test, Some(condition)) => {
                test.map_or(Ok(()), |test| self.list(test, "test"))?;
                let condition = self.resolve(&condition, "while")?;
                self.builder.op(on, Op::While, &[head, condition]);
            }
        }
        self.list(fields.required("body")?, "body")?;
        let next = next.iter().map(|name| self.resolve(name, "next"));
        let next = next.collect::<Result<Vec<_>>>()?;
        Ok(self.builder.end_loop(head, &next).collect())
    }

    /// Adds one entry of `carry`, and returns the name of its next value.
    fn carry(&mut self, json: Json, head: NodeId, default: &str) -> Result<String> {
        let mut fields = Fields::of(json, "each entry")?;
        fields.allow(&["name", "on", "initial", "next"])?;
        let initial = self.resolve(&fields.take::<String>("initial")?, "initial")?;
        let on: Option<String> = fields.optional("on")?;
        let carry = self.builder.op(on.as_deref().unwrap_or(default), Op::Carry, &[head, initial]);
        self.define(carry, fields.take("name")?);
        fields.take("next")
    }

    fn define(&mut self, node: NodeId, name: String) {
        self.builder.name(node, &name);
        self.defined.entry(name).or_insert(node);
    }

    fn resolve(&self, name: &str, field: &str) -> Result<NodeId> {
        if let Some(&node) = self.defined.get(name) {
            return Ok(node);
        }
        ensure!(
            field != "while" || !self.all.contains(name),
            "field `while`: {name:?} is not defined before the body; compute it in `test`"
        );
        ensure!(
            !self.all.contains(name),
            "field `{field}`: {name:?} is not defined before this op; move it up"
        );
        let mut earlier: Vec<_> = self.defined.iter().collect();
        earlier.sort_by_key(|(_, at)| **at);
        let advice = closest(name, earlier.iter().map(|(name, _)| name.as_str()));
        bail!("field `{field}`: no op is called {name:?}; {advice}")
    }
}

/// An op for each result of `op`, which was given `named` names.
fn each_result(op: Op, named: usize) -> Result<Vec<Op>> {
    if named <= 1 {
        return Ok(vec![op]);
    }
    let Some(mut results) = op.results() else {
        bail!("field `name`: as it is written, this op has one result, so it takes one name")
    };
    let most = results.len();
    ensure!(named <= most, "field `name`: this op has {most} results, so give no more names");
    results.truncate(named);
    Ok(results)
}
