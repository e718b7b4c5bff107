//! From a step of a plan to the code that runs it.

use std::ops::Range;

use futures_util::future::BoxFuture;
use moose_core::Tensor;
use moose_core::layout::Layout;
use moose_core::plan::{Access, Arrange, Bilinear, FAULT_WORDS, Kernel, Ring, Step};
use moose_core::shape::size;

use crate::gemm::Multiply;
use crate::protocol::{
    checked, compare, guard, input, lookup, multiply, output, polynomial, power, random, reshare,
    route, select, stop,
};
use crate::simd::update;
use crate::word::{W128, Word, with_word};
use crate::{Chunks, Context, Fault, Piece, local, product, sums, threads};

/// About how long one task of `step` computes, in products of 64-bit words. It is 0 for one that only
/// goes through a chunk.
pub fn work(step: &Step) -> usize {
    let work = match &step.kernel {
        Kernel::Product { map, .. } if step.access() != Access::Chunks => {
            step.range(0).len().saturating_mul(map.terms())
        }
        Kernel::Retrieve(retrieval) => step.len.saturating_mul(2 * retrieval.rows),
        Kernel::Sum { lanes, .. } => 8 * lanes.outer * lanes.len * lanes.inner,
        _ => 0,
    };
    work.saturating_mul(if step.ring == Some(Ring::Z128) { 4 } else { 1 })
}

/// Runs one task of a step that works on shares, for the elements in `range`. `inputs` are those
/// that this party holds: each one chunk or whole, as the step's access says. For a stop, the
/// first is this host's objection: one word, which is zero unless the host has failed.
///
/// The future is boxed so that the protocols are compiled here, with this crate's settings.
pub fn run<'a>(
    ctx: &'a mut Context<'_>,
    step: &'a Step,
    range: Range<usize>,
    inputs: &'a [Chunks<'_>],
) -> BoxFuture<'a, Result<Piece, Fault>> {
    let ring = match step.kernel {
        Kernel::Test { ring, .. } | Kernel::Magnitude { ring, .. } | Kernel::Index { ring, .. } => {
            ring
        }
        _ => step.ring.unwrap_or(Ring::Bit),
    };
    // A mirrored step reads its forward one only to come after it.
    let inputs = &inputs[..inputs.len() - usize::from(step.noted_by().is_some())];
    with_word!(ring, W => Box::pin(typed::<W>(ctx, &step.kernel, range, inputs)))
}

/// Runs a step that makes lists. `tensors` and `inputs` are those that this party holds of its inputs.
pub fn arrange<'a>(
    ctx: &'a mut Context<'_>,
    arrange: &'a Arrange,
    tensors: &'a [Tensor],
    inputs: &'a [Chunks<'_>],
) -> BoxFuture<'a, Result<Vec<Piece>, Fault>> {
    Box::pin(crate::protocol::arrange::arrange(ctx, arrange, tensors, inputs))
}

/// The elements of the whole value `x` that `layout` names. No messages.
pub fn rearrange(ring: Ring, layout: &Layout, x: Chunks) -> Piece {
    let (range, planes) = (0..size(&layout.shape), 1 + usize::from(!x.0[0].0[1].is_empty()));
    with_word!(ring, W => local::rearrange::<W>(layout, &[x], range, planes))
}

/// The sum of some checks' fault accumulators, which stands for all of them.
pub fn add_accumulators<'a>(all: impl Iterator<Item = &'a Piece>) -> Piece {
    let mut total = vec![W128::ZERO; FAULT_WORDS];
    for words in all.map(Piece::first::<W128>) {
        // Each pass of a checked placement has words of its own.
        total.resize(total.len().max(words.len()), W128::ZERO);
        update(&mut total[..words.len()], [words], |sum, [word]| *sum += word);
    }
    Piece::one(total)
}

async fn typed<W: Multiply>(
    ctx: &mut Context<'_>,
    kernel: &Kernel,
    range: Range<usize>,
    inputs: &[Chunks<'_>],
) -> Result<Piece, Fault> {
    let (role, len, absent) = (ctx.role, range.len(), Piece::default());
    let [x, y] = [0, 1].map(|index| inputs.get(index).map_or(&absent, |chunks| &chunks.0[0]));
    let planes = 1 + usize::from(inputs.iter().any(|chunks| !chunks.0[0].0[1].is_empty()));
    let indices =
        |first: usize| Vec::from_iter(inputs[first..].iter().map(|it| it.0[0].first::<W128>()));
    Ok(match *kernel {
        Kernel::Fill(value) => Piece::one(vec![W::of(value); len]),
        Kernel::Random => random::words::<W>(ctx, len),
        Kernel::Linear { ref terms, offset, form } => {
            let pieces: Vec<&Piece> = inputs.iter().map(|chunks| &chunks.0[0]).collect();
            local::linear::<W>((role, ctx.pass), &pieces, terms, offset, form, len)
        }
        Kernel::Resize { from } => with_word!(from, V => local::resize::<V, W>(x)),
        Kernel::Shift { bits } => local::shift::<W>(ctx.has_a(), x.first(), bits),
        Kernel::Field { bits } => local::field::<W>(x.first(), bits),
        Kernel::Rearrange(ref layout) => local::rearrange::<W>(layout, inputs, range, planes),
        Kernel::Sum { lanes, running } => sums::sum::<W>(inputs[0], lanes, running),
        Kernel::Product { ref map, rule } => match **map {
            Bilinear::Elementwise => product::elementwise::<W>(role, x, y, rule),
            ref map => {
                let operands = [0, 1].map(|side| (inputs[side], ctx.packed[side].as_deref()));
                let part = || product::bilinear::<W>(role, operands, map, rule, planes, range);
                if ctx.is_alone { threads::alone(part) } else { part() }
            }
        },
        Kernel::Column(ref entries) => lookup::column::<W>(role, x.first(), entries),
        Kernel::Require { .. } => guard::require(ctx, x.first()).await?,

        Kernel::Share { owner, width } if ctx.is_checked() => {
            let x = if ctx.seat == owner { x.first() } else { &[] };
            checked::input::share::<W>(ctx, x, owner, width, len).await?
        }
        Kernel::ShareFromClient if ctx.is_checked() => {
            checked::input::share_from_client::<W>(ctx, x.first(), len).await?
        }
        Kernel::MirroredInput { .. } => checked::input::mirrored(ctx),
        Kernel::Reveal { to, width } if ctx.is_checked() => {
            checked::output::reveal::<W>(ctx, x, to, width, len).await?
        }
        Kernel::Exchange { width, .. } if inputs.len() == 3 => {
            let indices = indices(1);
            checked::swaps::column::<W>(ctx, x.first(), [indices[0], indices[1]], width).await?
        }
        Kernel::Coin => {
            ctx.transcript().coin = Some(checked::coin::draw(ctx).await?);
            Piece::default()
        }
        Kernel::Verify => checked::verify::everything(ctx).await.map(|()| Piece::default())?,
        Kernel::CheckedVerdict { ref words, ref circuit, .. } => {
            checked::verdict::verdict(ctx, x.first(), &inputs[1..], words, circuit).await?
        }

        Kernel::Share { owner, width } => {
            input::share::<W>(ctx, x.first(), owner, width, len).await?
        }
        Kernel::ShareFromClient => input::share_from_client::<W>(ctx, x.first(), len).await?,
        Kernel::Scatter { owner } => input::scatter::<W>(ctx, x.first(), owner, len).await?,
        Kernel::Reveal { to, width } => output::reveal::<W>(ctx, x, to, width, len).await?,
        Kernel::Gather { to, width } => {
            output::gather::<W>(ctx, 0..ctx.members(), x.first().to_vec(), to, width, len).await?
        }
        Kernel::Exchange { width, pair } => {
            reshare::exchange::<W>(ctx, x.first(), width, pair).await?
        }
        Kernel::Extend { width, to, .. } => reshare::extend::<W>(ctx, x, width, to).await?,
        Kernel::Widen { width, to, .. } => multiply::widen::<W>(ctx, x.first(), width, to).await?,
        Kernel::Multiply { ref splits, to } => {
            let widths: Vec<u32> = splits.iter().map(|split| split[0]).collect();
            multiply::multiply::<W>(ctx, &[x, y][..inputs.len()], &widths, to).await?
        }
        Kernel::Polynomial { ref table, to } => {
            polynomial::polynomial::<W>(ctx, x.first(), y.first(), table, to).await?
        }
        Kernel::Power { .. } => power::power::<W>(ctx, x.first(), y.first(), kernel).await?,
        Kernel::Test { offset, skip, ref circuit, .. } => {
            Piece::one(compare::test::<W>(ctx, x.first(), offset, skip, circuit).await?)
        }
        Kernel::Magnitude { first, ref circuit, .. } => {
            compare::magnitude::<W>(ctx, x.first(), first, circuit).await?
        }
        Kernel::Inject { width } => select::inject::<W>(ctx, x.first(), width).await?,
        Kernel::Select { width, unflips: true, .. } => {
            select::select_unflipping::<W>(ctx, x.first(), y.first(), &indices(2), width).await?
        }
        Kernel::Select { width, replicated, .. } => {
            select::select::<W>(ctx, x.first(), y, width, replicated).await?
        }
        Kernel::Index { skip, bits, .. } => lookup::index::<W>(ctx, x.first(), skip, bits).await?,
        Kernel::Unflip { width } => lookup::unflip::<W>(ctx, x.first(), &indices(1), width).await?,
        Kernel::Exp2 { fraction, precision, width } => {
            lookup::exp2::<W>(ctx, x.first(), y.first(), fraction, precision, width).await?
        }
        Kernel::Guard { limit, width, .. } => {
            guard::guard::<W>(ctx, x.first(), limit, width).await?
        }
        Kernel::Verdict { .. } => stop::verdict(ctx, x.first(), &inputs[1..]).await?,
        Kernel::Veto => stop::veto(ctx, x.first()).await?,
        Kernel::Proceed => stop::proceed(ctx, x.first()).await?,
        Kernel::Retrieve(ref retrieval) => {
            crate::protocol::retrieve::retrieve::<W>(
                ctx,
                retrieval,
                inputs[0],
                inputs.get(1).copied(),
            )
            .await?
        }
        Kernel::Summand(index) => inputs[0].0[index].clone(),
        Kernel::Route(ref route) => {
            Piece::one(route::follow::<W>(ctx, route, inputs, inputs).await?)
        }
        Kernel::Arrange(_) => unreachable!("lists are no shares, so `arrange` makes them"),
        Kernel::Load
        | Kernel::Constant(_)
        | Kernel::Evaluate { .. }
        | Kernel::Transfer(_)
        | Kernel::Compare
        | Kernel::CheckBound(_)
        | Kernel::Save
        | Kernel::LoadPart { .. }
        | Kernel::SaveTable(_)
        | Kernel::SaveShares(_)
        | Kernel::Encode { .. }
        | Kernel::Decode { .. }
        | Kernel::Pick(_)
        | Kernel::Loop { .. }
        | Kernel::Carry
        | Kernel::While
        | Kernel::EndLoop => {
            unreachable!("the executor runs loops, and steps on tensors and files")
        }
    })
}
