//! The random subsets of the range guard, which nobody may know while inputs can still be chosen.
//!
//! **Algebra.** A coin has a part for each seat, which follows from the key that this seat lacks. Each of the other
//! three sends it one summand of that part, once it has received all the inputs that the coin is for. The coin is
//! the hash of the four parts.
//!
//! **Cost.** 192 bytes, in one round.
//!
//! **Soundness.** A cheat lacks its part until every honest party has its inputs. It cannot choose the coin, since
//! the keys have fixed it, and a wrong summand gives its receiver a part that the others do not have. They compare
//! those with their inputs.

use bytes::Bytes;
use moose_core::plan::{Pass, SEATS};

use super::all_but;
use crate::protocol::Outcome;
use crate::share::{plane, words};
use crate::word::{W128, Word};
use crate::{Context, Key};

/// A new coin.
pub async fn draw(ctx: &mut Context<'_>) -> Outcome<Bytes> {
    let (seat, mut parts) = (ctx.seat, [W128::ZERO; SEATS]);
    for lacking in all_but(seat) {
        let summands = ctx.random_without::<W128>(lacking, SEATS);
        parts[lacking] = all_but(lacking).map(|sender| summands[sender]).sum();
        ctx.send_to(lacking, plane(vec![summands[seat]]));
    }
    for sender in all_but(seat) {
        parts[seat] += bytemuck::pod_read_unaligned::<W128>(&ctx.receive_from(sender, 16).await?);
    }
    let hash = blake3::hash(bytemuck::cast_slice(&parts));
    ctx.agree(0..SEATS, hash);
    Ok(plane(vec![bytemuck::pod_read_unaligned::<W128>(&hash.as_bytes()[..16])]))
}

/// The key from which a check draws its subsets. Both passes have the same, and no other task has.
pub async fn subsets(ctx: &mut Context<'_>) -> Outcome<Key> {
    let seed = match (ctx.pass, ctx.transcript().coin.take()) {
        (Pass::Mirror, _) => ctx.recall(),
        (_, Some(coin)) => plane(Key::of(words(&coin)[0]).words::<W128>(ctx.path, 0, 1)),
        (_, None) => draw(ctx).await?,
    };
    ctx.note(|| seed.clone());
    Ok(Key::of(words(&seed)[0]))
}
