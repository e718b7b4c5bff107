//! Reading `graph.json`.

mod ops;

use std::str::FromStr;

use serde_json::{Map, Value as Json};

use super::json::Unambiguous;
use super::{FORMAT_VERSION, Graph, GraphBuilder, Placement};
use crate::dataset::Dataset;
use crate::op::Attribute;
use crate::{Error, Fixed, Result, closest};

impl FromStr for Graph {
    type Err = Error;

    /// Parses and checks the text of `graph.json`.
    fn from_str(text: &str) -> Result<Graph> {
        let Unambiguous(json) =
            serde_json::from_str(text).map_err(|error| error!("not valid JSON: {error}"))?;
        let mut top = Fields::of(json, "a graph")?;
        let version = top.0.shift_remove("moose").ok_or_else(|| {
            error!("field `moose` is missing; a graph starts with \"moose\": {FORMAT_VERSION}")
        })?;
        ensure!(
            version.is_u64(),
            "field `moose` must be a whole number, as in \"moose\": {FORMAT_VERSION}"
        );
        ensure!(
            (1..=FORMAT_VERSION).any(|known| version == known),
            "field `moose`: this release reads formats 1 to {FORMAT_VERSION}, not {version}; a newer graph needs a newer Moose"
        );
        top.allow(&[
            "$schema",
            "moose",
            "fixed",
            "input_integer",
            "placements",
            "datasets",
            "ops",
        ])?;
        let mut builder = GraphBuilder::new((version == 1).then_some(Fixed::DEFAULT));
        if let Some(fixed) = top.0.shift_remove("fixed") {
            (builder.fixed, builder.input_integer) =
                parse_fixed(fixed).map_err(|error| error.within("field `fixed`"))?;
        }
        if let Some(integer) = top.optional("input_integer")? {
            ensure!(builder.fixed.is_none(), "field `input_integer` belongs inside `fixed`");
            builder.input_integer = Some(bits(integer)?);
        }
        for (name, json) in Fields::of(top.required("placements")?, "`placements`")?.0 {
            let placement = parse_placement(json)
                .map_err(|error| error.within(format_args!("placement {name:?}")))?;
            builder.placement(&name, placement);
        }
        let datasets = top.remove("datasets").map(|it| Fields::of(it, "`datasets`")).transpose()?;
        for (name, json) in datasets.into_iter().flat_map(Fields::into_entries) {
            let dataset = Dataset::parse(&name, json);
            builder
                .datasets
                .push(dataset.map_err(|it| it.within(format_args!("data set {name:?}")))?.into());
        }
        ops::parse(top.required("ops")?, &mut builder)?;
        builder.build()
    }
}

/// The fields of an object that have not been read yet.
pub(crate) struct Fields(Map<String, Json>);

impl Fields {
    pub fn remove(&mut self, name: &str) -> Option<Json> {
        self.0.shift_remove(name)
    }

    pub fn into_entries(self) -> impl Iterator<Item = (String, Json)> {
        self.0.into_iter()
    }

    pub fn of(json: Json, what: &str) -> Result<Fields> {
        let Json::Object(fields) = json else { bail!("{what} must be an object, in braces") };
        Ok(Fields(fields))
    }

    pub fn allow(&self, known: &[&str]) -> Result<()> {
        match self.0.keys().find(|key| !known.contains(&key.as_str())) {
            Some(key) => bail!("unknown field {key:?}; {}", closest(key, known.iter().copied())),
            None => Ok(()),
        }
    }

    fn required(&mut self, name: &str) -> Result<Json> {
        self.0.shift_remove(name).ok_or_else(|| error!("field `{name}` is missing"))
    }

    pub fn optional<T: Attribute>(&mut self, name: &str) -> Result<Option<T>> {
        let json = self.0.shift_remove(name).unwrap_or_default();
        Option::parse(&json).map_err(|error| error.within(format_args!("field `{name}`")))
    }

    pub fn take<T: Attribute>(&mut self, name: &str) -> Result<T> {
        self.optional(name)?.ok_or_else(|| error!("field `{name}` is missing"))
    }
}

fn bits(n: i64) -> Result<u32> {
    u32::try_from(n).map_err(|_| error!("{n} is not a number of bits"))
}

fn parse_fixed(json: Json) -> Result<(Option<Fixed>, Option<u32>)> {
    let mut fields = Fields::of(json, "it")?;
    fields.allow(&["integer", "fraction", "input_integer"])?;
    let fixed = Fixed::new(bits(fields.take("integer")?)?, bits(fields.take("fraction")?)?)?;
    Ok((Some(fixed), fields.optional("input_integer")?.map(bits).transpose()?))
}

fn parse_placement(json: Json) -> Result<Placement<String>> {
    let mut fields = Fields::of(json, "it")?;
    fields.allow(&["kind", "parties", "dealer"])?;
    let kind: String = fields.take("kind")?;
    let placement = match kind.as_str() {
        "host" => Placement::Host,
        "replicated" => Placement::Replicated(fields.take::<Vec<String>>("parties")?.try_into().map_err(|_| {
            error!("field `parties`: a replicated placement has exactly three, and a checked one four; other hosts can still give inputs and get outputs")
        })?),
        "checked" => Placement::Checked(fields.take::<Vec<String>>("parties")?.try_into().map_err(|_| {
            error!("field `parties`: a checked placement has exactly four; other hosts can still give inputs and get outputs")
        })?),
        "additive" => Placement::Additive { parties: fields.take("parties")?, dealer: fields.optional("dealer")? },
        "mirrored" => Placement::Mirrored(fields.take("parties")?),
        _ => bail!("field `kind`: unknown kind {kind:?}; {}", closest(&kind, ["host", "replicated", "checked", "additive", "mirrored"])),
    };
    match fields.0.keys().next() {
        Some(extra) => bail!("a {kind} placement has no field `{extra}`; remove it"),
        None => Ok(placement),
    }
}
