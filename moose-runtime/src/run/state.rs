//! What one turn of a conversation leaves for the next: the shares that its graph both loads and saves.

use std::collections::HashMap;

use moose_core::plan::{Loaded, StoredSecret};
use moose_core::{Graph, NodeId};
use moose_mpc::Stored;

use crate::executor::Output;
use crate::shares;

/// By key, what each save was given and the id of that save. It is empty before the first turn.
#[derive(Default)]
pub(crate) struct State(HashMap<String, (StoredSecret, String, Stored)>);

impl State {
    /// Takes those of `outputs` that are state, so that they reach no file.
    pub(super) fn take(
        graph: &Graph,
        outputs: &mut Vec<(NodeId, Output)>,
        save_id: impl Fn(NodeId) -> String,
    ) -> State {
        let is_state = |(node, _): &mut (NodeId, Output)| graph.conversation_state(*node).is_some();
        let entry = |(node, output): (NodeId, Output)| {
            let Output::Shares(stored, share) = output else { return None };
            let share = share.reduced(stored.ring);
            Some((graph.nodes()[node].op.key()?.into(), (stored, save_id(node), share)))
        };
        State(outputs.extract_if(.., is_state).filter_map(entry).collect())
    }

    /// What the load at `node` finds, if it is one of state.
    pub(super) fn load(&self, graph: &Graph, node: NodeId) -> Option<(Loaded, Stored)> {
        let empty = graph.conversation_state(node)?;
        let kept = self.0.get(graph.nodes()[node].op.key()?).cloned();
        let planes = vec![&[][..]; shares::planes(graph, graph.nodes()[node].on)];
        let nothing = Stored::read(empty.ring, 0, planes)?;
        let (stored, id, share) = kept.unwrap_or((empty, String::new(), nothing));
        Some((Loaded::Shares(stored, id), share))
    }

    pub fn bytes(&self) -> u64 {
        self.0.values().map(|entry| entry.2.bytes()).sum()
    }
}
