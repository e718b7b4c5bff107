//! Who takes part, what each gives, and what each is free to choose.

use super::{MOST_ENTRIES, Page};
use crate::explain::{Release, Released, in_words};
use crate::{HostId, NodeId, Op, Placement, PlacementId};

impl Page<'_> {
    pub(super) fn parties(&mut self, releases: &[Release]) {
        let graph = self.graph;
        let mut learns = vec![Vec::new(); graph.hosts().len()];
        for (index, release) in releases.iter().enumerate() {
            let part = if release.what == Released::Shares { " (a share)" } else { "" };
            release.to.iter().for_each(|&host| learns[host].push(format!("{}{part}", index + 1)));
        }
        let mut saves = vec![Vec::new(); graph.hosts().len()];
        for node in graph.nodes() {
            if let (Op::Save { key, .. } | Op::SaveTable { key, .. }, Some(saves)) =
                (&node.op, saves.get_mut(node.on))
            {
                let value = self.formulas.reference(node.inputs[0]);
                saves.push(format!("{value} as {}", self.detail.quoted(key)));
            }
        }
        let hosts = learns.into_iter().zip(saves).enumerate();
        let hosts = hosts.map(|(host, (learns, saves))| self.host(host, learns, saves));
        let placements = (0..graph.placements().len()).filter_map(|id| self.placement(id));
        let mut entries = self.detail.first(placements.collect(), MOST_ENTRIES);
        entries.extend(self.detail.first(hosts.collect(), MOST_ENTRIES));
        self.section("Parties", entries);
    }

    fn placement(&self, id: PlacementId) -> Option<String> {
        let words = match &self.graph.placements()[id] {
            Placement::Host => return None,
            Placement::Replicated(parties) => format!(
                "secret among {}. No one of them can read it; any two together could. It needs all three to follow the protocol",
                self.names(parties)
            ),
            Placement::Checked(parties) => format!(
                "secret among {}. No one of them can read it; any two together could. Any one of the four may cheat: the run then fails or is right",
                self.names(parties)
            ),
            Placement::Additive { parties, dealer: Some(dealer) } => format!(
                "secret between {}, with {} as dealer. No one of the three can read it; any two together could. It needs all three to follow the protocol",
                self.names(parties),
                self.party(*dealer)
            ),
            Placement::Additive { parties, .. } => {
                format!(
                    "secret among {}. Only all of them together could read it. It needs all to follow the protocol",
                    self.names(parties)
                )
            }
            Placement::Mirrored(parties) => {
                format!("not secret: {} may see everything on it", self.names(parties))
            }
        };
        Some(format!("Placement {} is {words}.", self.party(id)))
    }

    fn host(&self, host: HostId, releases: Vec<String>, saves: Vec<String>) -> String {
        let is_believed = |on: PlacementId| {
            self.graph.placements()[on].is_secret() && self.graph.believes(on, host)
        };
        let role = match self.graph.computes(host) {
            true if self.graph.is_trusted(host) => {
                "computes, and is trusted to follow the protocol"
            }
            true if (0..self.graph.placements().len()).any(is_believed) => {
                "computes, and is trusted to follow the protocol except on the checked placement"
            }
            true => "computes, and is checked by the other three",
            false => "is a client, and may send anything",
        };
        let gets = match releases.len() {
            0 => "no release".into(),
            1 => format!("release {}", self.list(releases)),
            _ => format!("releases {}", self.list(releases)),
        };
        let saves = match saves.is_empty() {
            true => String::new(),
            false => format!(", and saves {}", self.list(saves)),
        };
        format!("{} {role}. It gets {gets}{saves}.", self.party(host))
    }

    /// Those that leave their owner a choice of shape or dtype come first, so that a model's many
    /// weights do not crowd them out.
    pub(super) fn inputs(&mut self) {
        let mut inputs: Vec<_> =
            (0..self.graph.nodes().len()).filter_map(|node| self.input(node)).collect();
        inputs.sort_by_key(|(is_open, _)| !is_open);
        let tensors = inputs.into_iter().map(|(_, entry)| entry).collect();
        let entries = [self.input_tables(), tensors].map(|it| self.detail.first(it, MOST_ENTRIES));
        self.section("Inputs", entries.concat());
    }

    /// A load's entry, and whether the graph leaves some of its type open.
    fn input(&self, id: NodeId) -> Option<(bool, String)> {
        let node = &self.graph.nodes()[id];
        let Op::Load { dtype, shape, bound, resident, .. } = &node.op else { return None };
        let line = self.formulas.line(id);
        if let Some(entry) = self.input_dataset(id) {
            return Some((true, entry));
        }
        if self.graph.placements()[node.on].is_secret() {
            let origin = match self.graph.conversation_state(id) {
                Some(_) => {
                    "shares that this graph saved in the last turn of one client's conversation, if any"
                }
                None => {
                    "shares that an earlier run stored. This graph does not say whose data they hold"
                }
            };
            return Some((true, format!("{line}\n  These are {origin}.")));
        }
        let mut choices = vec![match bound {
            Some(bound) => format!("its values (of magnitude at most {bound:?})"),
            None => "its values".into(),
        }];
        let free = shape.iter().flatten().enumerate().filter(|(_, length)| **length == -1);
        let free: Vec<String> = free.map(|(axis, _)| axis.to_string()).collect();
        choices.extend(shape.is_none().then(|| "its shape".into()));
        choices.extend(match free.len() {
            0 => None,
            1 => Some(format!("the length of axis {}", free[0])),
            _ => Some(format!("the lengths of axes {}", self.list(free))),
        });
        choices.extend(dtype.is_none().then(|| "its dtype".into()));
        let kept = if *resident { " Servers keep its shares in memory between runs." } else { "" };
        let owner = self.party(node.on);
        Some((choices.len() > 1, format!("{line}\n  {owner} picks {}.{kept}", in_words(choices))))
    }

    pub(super) fn clients(&mut self) {
        let mut entries = self.table_clients();
        for (&client, values) in &self.influence.replaceable {
            entries.push(format!(
                "!! {} can skip its own ops, and give any values as {}. No formula binds it.",
                self.party(client),
                self.values(values)
            ));
        }
        for (&(client, value), copies) in &self.influence.copied {
            let each = if copies.to.len() > 1 { "each of " } else { "" };
            let steps = if copies.is_repeated { ", on each step of a loop" } else { "" };
            entries.push(format!(
                "!! {} may give a different {} to {each}{}{steps}. A check of one copy binds no other.",
                self.party(client),
                self.formulas.reference(value),
                self.names(&copies.to)
            ));
        }
        for &(host, placement) in &self.flow.unchecked {
            entries.push(format!(
                "!! {} has no dealer, so nobody else checks the range or bound of what {} gives it.",
                self.party(placement),
                self.party(host)
            ));
        }
        let who = if self.graph.checked().is_some() { "owners" } else { "clients" };
        self.section(&format!("What {who} can get past"), self.detail.first(entries, MOST_ENTRIES));
    }
}
