//! Striping a run over several connections, one for each lane, since one connection's cipher and
//! copies have only one core at each end.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::try_join_all;
use rustls::ClientConfig;

use crate::ids::new_instance;
use crate::net::dial::{Connection, DialError};
use crate::proto::Stripe;
use crate::{Channel, threads};

/// With a longer round trip the window limits a link before one core does, and more connections would
/// only delay the start.
const NEAR: Duration = Duration::from_millis(8);

/// Opens the streams of a run, as `role`: one on `first`, and one more on a new connection to `address`
/// for each further lane that both ends have.
pub(super) async fn call(
    first: &Connection,
    role: &str,
    address: &str,
    tls: &Arc<ClientConfig>,
) -> Result<(Channel, Vec<Channel>), DialError> {
    let lanes = if first.round_trip() < NEAR { threads::lanes() } else { 1 };
    let extra = first.greeting().extra_stripes.min(lanes as u32 - 1);
    let failed = |error: &dyn ToString| DialError::Unreachable(error.to_string());
    let bundle = new_instance().map_err(|error| failed(&error))?;
    let stripe = |number| Stripe { bundle: bundle.clone(), number, extra };
    let call = |number: u32| {
        let (address, tls, role) = (address.to_owned(), tls.clone(), role.to_owned());
        let (stripe, lane) = (stripe(number), number as usize);
        let call = async move {
            Connection::open_for(lane, &address, &tls).await?.call(&role, &stripe).await
        };
        threads::runtime_of(lane).spawn(call).map(|ended| ended.map_err(|error| failed(&error))?)
    };
    let more = try_join_all((1..=extra).map(call)).await?;
    Ok((first.call(role, &stripe(0)).await?, more))
}

/// The streams of one caller that wait for its number 0.
#[derive(Default)]
pub(super) struct Bundle(Vec<(Stripe, Channel)>);

impl Bundle {
    /// Keeps a stream other than number 0. Those of an earlier attempt are dropped.
    pub fn add(&mut self, stripe: Stripe, channel: Channel) -> Result<(), String> {
        if stripe.number as usize >= threads::lanes() {
            return Err(format!("it takes at most {} connections for a run", threads::lanes()));
        }
        self.0.retain(|(old, _)| old.bundle == stripe.bundle && old.number != stripe.number);
        self.0.push((stripe, channel));
        Ok(())
    }

    /// The streams that go with `first`, in order.
    pub fn take(&mut self, first: &Stripe) -> Result<Vec<Channel>, String> {
        let mut more = std::mem::take(&mut self.0);
        more.retain(|(stripe, _)| stripe.bundle == first.bundle);
        more.sort_by_key(|(stripe, _)| stripe.number);
        if !more.iter().map(|(stripe, _)| stripe.number).eq(1..=first.extra) {
            return Err("some of a caller's connections reached another process; each role of a run must run once".into());
        }
        Ok(more.into_iter().map(|(_, channel)| channel).collect())
    }
}
