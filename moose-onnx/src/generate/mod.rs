//! Text generation with a decoder of GPT-2's or Llama's family.
//!
//! An exported decoder copies its whole cache for each token, and spells masks and positions in many
//! ways. So it is not run op by op. Its weights are [recognised](recognise), the [`network`] is written
//! afresh around a cache of shares, and that is [verified](verify) against the model.

mod bind;
mod decoder;
mod network;
mod recognise;
mod sample;
mod turn;
mod verify;
mod writer;

use moose_core::{Error, Result};

use self::bind::Tokens;
use self::network::Network;
use self::turn::Turn;
use self::writer::Writer;
use crate::{Imported, Model, Roles};

/// The data owner's file of prompts, in which negative ids are padding.
pub const PROMPT_FILE: &str = "input_ids.npy";
/// The receiver's file of replies.
pub const TOKENS_FILE: &str = "tokens.npy";

/// The context of a model that has no table of positions to limit it.
const USUAL_CONTEXT: usize = 2048;
/// The import holds a mask of the square of this.
const MOST_CONTEXT: usize = 4096;
const TEMPERATURES: std::ops::RangeInclusive<f64> = 0.001..=1000.0;

/// What to generate.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// The tokens of each reply.
    pub tokens: usize,
    /// What the logits are divided by before a token is drawn. It is 1 if only `top_k` is given.
    pub temperature: Option<f64>,
    /// How many of the likeliest tokens are drawn from.
    pub top_k: Option<usize>,
    /// The token that, once made, fills the rest of its reply.
    pub stop_token: Option<usize>,
    /// The most slots of prompts and replies together. By default, the model's positions up to 2,048.
    pub context: Option<usize>,
    /// Whether servers keep the cache for a client's next turn.
    pub converses: bool,
    /// Whether to compute in the 128-bit ring, even if the model's values seem to fit the 64-bit one.
    pub is_wide: bool,
}

impl Generation {
    /// Whether it always takes the likeliest token.
    pub fn is_greedy(&self) -> bool {
        matches!((self.temperature, self.top_k), (None, None) | (Some(0.0), _) | (_, Some(1)))
    }
}

/// A graph that generates, and what was found in its model.
#[derive(Debug)]
pub struct Generator {
    /// The graph. Its one input is the prompt.
    pub imported: Imported,
    /// The number of different tokens.
    pub vocabulary: usize,
    /// The most slots of prompts and replies together.
    pub context: usize,
    /// The elements of its matrices. One that serves twice counts once.
    pub weight_count: usize,
}

fn unrecognised(error: Error) -> Error {
    error!(
        "generation takes the decoders of GPT-2's and Llama's families, and this one differs: {}. \
         Without --generate it may still import, and give logits",
        error.message
    )
}

impl Model {
    /// A graph that continues each row of a prompt.
    pub fn generator(mut self, roles: &Roles, generation: &Generation) -> Result<Generator> {
        let &Generation { tokens, temperature, top_k, stop_token, .. } = generation;
        ensure!(
            temperature.is_none_or(|it| it == 0.0 || TEMPERATURES.contains(&it)),
            "--temperature must be 0, or from {} to {}",
            TEMPERATURES.start(),
            TEMPERATURES.end()
        );
        ensure!(top_k != Some(0), "--top-k must be at least 1");
        let learnt = self.learnt_positions().unwrap_or(usize::MAX);
        let (context, most) =
            (generation.context.unwrap_or(learnt.min(USUAL_CONTEXT)), learnt.min(MOST_CONTEXT));
        ensure!((2..=most).contains(&context), "--context must be from 2 to {most} for this model");
        ensure!(
            (1..context).contains(&tokens),
            "--generate must be from 1 to {}, to leave room for a prompt in a context of {context}",
            context - 1
        );
        let decoder = self.with_logits(Tokens::Unknown(context), |logits| {
            recognise::decoder(logits, context).map_err(unrecognised)
        })?;
        let vocabulary = decoder.embedding.height();
        ensure!(
            stop_token.is_none_or(|token| token < vocabulary),
            "--stop-token must be under {vocabulary}, the size of the vocabulary"
        );
        let probe = verify::probe(vocabulary, context);
        let expected = self.with_logits(Tokens::Given(&probe), |logits| {
            logits.tensor().ok_or_else(|| error!("its logits do not follow from its tokens"))
        })?;
        drop(self);
        let fits = verify::verify(&decoder, roles, &probe, &expected).map_err(unrecognised)?;

        let mut w = Writer::new(roles, generation.is_wide || !fits)?;
        let network = Network::load(&mut w, &decoder)?;
        let (graph, prompt, weights) =
            Turn { w, network, generation, vocabulary, context }.write()?;
        let imported = Imported { graph, inputs: vec![prompt], weights };
        Ok(Generator { imported, vocabulary, context, weight_count: decoder.weight_count() })
    }
}
