//! Reading `graph.json`.

use std::collections::HashMap;
use std::str::FromStr;

use serde_json::{Map, Value as Json};

use super::json::Unambiguous;
use super::{FORMAT_VERSION, Graph, GraphBuilder, NodeId, Placement, label};
use crate::op::Attribute;
use crate::{Error, Fixed, Op, Result, closest};

impl FromStr for Graph {
    type Err = Error;

    /// Parses and checks the text of `graph.json`.
    fn from_str(text: &str) -> Result<Graph> {
        let Unambiguous(json) =
            serde_json::from_str(text).map_err(|error| error!("not valid JSON: {error}"))?;
        let mut top = Fields::of(json, "a graph")?;
        let version = top
            .0
            .shift_remove("moose")
            .ok_or_else(|| error!("field `moose` is missing; a graph starts with \"moose\": 1"))?;
        ensure!(version.is_u64(), "field `moose` must be a whole number, as in \"moose\": 1");
        ensure!(
            version == FORMAT_VERSION,
            "field `moose`: this release reads format {FORMAT_VERSION}, not {version}; a newer graph needs a newer Moose"
        );
        top.allow(&["$schema", "moose", "fixed", "placements", "ops"])?;
        let mut builder = GraphBuilder::new(Fixed::DEFAULT);
        if let Some(fixed) = top.0.shift_remove("fixed") {
            (builder.fixed, builder.input_integer) =
                parse_fixed(fixed).map_err(|error| error.within("field `fixed`"))?;
        }
        for (name, json) in Fields::of(top.required("placements")?, "`placements`")?.0 {
            let placement = parse_placement(json)
                .map_err(|error| error.within(format_args!("placement {name:?}")))?;
            builder.placement(&name, placement);
        }
        let Json::Array(ops) = top.required("ops")? else { bail!("field `ops` must be a list") };
        let mut names: HashMap<String, NodeId> = HashMap::new();
        for (index, op) in ops.iter().enumerate() {
            if let Some(name) = op["name"].as_str() {
                names.entry(name.into()).or_insert(index);
            }
        }
        for (index, op) in ops.into_iter().enumerate() {
            let label = label(index, op["name"].as_str(), op["op"].as_str());
            parse_op(op, index, &names, &mut builder).map_err(|error| error.at(index, label))?;
        }
        builder.build()
    }
}

/// The fields of an object that have not been read yet.
struct Fields(Map<String, Json>);

impl Fields {
    fn of(json: Json, what: &str) -> Result<Fields> {
        let Json::Object(fields) = json else { bail!("{what} must be an object, in braces") };
        Ok(Fields(fields))
    }

    fn allow(&self, known: &[&str]) -> Result<()> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => bail!("unknown field {key:?}; {}", closest(key, known.iter().copied())),
            None => Ok(()),
        }
    }

    fn required(&mut self, name: &str) -> Result<Json> {
        self.0.shift_remove(name).ok_or_else(|| error!("field `{name}` is missing"))
    }

    fn optional<T: Attribute>(&mut self, name: &str) -> Result<Option<T>> {
        let json = self.0.shift_remove(name).unwrap_or_default();
        Option::parse(&json).map_err(|error| error.within(format_args!("field `{name}`")))
    }

    fn take<T: Attribute>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| error!("field `{name}` is missing"))
    }
}

fn parse_fixed(json: Json) -> Result<(Fixed, Option<u32>)> {
    let mut fields = Fields::of(json, "it")?;
    fields.allow(&["integer", "fraction", "input_integer"])?;
    let bits = |n: i64| u32::try_from(n).map_err(|_| error!("{n} is not a number of bits"));
    let fixed = Fixed::new(bits(fields.take("integer")?)?, bits(fields.take("fraction")?)?)?;
    Ok((fixed, fields.optional("input_integer")?.map(bits).transpose()?))
}

fn parse_placement(json: Json) -> Result<Placement<String>> {
    let mut fields = Fields::of(json, "it")?;
    fields.allow(&["kind", "parties", "dealer"])?;
    let kind: String = fields.take("kind")?;
    let placement = match kind.as_str() {
        "host" => Placement::Host,
        "replicated" => Placement::Replicated(fields.take::<Vec<String>>("parties")?.try_into().map_err(|_| {
            error!("field `parties`: a replicated placement has exactly three; other hosts can still give inputs and get outputs")
        })?),
        "additive" => Placement::Additive { parties: fields.take("parties")?, dealer: fields.optional("dealer")? },
        "mirrored" => Placement::Mirrored(fields.take("parties")?),
        _ => bail!("field `kind`: unknown kind {kind:?}; {}", closest(&kind, ["host", "replicated", "additive", "mirrored"])),
    };
    match fields.0.keys().next() {
        Some(extra) => bail!("a {kind} placement has no field `{extra}`; remove it"),
        None => Ok(placement),
    }
}

fn parse_op(
    json: Json,
    index: NodeId,
    names: &HashMap<String, NodeId>,
    builder: &mut GraphBuilder,
) -> Result<()> {
    let mut fields = Fields::of(json, "an op")?;
    let name: Option<String> = fields.optional("name")?;
    let on: Option<String> = fields.optional("on")?;
    let source: Option<String> = fields.optional("source")?;
    let advise = |error: Error| {
        error!("{error}; an input is the name of an op, so write a number as a `constant` op")
    };
    let inputs: Vec<String> = fields.optional("inputs").map_err(advise)?.unwrap_or_default();
    let op = Op::parse(&fields.take::<String>("op")?, &fields.0)?;
    let on =
        on.ok_or_else(|| error!("field `on` is missing; name the placement that runs this op"))?;
    let resolve = |input: &String| match names.get(input) {
        Some(&earlier) if earlier < index => Ok(earlier),
        Some(_) => bail!("field `inputs`: {input:?} is not defined before this op; move it up"),
        None => {
            let mut earlier: Vec<_> = names.iter().filter(|(_, at)| **at < index).collect();
            earlier.sort_by_key(|(_, at)| **at);
            let advice = closest(input, earlier.iter().map(|(name, _)| name.as_str()));
            bail!("field `inputs`: no op is called {input:?}; {advice}")
        }
    };
    builder.op(&on, op, &inputs.iter().map(resolve).collect::<Result<Vec<_>>>()?);
    if let Some(name) = name {
        builder.name(index, &name);
    }
    if let Some(source) = source {
        builder.source(index, &source);
    }
    Ok(())
}
