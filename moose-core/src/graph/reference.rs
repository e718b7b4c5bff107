//! The JSON Schema and the operator reference, generated from the table of operators.

use serde_json::{Value as Json, json};

use super::{FORMAT_VERSION, MOST_STEPS};
use crate::Fixed;
use crate::op::{DEFINITIONS, Definition};

/// A JSON Schema for `graph.json`.
pub fn json_schema() -> String {
    let object = |required: &[&str], properties: Json| json!({"type": "object", "required": required, "properties": properties, "additionalProperties": false});
    let bits = |most: u32| json!({"type": "integer", "minimum": 0, "maximum": most});
    let parties = |fewest: usize| json!({"type": "array", "items": {"type": "string"}, "minItems": fewest, "uniqueItems": true});
    let exactly = |count: usize| {
        let mut parties = parties(count);
        parties["maxItems"] = json!(count);
        parties
    };
    let shared = ["kind", "parties"];
    let placement = json!({"oneOf": [
        object(&["kind"], json!({"kind": {"const": "host"}})),
        object(&shared, json!({"kind": {"const": "replicated"}, "parties": exactly(3)})),
        object(&shared, json!({"kind": {"const": "checked"}, "parties": exactly(4)})),
        object(&shared, json!({"kind": {"const": "additive"}, "parties": parties(2), "dealer": {"type": "string"}})),
        object(&shared, json!({"kind": {"const": "mirrored"}, "parties": parties(1)})),
    ]});
    let names = json!({"type": ["array", "string"], "items": {"type": "string"}});
    let op = |definition: &Definition| {
        let (fewest, most) = definition.arity();
        let mut required = vec!["op", "on"];
        required.extend((fewest > 0).then_some("inputs"));
        let mut properties = json!({
            "name": {"type": "string"},
            "op": {"const": definition.name, "description": definition.doc},
            "on": {"type": "string"},
            "inputs": {"type": ["array", "string"], "items": {"type": "string"}, "minItems": fewest},
            "source": {"type": "string"},
        });
        let results = match definition.name {
            "top_k" | "block_float" | "slogdet" | "eigh" => 2,
            "lstsq" => 4,
            _ => 1,
        };
        if results > 1 {
            properties["name"] = names.clone();
            properties["name"]["maxItems"] = json!(results);
        }
        if most != usize::MAX {
            properties["inputs"]["maxItems"] = json!(most);
        }
        for attribute in definition.attributes {
            let mut schema = (attribute.schema)();
            schema["description"] = json!(attribute.doc);
            match (attribute.default)() {
                Some(default) => schema["default"] = default,
                None => required.push(attribute.name),
            }
            properties[attribute.name] = schema;
        }
        object(&required, properties).to_string()
    };
    let text = |description: &str| json!({"type": "string", "description": description});
    let ops = |description: &str| json!({"$ref": "#/properties/ops", "description": description});
    let carry = object(
        &["name", "initial", "next"],
        json!({
            "name": text("What the ops in the loop call it."),
            "on": text("Where it is kept. By default, the loop's placement."),
            "initial": text("Its value on the first step."),
            "next": text("Its value on the next step."),
        }),
    );
    let whole_loop = object(
        &["op", "on", "steps", "body"],
        json!({
            "name": names,
            "op": {"const": "loop", "description": "Repeats `body`. Its results are the last values of `carry`."},
            "on": {"type": "string"},
            "source": {"type": "string"},
            "index": text("A name for the index, which is a public integer."),
            "start": {"type": "integer", "description": "The first index.", "default": 0},
            "steps": {"type": "integer", "minimum": 0, "maximum": MOST_STEPS, "description": "The number of steps or, with `while`, the most."},
            "carry": {"type": "array", "items": carry},
            "test": ops("The ops that compute the condition, before each step."),
            "while": text("A boolean scalar. The loop ends when it is false."),
            "body": ops("The ops of one step."),
        }),
    );
    let most = bits(Fixed::MOST_BITS);
    let mut fixed = object(
        &["integer", "fraction"],
        json!({"integer": most, "fraction": most, "input_integer": bits(64)}),
    );
    fixed["description"] = json!(
        "The fixed-point type of secret floats. Without it they stay floats, or in format 1 are (32, 28)."
    );
    let mut input_integer = bits(64);
    input_integer["description"] = json!(
        "With no `fixed`: the integer bits that inputs of a fixed-point type may reach where their uses allow."
    );
    let mut schema = object(
        &["moose", "placements", "ops"],
        json!({
            "$schema": {"type": "string"},
            "moose": {"enum": Vec::from_iter(1..=FORMAT_VERSION)},
            "fixed": fixed,
            "input_integer": input_integer,
            "placements": {"type": "object", "additionalProperties": placement},
            "datasets": {"type": "object", "additionalProperties": crate::dataset::Dataset::schema()},
            "ops": {"type": "array", "items": {"oneOf": ["OPS"]}},
        }),
    );
    schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
    schema["title"] = json!("Moose graph");
    // One line for each op keeps the file short and its changes readable.
    let ops: Vec<String> = DEFINITIONS.iter().map(op).chain([whole_loop.to_string()]).collect();
    format!("{schema:#}\n").replace("\"OPS\"", &ops.join(",\n          "))
}

/// The operator reference, in Markdown.
pub fn operator_reference() -> String {
    let mut page = String::from(
        "# Operators\n\n\
         Generated from `moose-core/src/op/definitions.rs`; `UPDATE_DOCS=1 cargo test -p moose-core` rewrites it.\n\n\
         Names and semantics are NumPy's, as in the Python Array API standard. Elementwise ops broadcast. \
         An input marked `?` may be left out, and one marked `...` is one or more. An input that stands in \
         for an attribute, such as `shape`, must follow from constants and shapes alone. \
         [numbers.md](numbers.md) gives ranges and accuracy in secret, \
         [linalg.md](linalg.md) those of linear algebra, and \
         [graph-format.md](graph-format.md#loops) describes `loop`.\n",
    );
    for family in DEFINITIONS.chunk_by(|a, b| a.family == b.family) {
        page += &format!(
            "\n## {}\n\n| Op | Inputs | Result and attributes |\n|---|---|---|\n",
            family[0].family
        );
        for Definition { name, inputs, doc, attributes, .. } in family {
            let inputs: Vec<String> = inputs.iter().map(|input| format!("`{input}`")).collect();
            page += &format!("| `{name}` | {} | {doc}", inputs.join(", "));
            for attribute in *attributes {
                let default = match (attribute.default)() {
                    None => " (required)".into(),
                    Some(Json::Null) => String::new(),
                    Some(default) => format!(" = `{default}`"),
                };
                page += &format!("<br>**{}**{default}: {}", attribute.name, attribute.doc);
            }
            page += " |\n";
        }
    }
    page
}
