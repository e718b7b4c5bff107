//! Runs of one graph that each go on from the last.

use std::sync::Arc;

use moose_core::Graph;
use moose_storage::Storage;

use crate::proto::Turn;
use crate::{Client, Error, Options, Outcome};

/// Runs in which each finds the [state](Graph::conversation_state) that the last one saved.
///
/// Servers hold that in memory while the client stays connected, unless they need the room. A turn that
/// finds it gone fails with [`Failure::Forgotten`](crate::Failure::Forgotten). A turn that fails in
/// another way can be tried again.
pub struct Conversation {
    client: Client,
    graph: Arc<Graph>,
    next: Turn,
}

impl Client {
    /// A conversation that has had no turns.
    pub fn conversation(&self, graph: Arc<Graph>) -> Result<Conversation, Error> {
        if !(0..graph.nodes().len()).any(|node| graph.conversation_state(node).is_some()) {
            let advice =
                "the graph keeps nothing between turns; import its model with --conversation";
            return Err(Error::setup(advice));
        }
        let next = Turn { conversation: self.next_number(), earlier: 0 };
        Ok(Conversation { client: self.clone(), graph, next })
    }
}

impl Conversation {
    /// Runs the next turn, as [`Client::run`] runs a graph.
    pub async fn run(
        &mut self,
        storage: Arc<dyn Storage>,
        options: Options,
    ) -> Result<Outcome, Error> {
        let outcome =
            self.client.run_as(Some(self.next), self.graph.clone(), storage, options).await?;
        self.next.earlier += 1;
        Ok(outcome)
    }

    /// Makes the next turn a first one, whose state then takes the place of the old.
    pub fn restart(&mut self) {
        self.next.earlier = 0;
    }
}

impl Drop for Conversation {
    fn drop(&mut self) {
        self.client.forget(self.next.conversation);
    }
}
