//! Whatever one party of a checked placement sends, a run fails before it opens anything, or is right.

use std::collections::{BTreeMap, BTreeSet};

use moose_core::plan::{Arrange, Kernel, Pass, Stage, Step};
use moose_core::{HostId, NodeId, Op, Tensor};
use moose_mpc::Comparison;
use moose_runtime::Failure;
use moose_storage::{Content, Memory, Save, Storage};
use serde_json::json;

use crate::cheat::*;
use crate::harness::*;

/// The members in the order of their seats, and a client.
const MEMBERS: [HostId; 4] = [0, 1, 2, 4];
const DAVE: HostId = 3;

type Secrets = [[f64; 3]; 2];
const SECRETS: [Secrets; 2] =
    [[[1.5, -2.25, 0.5], [2.0, 0.75, 3.0]], [[0.0, 0.0, 0.0], [0.25, 0.25, 0.25]]];

type Program = fn(&mut Trial, [NodeId; 2]) -> Vec<NodeId>;

/// Between them these have every kernel. Each is built twice, so that each twin sends each deal.
const PROGRAMS: [Program; 4] = [
    |trial, [x, y]| {
        let product = trial.secret("multiply", &[x, y]);
        let positive = trial.secret("relu", &[product]);
        let inner = trial.secret("matmul", &[positive, y]);
        let squares = trial.secret("square", &[y]);
        let cubes = trial.secret("multiply", &[squares, x]);
        vec![inner, trial.secret("mean", &[cubes])]
    },
    |trial, [x, y]| {
        let (power, root) = (trial.secret("exp", &[x]), trial.secret("rsqrt", &[y]));
        let is_less = trial.secret("less", &[x, y]);
        vec![trial.secret("add", &[power, root]), trial.secret("sum", &[is_less])]
    },
    |trial, [x, y]| {
        let is_less = trial.secret("less", &[x, y]);
        // So many rows are sorted by their bit, and not by comparisons.
        let bits = trial.secret("concat", &[is_less; 30]);
        let order = trial.graph.op("secret", Op::Lexsort { keep: None }, &[bits]);
        vec![trial.secret("sort", &[x]), order]
    },
    |trial, [x, y]| {
        let both = trial.secret("concat", &[x, y]);
        let sums = ["exp", "sigmoid", "floor"].map(|name| {
            let terms = trial.secret(name, &[both]);
            trial.secret("sum", &[terms])
        });
        let (is_less, first) = (trial.secret("less", &[x, y]), trial.secret("add", &sums[..2]));
        let kept = trial.secret("where", &[is_less, x, first]);
        vec![kept, sums[2]]
    },
];

fn trial(program: usize, (turn, owner): (usize, &str), secrets: Secrets) -> Trial {
    let mut trial = Trial::checked(NARROW);
    (0..turn).for_each(|_| _ = trial.graph.scalar("dave", 0.0));
    let inputs = [("dave", secrets[0]), (owner, secrets[1])];
    let inputs = inputs.map(|(owner, values)| trial.input(owner, &vector(values)));
    let results = PROGRAMS[program](&mut trial, inputs);
    for (result, to) in results.into_iter().zip(["dave", owner]) {
        trial.output(to, result);
    }
    trial
}

/// The kernel and the pass of a step, as the cases are counted.
fn name(step: &Step) -> String {
    let kernel = match &step.kernel {
        Kernel::Arrange(arrange) if matches!(**arrange, Arrange::Sort(..)) => "Sort".into(),
        Kernel::Arrange(_) => "Destinations".into(),
        Kernel::Exchange { .. } if step.inputs.len() > 2 => "Column".into(),
        Kernel::Exchange { pair: true, .. } => "Replicate".into(),
        kernel => format!("{kernel:?}"),
    };
    let kernel: String = kernel.chars().take_while(char::is_ascii_alphabetic).collect();
    if step.site.pass == Pass::Mirror { format!("{kernel}'") } else { kernel }
}

/// A program on both sets of secrets, with what each should give.
struct Subject {
    trials: [Trial; 2],
    expected: [Vec<Tensor>; 2],
    stage: Stage,
    honest: Aftermath,
}

impl Subject {
    fn new(program: usize, variant: (usize, &str)) -> Subject {
        let trials = SECRETS.map(|secrets| trial(program, variant, secrets));
        let expected = trials.each_ref().map(|trial| trial.run().unwrap());
        let (stage, honest) = (trials[0].stage(), trials[0].under(&Attack::default()));
        Subject { trials, expected, stage, honest }
    }

    fn all() -> Vec<Subject> {
        let owners = [["alice", "bob"], ["carol", "zoe"], ["bob", "carol"], ["bob", "bob"]];
        let variants = owners.map(|[first, second]| [(0, first), (1, second)]);
        let each =
            |(program, variants): (usize, [_; 2])| variants.map(|it| Subject::new(program, it));
        variants.into_iter().enumerate().flat_map(each).collect()
    }

    /// Whether the run failed, and what went wrong if anything did.
    fn judge(&self, secrets: usize, attack: &Attack) -> (bool, Option<&'static str>) {
        let is_right = |outputs: &[Tensor]| {
            let is_near = |(got, expected): (&Tensor, &Tensor)| {
                worst_error(NARROW, got, &values(expected)) <= 32.0
            };
            outputs.iter().zip(&self.expected[secrets]).all(is_near)
        };
        let aftermath = self.trials[secrets].under(attack);
        (aftermath.outputs.is_err(), aftermath.violation(&self.stage, attack.cheat, is_right))
    }

    fn step(&self, id: Id) -> Option<&Step> {
        self.stage.steps.get(id.step as usize)
    }

    /// The ways to lie in one message: alone, and keeping the liar's own state in line with it, as it would in a swap.
    fn lies(&self, id: Id) -> Vec<Attack> {
        let (len, reply) = (self.honest.sent[&id].len(), id.reply());
        let mut lies = vec![vec![(id, Change::Flip(0))]];
        let is_between_twins = [[0, 4], [4, 0], [1, 2], [2, 1]].contains(&[id.from, id.to]);
        if is_between_twins
            && id.comparison().is_none()
            && self.honest.sent.get(&reply).is_some_and(|it| it.len() == len)
        {
            lies.extend([Change::Flip(0), Change::Add].map(|it| vec![(id, it), (reply, it)]));
        }
        lies.into_iter()
            .map(|changes| Attack { cheat: Some(id.from), changes, removed: None })
            .collect()
    }
}

/// One message of each kind: by its kernel, pass, sender, receiver and place in its task.
fn cases(subjects: &[Subject]) -> Vec<(String, &Subject, Id)> {
    let mut kinds = BTreeMap::new();
    for subject in subjects {
        for (&id, payload) in subject.honest.sent.iter().filter(|it| !it.1.is_empty()) {
            let Some(step) = subject.step(id) else { continue };
            let place = (id.chunk, id.index, id.from, id.to, payload.len() == 32);
            kinds.entry((name(step), place)).or_insert((subject, id));
        }
    }
    kinds.into_iter().map(|((name, _), (subject, id))| (name, subject, id)).collect()
}

#[test]
fn every_lie_in_every_kernel_is_caught_whatever_the_secrets() {
    let subjects = Subject::all();
    let mut senders: BTreeMap<String, BTreeSet<HostId>> = BTreeMap::new();
    for (name, subject, id) in cases(&subjects) {
        for attack in subject.lies(id) {
            let outcomes = [0, 1].map(|secrets| subject.judge(secrets, &attack));
            assert_eq!(outcomes, [(true, None); 2], "{name}: {attack:?}");
        }
        senders.entry(name).or_default().insert(id.from);
    }
    let (a, b) = ([0, 4], [1, 2]);
    let expected: [(&str, &[HostId]); 5] = [
        (
            "Extend Test Magnitude Share Reveal Route Sort Destinations Coin Verify CheckedVerdict",
            &MEMBERS,
        ),
        ("Multiply Widen Inject Select Index Unflip Exp Guard", &a),
        ("Exchange Replicate Exchange' Replicate' Column' Extend' Test' Magnitude' Guard'", &b),
        ("Multiply' Widen' Inject' Select' Index' Unflip' Exp'", &b),
        ("ShareFromClient", &[DAVE]),
    ];
    for (names, hosts) in expected {
        let is_tried = |name: &str, host| senders.get(name).is_some_and(|all| all.contains(host));
        let is_covered = names.split(' ').all(|name| hosts.iter().all(|host| is_tried(name, host)));
        assert!(is_covered, "not all of {names} from {hosts:?}: {senders:?}");
    }
}

#[test]
fn a_seed_that_differs_between_the_holders_of_a_key_is_caught() {
    let subject = Subject::new(0, (0, "alice"));
    let is_seeds =
        |id: &Id| (id.step, id.chunk) == (u32::MAX, 1) && ![id.from, id.to].contains(&DAVE);
    let mut tried = 0;
    for (&id, seeds) in subject.honest.sent.iter().filter(|it| is_seeds(it.0)) {
        // The first is for the key of the pair, which the cheat has no use for changing. Of the others, the
        // last two are for keys of three, and the one before those for the key of all four.
        for at in (seeds.len() - 96..seeds.len()).step_by(32) {
            let attack = Attack {
                cheat: Some(id.from),
                changes: vec![(id, Change::Flip(at))],
                removed: None,
            };
            let (has_failed, violation) = subject.judge(0, &attack);
            assert_eq!(violation, None, "{attack:?}");
            tried += usize::from(has_failed);
        }
    }
    assert!(tried >= 24, "only {tried} of the runs failed");
}

/// Each copy of what `owner` sends for its input, with the same change.
fn input_lie(subject: &Subject, owner: HostId, change: Change) -> Vec<(Id, Change)> {
    let is_input = |id: &&Id| {
        let kernel = subject.step(**id).map(|step| &step.kernel);
        id.from == owner
            && matches!(
                (kernel, id.index),
                (Some(Kernel::Share { .. }), 0) | (Some(Kernel::ShareFromClient), 1)
            )
    };
    subject.honest.sent.keys().filter(is_input).map(|&id| (id, change)).collect()
}

#[test]
fn an_owner_that_gives_all_the_same_huge_value_fails_the_range_guard() {
    let subject = Subject::new(0, (0, "alice"));
    let changes = input_lie(&subject, DAVE, Change::Huge);
    assert_eq!(changes.len(), 3);
    let aftermath = subject.trials[0].under(&Attack { cheat: Some(DAVE), changes, removed: None });
    assert_eq!(aftermath.outputs, Err(Failure::Range));

    // A member's own copy is then the old one, which does not get the value past the others either.
    let changes = input_lie(&subject, 0, Change::Huge);
    assert_eq!(changes.len(), 2);
    assert_eq!(subject.judge(0, &Attack { cheat: Some(0), changes, removed: None }), (true, None));
}

#[test]
fn a_cheat_cannot_turn_a_failed_check_into_anything_else() {
    // The root of a negative number is a range fault, and no lie may hide it or change what the cheat sees of it.
    let trial = trial(1, (0, "alice"), [SECRETS[0][0], [1.0, -1.0, 1.0]]);
    let (stage, honest) = (trial.stage(), trial.under(&Attack::default()));
    assert_eq!(honest.outputs, Err(Failure::Range));
    let is_verdict = |id: &Id| {
        stage
            .steps
            .get(id.step as usize)
            .is_some_and(|it| matches!(it.kernel, Kernel::CheckedVerdict { .. }))
    };
    let lies = honest
        .sent
        .iter()
        .filter(|(id, bytes)| is_verdict(id) && id.chunk == 0 && !bytes.is_empty());
    for (&id, _) in lies {
        let attack =
            Attack { cheat: Some(id.from), changes: vec![(id, Change::Flip(0))], removed: None };
        let aftermath = trial.under(&attack);
        assert!(matches!(aftermath.outputs, Err(Failure::Cheat | Failure::Range)), "{attack:?}");
        let is_opening = |id: &Id| {
            stage
                .steps
                .get(id.step as usize)
                .is_some_and(|it| matches!(it.kernel, Kernel::Reveal { .. }))
        };
        assert!(!aftermath.sent.keys().any(is_opening), "{attack:?}");
    }
}

#[test]
fn no_part_of_a_coin_is_sent_before_the_inputs_that_it_is_for() {
    for len in [3, 40_000] {
        let mut trial = Trial::checked(NARROW);
        let x = trial.input("dave", &vector(vec![1.0; len]));
        let y = trial.secret("relu", &[x]);
        trial.output("dave", y);
        let (stage, Aftermath { order, sent, .. }) =
            (trial.stage(), trial.under(&Attack::default()));
        let kernel = |id: &Id| stage.steps.get(id.step as usize).map(|step| &step.kernel);
        let is_coin = |id: &&Id| {
            matches!(kernel(id), Some(Kernel::Coin | Kernel::Guard { .. })) && sent[*id].len() == 16
        };
        let coins = Vec::from_iter(order.iter().filter(is_coin));
        assert_eq!(coins.len(), 12 * len.div_ceil(1 << 14));
        // Seat 0 is sent nothing for an input.
        for coin in coins.into_iter().filter(|coin| coin.from != 0) {
            let is_input = |id: &Id| {
                matches!(kernel(id), Some(Kernel::ShareFromClient))
                    && (id.chunk, id.index, id.to) == (coin.chunk, 1, coin.from)
            };
            assert!(
                order.iter().position(is_input).unwrap()
                    < order.iter().position(|id| id == coin).unwrap()
            );
        }
        // What makes that so in any order of arrival is that the coin waits for the shares.
        let waits = |step: &Step| step.after.iter().chain(&step.inputs).count() > 0;
        assert!(stage.steps.iter().filter(|it| matches!(it.kernel, Kernel::Coin)).all(waits));
    }
}

#[test]
fn a_stored_share_that_was_changed_is_caught_before_any_other_digest() {
    let mut saving = Trial::checked(NARROW);
    let x = saving.input("dave", &vector(SECRETS[0][0]));
    saving.graph.save("secret", x, "x.share");
    let mut folders = [(); 5].map(|()| Memory::default());
    folders[DAVE] = saving.data.clone();
    let run = |trial: &Trial, attack: &Attack| trial.under_with(attack, &folders);
    run(&saving, &Attack::default()).outputs.unwrap();

    let mut loading = Trial::checked(NARROW);
    let x = loading.apply("secret", "load", json!({"key": "x.share"}), &[]);
    let square = loading.secret("square", &[x]);
    loading.graph.save("dave", square, "square");
    run(&loading, &Attack::default()).outputs.unwrap();
    assert_eq!(values(&folders[DAVE].get("square").unwrap()), [2.25, 5.0625, 0.25]);

    for (host, plane) in MEMBERS.into_iter().flat_map(|host| (0..3).map(move |plane| (host, plane)))
    {
        let original = folders[host].load_bytes("x.share").unwrap().to_vec();
        let mut file = original[..original.len() - blake3::OUT_LEN].to_vec();
        let at = file.len() - (3 - plane) * 3 * 8;
        file[at] ^= 1;
        file.extend(blake3::hash(&file).as_bytes());
        let write = |bytes: Vec<u8>| {
            let save = Save { key: "x.share".into(), content: Content::Bytes(bytes) };
            folders[host].stage(vec![save]).unwrap().commit().unwrap()
        };
        write(file);
        let aftermath = run(&loading, &Attack::default());
        assert_eq!(aftermath.outputs, Err(Failure::Cheat));
        let is_later =
            |id: &Id| id.from == host && id.comparison().is_some_and(|it| it != Comparison::Inputs);
        assert!(!aftermath.sent.keys().any(is_later));
        write(original);
    }
}

#[test]
fn without_any_one_check_some_lie_gets_through() {
    let subjects = [Subject::new(0, (0, "alice")), Subject::new(2, (0, "bob"))];
    let cases = cases(&subjects);
    let gets_through = |names: &str, removed: Comparison| {
        let such = cases.iter().filter(|case| names.split(' ').any(|name| name == case.0));
        let mut lies = such.flat_map(|(_, subject, id)| {
            subject.lies(*id).into_iter().map(move |it| (subject, it))
        });
        lies.any(|(subject, attack)| {
            subject.judge(0, &Attack { removed: Some(removed), ..attack }).1.is_some()
        })
    };
    assert!(gets_through("Share ShareFromClient", Comparison::Inputs));
    assert!(gets_through("Coin", Comparison::Inputs));
    for removed in [Comparison::Deals, Comparison::DealsAgree] {
        assert!(gets_through("Extend Select", removed), "{removed:?}");
    }
    for removed in [Comparison::Swaps, Comparison::SwapsAgree] {
        assert!(gets_through("Exchange", removed), "{removed:?}");
    }
    assert!(gets_through("Route Sort", Comparison::Swaps));

    // An opening is safe only because a second party vouches for it.
    let subject = &subjects[0];
    let is_opening =
        |id: &&Id| subject.step(**id).is_some_and(|it| name(it) == "Reveal") && id.to == DAVE;
    let [part, hash] = [0, 4].map(|from| {
        *subject.honest.sent.keys().filter(is_opening).find(|id| id.from == from).unwrap()
    });
    let changes = vec![(part, Change::Flip(0)), (hash, Change::Vouch(part))];
    let aftermath = subject.trials[0].under(&Attack { cheat: Some(0), changes, removed: None });
    assert!(aftermath.outputs.is_ok(), "two cheats can change what is opened");
}

/// If the passes differed on values out of range, a client's input would make the digests of swaps depend on secrets.
#[test]
fn both_passes_agree_on_any_ring_elements() {
    for subject in [0, 1].map(|program| Subject::new(program, (0, "alice"))) {
        for seed in 0..20 {
            let changes = input_lie(&subject, DAVE, Change::Scramble(seed));
            let attack = Attack { cheat: Some(DAVE), changes, removed: None };
            assert_eq!(subject.trials[0].under(&attack).outputs, Err(Failure::Range));
        }
    }
}

#[test]
fn no_share_moves_to_a_weaker_placement_after_a_lie() {
    for weaker in ["pair", "group"] {
        // Integers wrap, so there is no check and no stop.
        let mut trial = Trial::checked(NARROW);
        let [x, y, w] = [0, 2, 7].map(|value: i64| trial.input("bob", &vector([value])));
        let xy = trial.secret("multiply", &[x, y]);
        let xyw = trial.secret("multiply", &[xy, w]);
        let moved = trial.apply(weaker, "negative", json!({}), &[xyw]);
        trial.output("dave", moved);
        let (stage, honest) = (trial.stage(), trial.under(&Attack::default()));
        let step = |id: &Id| stage.steps.get(id.step as usize);
        let has_left = |id: &Id| step(id).is_some_and(|step| !step.is_checked());
        assert!(honest.sent.keys().any(has_left));

        let is_swap =
            |id: &&Id| (id.from, id.to) == (2, 1) && step(id).is_some_and(|it| name(it) != "Share");
        let id = *honest.sent.keys().find(is_swap).unwrap();
        let changes = vec![(id, Change::Add), (id.reply(), Change::Add)];
        let aftermath = trial.under(&Attack { cheat: Some(2), changes, removed: None });
        assert_eq!(aftermath.outputs, Err(Failure::Cheat));
        assert!(!aftermath.sent.keys().any(|id| id.from != 2 && has_left(id)));
    }
}

#[test]
fn no_host_speaks_alone_for_a_mirrored_value_that_not_all_members_have() {
    let mut trial = Trial::checked(NARROW);
    let x = trial.input("dave", &vector(SECRETS[0][0]));
    let public = trial.apply("everyone", "negative", json!({}), &[x]);
    let bobs = trial.apply("bob", "negative", json!({}), &[public]);
    let square = trial.secret("square", &[bobs]);
    trial.output("zoe", square);
    assert_eq!(values(&trial.run().unwrap()[0]), [2.25, 5.0625, 0.25]);

    let stage = trial.stage();
    let owners = stage.steps.iter().filter_map(|step| match step.kernel {
        Kernel::Share { owner, .. } => Some(owner),
        _ => None,
    });
    assert_eq!(Vec::from_iter(owners), [0, 1]);
    let comparisons =
        stage.steps.iter().filter(|step| matches!(step.kernel, Kernel::Require { .. }));
    assert!(comparisons.count() > 0);
}

#[test]
fn a_coin_is_drawn_after_each_condition_of_a_loop() {
    let mut p = on_checked(|| crate::loops::Program::new(NARROW, "secret"));
    let x = p.trial.input("alice", &vector([1.0]));
    let go = p.trial.input("dave", &Tensor::scalar(true));
    let [x] = p.repeat(0..3, [x], |p, index, [x]| {
        p.go_on(index, go);
        [p.op("square", &[x])]
    });
    p.trial.output("dave", x);
    let stage = p.trial.stage();
    let test = stage.steps.iter().position(|step| matches!(step.kernel, Kernel::While)).unwrap();
    let is_its_coin =
        |step: &Step| matches!(step.kernel, Kernel::Coin) && step.after.contains(&test);
    assert!(stage.steps.iter().any(is_its_coin));
}
