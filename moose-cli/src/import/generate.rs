//! `moose import --generate`.

use std::io::Write;
use std::sync::Arc;

use anyhow::{Context, Result};
use clap::Args;
use moose_core::explain::Forecast;
use moose_core::plan::{Inputs, Loaded};
use moose_core::{DType, Op, Type};
use moose_onnx::{Generation, Generator, Model, PROMPT_FILE, Roles, TOKENS_FILE, WEIGHTS_FILE};

use super::Import;
use crate::table::table;

/// The prompt whose cost is printed.
const EXAMPLE_TOKENS: usize = 32;

#[derive(Args)]
#[command(next_help_heading = "Generation")]
pub struct Generate {
    /// Continue each row of input_ids.npy by this many tokens, with a decoder of GPT-2's or Llama's family
    #[arg(long, value_name = "N", conflicts_with_all =
        ["label_only", "outputs", "columns", "table", "fixed", "floats", "sample", "size"])]
    generate: Option<usize>,
    /// Draw each token, from the softmax of its logits over this [default: take the likeliest]
    #[arg(long, requires = "generate", value_name = "T")]
    temperature: Option<f64>,
    /// Draw each token from this many of the likeliest
    #[arg(long, requires = "generate", value_name = "K")]
    top_k: Option<usize>,
    /// Once a row has made this token, fill the rest of it with the same
    #[arg(long, requires = "generate", value_name = "ID")]
    stop_token: Option<usize>,
    /// The most tokens of prompts and replies together [default: the model's positions, up to 2048]
    #[arg(long, requires = "generate", value_name = "N")]
    context: Option<usize>,
    /// Have servers keep the cache for a client's next turn
    #[arg(long, requires = "generate")]
    conversation: bool,
    /// Compute in the 128-bit ring, for a model whose runs fail a range check
    #[arg(long, requires = "generate")]
    wide: bool,
}

impl Generate {
    pub fn chosen(&self) -> Option<Generation> {
        let &Generate { generate, temperature, top_k, stop_token, context, .. } = self;
        let (converses, is_wide) = (self.conversation, self.wide);
        Some(Generation {
            tokens: generate?,
            temperature,
            top_k,
            stop_token,
            context,
            converses,
            is_wide,
        })
    }
}

impl Import {
    pub(super) fn generate(&self, model: Model, generation: &Generation) -> Result<()> {
        let (roles, named) = (self.roles(), || self.model.display().to_string());
        let generator = model.generator(&roles, generation).with_context(named)?;
        let cost = describe_cost(&generator, generation.tokens).with_context(named)?;
        let Generator { imported, vocabulary, context, .. } = &generator;
        self.write(imported)?;

        let mut out = std::io::stdout().lock();
        let graph = self.output.join("graph.json");
        writeln!(out, "Wrote {}, of {} ops.", graph.display(), imported.graph.nodes().len())?;
        let manner = if generation.is_greedy() { "takes the likeliest" } else { "draws one" };
        let ring = imported.graph.fixed().map_or(0, |fixed| fixed.ring_bits());
        writeln!(
            out,
            "Each step {manner} of {vocabulary} tokens, in a context of up to {context}. Matrices are \
             multiplied in the {ring}-bit ring."
        )?;
        write!(out, "{}", disclosure(&generator, &roles))?;
        let file = |action: &str, role: &str, file: &str, about: String| {
            [action.into(), self.output.join(role).join(file).display().to_string(), about]
        };
        let files = [
            file(
                "provide",
                &roles.data_owner,
                PROMPT_FILE,
                "int64 (batch, sequence), with -1 for padding".into(),
            ),
            file(
                "written",
                &roles.model_owner,
                WEIGHTS_FILE,
                format!("{} tensors", imported.weights.len()),
            ),
            file(
                "result",
                &roles.receiver,
                TOKENS_FILE,
                format!("int64 (batch, {})", generation.tokens),
            ),
        ];
        Ok(write!(out, "\nFiles\n{}\nCost\n{cost}", table(&files))?)
    }
}

fn disclosure(generator: &Generator, roles: &Roles) -> String {
    let Roles { data_owner, model_owner, receiver, parties, public_weights } = roles;
    let weights = format!("the {} weights", generator.weight_count);
    let (kept, shown) = match public_weights {
        true => (String::new(), weights),
        false => (
            format!("  {weights}, which stay with {model_owner}\n"),
            "a power of two above each tensor of weights".into(),
        ),
    };
    format!(
        "\nSecret from any one of {}\n  the prompts and which of their slots are padding, which stay with {data_owner}\n{kept}  \
         the cache and the logits; the tokens and where a reply stops, which only {receiver} gets\n\
         \nPublic\n  the architecture, and how tokens are chosen\n  {shown}\n  \
         the shape of the prompts, and the step at which a run failed or a party hung up\n",
        super::any_of(parties)
    )
}

/// Plans a first turn of one row, which also finds whatever a run would refuse.
fn describe_cost(Generator { imported, context, .. }: &Generator, tokens: usize) -> Result<String> {
    let (graph, len) = (&imported.graph, EXAMPLE_TOKENS.min(context - tokens));
    let mut inputs: Inputs = super::stored_inputs(graph);
    let prompt = Type { scalar: DType::Int64.into(), shape: vec![1, len] };
    inputs.insert(imported.inputs[0], Loaded::Tensor(prompt));
    let cost = Forecast::new(&Arc::new(graph.clone()), inputs, |_| None)?.cost;

    let (mut once, mut prompt, mut reply) = (0, 0, 0);
    for (node, &bytes) in cost.op_bytes.iter().enumerate() {
        match graph.nodes()[node].op {
            Op::Load { resident: true, .. } => once += bytes,
            _ if graph.region(node).is_some() => reply += bytes,
            _ => prompt += bytes,
        }
    }
    let [once, prompt, each] =
        [once, prompt, reply / tokens as u64].map(|bytes| bytes as f64 / 1e6);
    let rounds = cost.rounds.iter().max().unwrap_or(&0) / (tokens as u32 + 1);
    Ok(format!(
        "  {prompt:.3} MB to read a prompt of {len} tokens\n  {each:.3} MB in about {rounds} rounds for each \
         further token\n  {once:.3} MB to share the weights, which a server does once\n"
    ))
}
