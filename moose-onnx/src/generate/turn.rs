//! The graph of one turn: it reads the prompt at once, and then makes a token in each step of some loops.
//!
//! A loop carries only the slots that it fills. Those from before it stay where they are, so no step copies
//! more than one loop's, and none attends to the empty slots of a later loop.

use moose_core::{DType, Graph, NodeId, Op, Result, Scalar, Tensor};

use super::network::{CACHED, Network, SLOT_AXIS, Slots};
use super::writer::{Writer, slice};
use super::{Generation, PROMPT_FILE, TOKENS_FILE, sample};
use crate::standalone::{PUBLIC, SECRET};

/// Each loop holds the whole network, so there are only so many, and none is needlessly short.
const MOST_LOOPS: usize = 8;
const STEPS_OF_A_LOOP: usize = 32;

type Weights = Vec<(String, Tensor)>;

pub struct Turn<'a> {
    pub w: Writer<'a>,
    pub network: Network<'a>,
    pub generation: &'a Generation,
    pub vocabulary: usize,
    /// The most slots.
    pub context: usize,
}

/// What passes from each token to the next.
#[derive(Clone, Copy)]
struct Progress {
    /// What the next token follows from, as (batch, 1, width).
    state: NodeId,
    /// Whether each sequence has yet to make its stop token, as a column.
    goes_on: NodeId,
    /// The receiver's tokens. Each step drops the first column and adds one.
    reply: NodeId,
}

fn cache_key(at: usize) -> String {
    format!("conversation/{}{}", ["keys", "values"][at % 2], at / 2)
}

const IS_TOKEN_KEY: &str = "conversation/is_token";

fn load(key: &str, dtype: Scalar, shape: Vec<i64>, resident: bool) -> Op {
    Op::Load {
        key: key.into(),
        dtype: Some(dtype),
        shape: Some(shape),
        bound: None,
        columns: None,
        resident,
    }
}

impl Turn<'_> {
    /// The graph, the `load` of its prompt, and its weights.
    pub fn write(mut self) -> Result<(Graph, NodeId, Weights)> {
        let (roles, len) = (self.w.roles, self.generation.tokens);
        let prompt = load(PROMPT_FILE, DType::Int64.into(), vec![-1, -1], false);
        let prompt = self.w.builder.op(&roles.data_owner, prompt, &[]);
        self.w.builder.name(prompt, "input_ids");
        let batch = self.w.length(prompt, 0);
        let history = self.generation.converses.then(|| self.history(batch));
        self.check(prompt, history.as_ref());

        let (state, own) = self.read(prompt, history.as_slice());
        let mut slots = match history {
            Some(history) => self.joined(&history, &own),
            None => own,
        };
        let stopped = self.w.zeros(&[batch], &[1], DType::Bool);
        let goes_on = self.w.public(Op::LogicalNot, &[stopped]);
        let mut progress =
            Progress { state, goes_on, reply: self.w.zeros(&[batch], &[len], DType::Int64) };
        let stop = self.generation.stop_token.map(|token| {
            let stop = self.w.integer(token);
            self.w.builder.name(stop, "stop_token")
        });
        let loops = len.div_ceil(STEPS_OF_A_LOOP).min(MOST_LOOPS);
        for at in 0..loops {
            let new;
            (progress, new) = self.steps(
                len * at / loops..len * (at + 1) / loops,
                (batch, stop),
                progress,
                &slots,
            );
            if at + 1 < loops || self.generation.converses {
                slots = self.joined(&slots, &new);
            }
        }
        let Writer { mut builder, weights, .. } = self.w;
        builder.save(&roles.receiver, progress.reply, TOKENS_FILE);
        if self.generation.converses {
            builder.save(SECRET, slots.is_token, IS_TOKEN_KEY);
            for (at, &cached) in slots.cached.iter().enumerate() {
                builder.save(SECRET, cached, &cache_key(at));
            }
        }
        Ok((builder.build()?, prompt, weights))
    }

    /// The slots of the earlier turns. Before the first, what is loaded has no rows either.
    fn history(&mut self, batch: NodeId) -> Slots {
        let w = &mut self.w;
        let is_token = w.op(load(IS_TOKEN_KEY, DType::Bool.into(), vec![-1, -1], true), &[]);
        let [rows, len] = [0, 1].map(|axis| w.length(is_token, axis));
        let zero = w.integer(0);
        let [is_first, is_same] = [zero, batch].map(|it| w.public(Op::Equal, &[rows, it]));
        let fits = w.public(Op::LogicalOr, &[is_first, is_same]);
        require(
            w,
            PUBLIC,
            fits,
            "every turn of a conversation needs the same number of rows".into(),
        );

        let mut cached = Vec::new();
        for (at, heads) in self.network.cached_heads().enumerate() {
            let shape = vec![-1, heads.groups as i64, 1, -1, heads.len as i64];
            let kept = w.op(load(&cache_key(at), w.ty(CACHED).into(), shape, true), &[]);
            let groups = w.shape(&[], &[heads.groups, 1]);
            cached.push(w.reshape(kept, &[batch, groups, len], &[heads.len]));
        }
        Slots { is_token: w.reshape(is_token, &[batch, len], &[]), cached }
    }

    /// Refuses a prompt that is too long, and has its owner refuse one that is wrong.
    fn check(&mut self, prompt: NodeId, history: Option<&Slots>) {
        let (owner, w) = (self.w.roles.data_owner.as_str(), &mut self.w);
        let (context, tokens) = (self.context, self.generation.tokens);
        let (mut len, room) = (w.length(prompt, 1), w.integer(context - tokens));
        let mut what = "the prompt may have";
        if let Some(history) = history {
            let earlier = w.length(history.is_token, 1);
            (len, what) = (w.public(Op::Add, &[len, earlier]), "the conversation may have");
        }
        let fits = w.public(Op::LessEqual, &[len, room]);
        let message = format!(
            "{what} at most {} slots, padding included, so that {tokens} more fit a context of {context}",
            context - tokens
        );
        require(w, PUBLIC, fits, message);

        let [zero, count] = [0, self.vocabulary].map(|it| w.integer(it));
        let is_known = w.builder.op(owner, Op::Less, &[prompt, count]);
        require(
            w,
            owner,
            is_known,
            format!("every id must be under {}, the size of the vocabulary", self.vocabulary),
        );
        let is_token = w.builder.op(owner, Op::GreaterEqual, &[prompt, zero]);
        let has_token =
            w.builder.op(owner, Op::Any { axis: Some(vec![1]), keepdims: false }, &[is_token]);
        require(
            w,
            owner,
            has_token,
            "every row of the prompt must have a token, and not only padding".into(),
        );
    }

    /// The state after the last token of each row of the prompt, and the prompt's slots.
    fn read(&mut self, prompt: NodeId, earlier: &[Slots]) -> (NodeId, Slots) {
        let w = &mut self.w;
        let (ids, zero) = (w.op(Op::Identity, &[prompt]), w.integer(0));
        let [is_token, tokens] = [Op::GreaterEqual, Op::Maximum].map(|op| w.op(op, &[ids, zero]));
        let (states, slots) = self.network.forward(w, tokens, is_token, earlier);

        let counts = w.op(Op::CumulativeSum { axis: Some(1), include_initial: false }, &[is_token]);
        let total = w.sum(is_token, 1);
        // A client may skip its own check, and a state of zeros would show it the head alone.
        let has_token = w.op(Op::Greater, &[total, zero]);
        require(w, SECRET, has_token, "every row of the prompt must have a token".into());
        let is_complete = w.op(Op::Equal, &[counts, total]);
        let is_last = w.op(Op::LogicalAnd, &[is_token, is_complete]);
        let is_last = w.expand(is_last, &[1]);
        (w.op(Op::Matmul, &[is_last, states]), slots)
    }

    /// A loop that makes the tokens `range` of the reply, and the slots that those fill.
    fn steps(
        &mut self,
        range: std::ops::Range<usize>,
        (batch, stop): (NodeId, Option<NodeId>),
        from: Progress,
        earlier: &Slots,
    ) -> (Progress, Slots) {
        let (receiver, w, len) = (self.w.roles.receiver.as_str(), &mut self.w, range.len());
        let mut initial = vec![from.state, from.goes_on, w.zeros(&[batch], &[len], DType::Bool)];
        for heads in self.network.cached_heads() {
            let zeros = w.zeros(&[batch], &[heads.groups, 1, len, heads.len], DType::Int64);
            initial.push(w.cast(zeros, w.ty(CACHED)));
        }
        let head = w.op(Op::Loop { start: range.start as i64, steps: len as i64 }, &[]);
        let reply = w.builder.op(receiver, Op::Carry, &[head, from.reply]);
        let carried: Vec<NodeId> = initial.iter().map(|&it| w.op(Op::Carry, &[head, it])).collect();
        let (state, mut goes_on) = (carried[0], carried[1]);
        let recent = Slots { is_token: carried[2], cached: carried[3..].to_vec() };

        let logits = self.network.logits(w, state);
        let (mut token, is_token) =
            (sample::choose(w, logits, self.vocabulary, self.generation), goes_on);
        if let Some(stop) = stop {
            token = w.op(Op::Where, &[goes_on, token, stop]);
            goes_on = w.op(Op::NotEqual, &[token, stop]);
        }
        let opened = w.builder.op(receiver, Op::Identity, &[token]);
        w.builder.name(opened, &format!("token_from_{}", range.start));
        let rest = w.builder.op(receiver, slice(1, 1, None), &[reply]);
        let reply = w.builder.op(receiver, Op::Concat { axis: Some(1) }, &[rest, opened]);

        let (state, new) =
            self.network.forward(w, token, is_token, &[earlier.clone(), recent.clone()]);
        let mut shifted = |old: NodeId, new: NodeId, axis: i64| {
            let rest = w.op(slice(axis, 1, None), &[old]);
            w.concat(&[rest, new], axis)
        };
        let mut next = vec![reply, state, goes_on, shifted(recent.is_token, is_token, 1)];
        next.extend(
            recent.cached.iter().zip(new.cached).map(|(&old, new)| shifted(old, new, SLOT_AXIS)),
        );
        let last: Vec<NodeId> = w.builder.end_loop(head, &next).collect();
        let progress = Progress { reply: last[0], state: last[1], goes_on: last[2] };
        (progress, Slots { is_token: last[3], cached: last[4..].to_vec() })
    }

    fn joined(&mut self, earlier: &Slots, later: &Slots) -> Slots {
        let pairs = earlier.cached.iter().zip(&later.cached);
        Slots {
            cached: pairs
                .map(|(&first, &second)| self.w.concat(&[first, second], SLOT_AXIS))
                .collect(),
            is_token: self.w.concat(&[earlier.is_token, later.is_token], 1),
        }
    }
}

fn require(w: &mut Writer, on: &str, condition: NodeId, message: String) {
    w.builder.op(on, Op::Check { message, tell: None }, &[condition]);
}
