//! Whatever one of four keepers says, the other three keep shares that fit, and one that is rebuilt gets them too.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use moose_core::dataset::{Offering, Submission};
use moose_core::table::{Cells, Frame, Named};
use moose_core::{Graph, host, lock};
use moose_storage::Memory;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha20Rng;
use serde_json::json;

use super::settle::Holding;
use super::{Asker, Command, Done, Keeper, Peers, Reply, Request, State, Visit, catalogue};
use crate::database::Database;
use crate::local::run_hosts;
use crate::{Error, Options};

const ROLES: [&str; 4] = ["a", "b", "c", "d"];

fn graph() -> Graph {
    let host = json!({"kind": "host"});
    let graph = json!({
        "moose": 2,
        "placements": {"a": host, "b": host, "c": host, "d": host, "analyst": host, "secret": {"kind": "checked", "parties": ROLES}},
        "datasets": {"pay": {"on": "secret", "columns": {"pay": "int"}, "contributors": "firm", "min_contributors": 1, "max_runs": 99}, "other": {"on": "secret"}},
        "ops": [
            {"name": "rows", "op": "load_table", "on": "secret", "key": "pay", "columns": {"pay": "int"}},
            {"name": "out", "op": "save_table", "on": "analyst", "inputs": ["rows"], "key": "out"},
        ],
    });
    graph.to_string().parse().unwrap()
}

type Server = (Arc<Keeper>, Arc<dyn Peers>);
type Lie = Box<dyn FnMut(&Request, Reply) -> Reply + Send>;

/// Four keepers, and what one of them makes of its answers.
#[derive(Default)]
struct Site {
    keepers: Mutex<Vec<Server>>,
    liar: Mutex<Option<(usize, Lie)>>,
    own: OnceLock<Weak<Site>>,
}

struct Way(Weak<Site>, usize);

impl Peers for Way {
    fn ask(
        self: Arc<Self>,
        role: String,
        request: Request,
    ) -> BoxFuture<'static, Result<Reply, Error>> {
        let (site, to) =
            (self.0.upgrade().unwrap(), ROLES.iter().position(|it| *it == role).unwrap());
        async move { site.ask(self.1, to, request).await }.boxed()
    }

    fn certificates(&self, _: &str) -> Vec<Vec<u8>> {
        vec![b"new".into()]
    }
}

impl Site {
    /// With one contribution.
    async fn new() -> Arc<Site> {
        let site = Arc::new(Site::default());
        site.own.get_or_init(|| Arc::downgrade(&site));
        *lock(&site.keepers) = (0..4).map(|at| site.empty_keeper(at)).collect();
        let (graph, data) = (graph(), Memory::default());
        let dataset = graph.datasets().iter().find(|it| it.is_contributed()).unwrap();
        let cells = Cells {
            values: host::shaped(&[1], vec![42i64]),
            valid: host::shaped(&[1], vec![true]),
        };
        let table = Frame::new(Named(dataset.column_types().to_vec()), vec![cells], 1).unwrap();
        data.insert_table(Submission::KEY, table);
        site.run(graph.submitting(dataset, "firm", Offering::Rows).unwrap(), data).await;
        site
    }

    fn empty_keeper(&self, at: usize) -> Server {
        let keeper = Keeper::new(ROLES[at], Database::in_memory().unwrap(), 0).unwrap();
        keeper.declare(Keeper::declarations(&graph(), ROLES[at]).unwrap()).unwrap();
        let way: Arc<dyn Peers> = Arc::new(Way(self.own.get().unwrap().clone(), at));
        keeper.peers.get_or_init(|| Arc::downgrade(&way));
        (keeper, way)
    }

    fn keeper(&self, at: usize) -> Arc<Keeper> {
        lock(&self.keepers)[at].0.clone()
    }

    async fn ask(&self, from: usize, to: usize, request: Request) -> Result<Reply, Error> {
        let asker = Asker { role: ROLES[from].into(), member: None, certificate: b"new".into() };
        let copy = serde_json::from_value(json!(request)).unwrap();
        let reply = self.keeper(to).answer(asker, copy).await?;
        Ok(match &mut *lock(&self.liar) {
            Some((liar, lie)) if *liar == to => lie(&request, reply),
            _ => reply,
        })
    }

    async fn run(&self, graph: Graph, data: Memory) -> Vec<crate::Outcome> {
        let visit = |role: &String| {
            let at = ROLES.iter().position(|it| it == role)?;
            Some(Visit { keeper: self.keeper(at), member: None })
        };
        let visits = Vec::from_iter(graph.hosts().iter().map(visit));
        let storage = |_: &str| Arc::new(data.clone()) as _;
        run_hosts(graph.into(), storage, Options::default(), |_, _, it| it, &visits).await.unwrap()
    }

    async fn pay(&self) -> Vec<i64> {
        let mut saved =
            self.run(graph(), Memory::default()).await.into_iter().flat_map(|it| it.saved);
        let table = saved.next().unwrap().table.unwrap();
        host::to::<i64>(&table.columns().next().unwrap().2.values).to_vec()
    }

    /// Gives `lost` an empty disk, and has the other operators rebuild it.
    async fn rebuild(&self, lost: usize) -> Result<Done, Error> {
        let empty = self.empty_keeper(lost);
        lock(&self.keepers)[lost] = empty;
        let mut done = Done::Yes;
        for at in (0..4).filter(|&at| at != lost) {
            let command = Request::Command(Command::Rebuild(ROLES[lost].into()));
            done = self.ask(at, at, command).await?.done()?;
        }
        Ok(done)
    }

    async fn epoch(&self, at: usize) -> String {
        self.keeper(at).database.call(|db| catalogue::epoch(db, "pay")).await.unwrap()
    }
}

#[tokio::test]
async fn the_honest_keepers_all_make_a_refresh_or_none_does() {
    for liar in 0..4 {
        let (site, mut rng) = (Site::new().await, ChaCha20Rng::seed_from_u64(liar as u64));
        let mut own = ChaCha20Rng::from_rng(&mut rng);
        let lie = move |request: &Request, reply| match request {
            Request::Holdings { ids, .. } => {
                let any = |_| match own.random_range(0..4) {
                    0 => Holding::Never,
                    1 => Holding::Committed,
                    2 => Holding::Pending(Some(0)),
                    _ => Holding::Pending(Some(own.random())),
                };
                Reply::Holdings(ids.iter().map(any).collect())
            }
            _ => reply,
        };
        *lock(&site.liar) = Some((liar, Box::new(lie)));
        let (mut honest, mut outcomes) =
            (Vec::from_iter((0..4).filter(|&at| at != liar)), BTreeSet::new());
        for _ in 0..150 {
            // It proposes to whom it likes, again and again, and has them settle in any order.
            let (before, seed) = (site.epoch(honest[0]).await, [rng.random_range(0..=u8::MAX); 32]);
            let mut proposed = BTreeSet::new();
            for _ in 0..2 {
                honest.shuffle(&mut rng);
                for &at in honest.iter().filter(|_| rng.random_bool(0.85)) {
                    let request = Request::PrepareRefresh("pay".into(), seed);
                    if proposed.insert(at) {
                        site.ask(liar, at, request).await.ok();
                    }
                }
                site.ask(liar, honest[0], Request::Settle("pay".into())).await.unwrap();
            }
            let mut epochs = BTreeSet::new();
            for &at in &honest {
                site.ask(liar, at, Request::Settle("pay".into())).await.unwrap();
                epochs.insert(site.epoch(at).await);
            }
            assert_eq!(epochs.len(), 1);
            outcomes.insert(epochs.contains(&before));
        }
        assert_eq!(outcomes.len(), 2);
        *lock(&site.liar) = None;
        assert!(matches!(site.rebuild(liar).await, Ok(Done::Rebuilt(_))));
        assert_eq!(site.pay().await, [42]);
    }
}

#[tokio::test]
async fn a_question_about_one_data_set_leaves_no_note_in_another() {
    let site = Site::new().await;
    for (name, at) in [("pay", 1), ("pay", 2), ("pay", 3), ("pay", 0), ("other", 1)] {
        site.ask((at + 1) % 4, at, Request::PrepareRefresh(name.into(), [7; 32])).await.unwrap();
    }
    let pending = site
        .keeper(1)
        .database
        .call(|db| catalogue::changes(db, "is_pending ORDER BY dataset", []));
    let ids = Vec::from_iter(pending.await.unwrap().into_iter().map(|it| it.id));
    let ask =
        |name: &str| Request::Holdings { name: name.into(), ids: ids.clone(), is_noted: true };
    site.ask(0, 1, ask("other")).await.unwrap();
    let Ok(Reply::Holdings(own)) = site.ask(0, 1, ask("pay")).await else { panic!() };
    assert_eq!(own, [Holding::Never, Holding::Pending(Some(0))]);
}

#[tokio::test]
async fn one_keeper_cannot_bar_a_data_set_or_have_a_rebuilt_one_drop_it() {
    for (field, claim) in
        [("state", json!(State::Deleted)), ("state", json!(State::Barred)), ("runs", json!(99))]
    {
        let site = Site::new().await;
        let bar = Request::Closed { name: "pay".into(), is_barred: true };
        site.ask(0, 1, bar).await.unwrap();
        let lie = move |_: &Request, reply: Reply| {
            let mut reply = json!(reply);
            if let Some(inventory) = reply.pointer_mut("/Inventories/0/standing") {
                inventory[field] = claim.clone();
            }
            serde_json::from_value(reply).unwrap()
        };
        *lock(&site.liar) = Some((0, Box::new(lie)));
        assert!(matches!(site.rebuild(3).await, Ok(Done::Rebuilt(_))));
        assert_eq!(site.pay().await, [42]);
    }
}
