//! Seeded mutation of a good file of every format. Each mutant must give a tensor or an error,
//! without a panic. `MOOSE_FUZZ_ROUNDS` lengthens the run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use moose_core::Tensor;
use moose_storage::{Decoders, Folder, Pick, Save, Storage, TensorInfo};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// Bytes that mean something to some parser.
const TOKENS: &[&[u8]] = &[
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xff\xff\xff\x7f",
    b"\0\0\0\0",
    b"99999999999999999999",
    b"\"",
    b"\r",
    b"\n",
    b",",
    b";",
    b".",
    b"-",
    b"[[[[",
    b"((((",
    b"{",
    b"NaN",
    b"\\",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
];

fn written(file: &str, names: &[&str]) -> Vec<u8> {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let save = |name: &&str| {
        let tensor = match *name {
            "#s" => Tensor::new(&[3], ["a", "é", "c,d"].map(String::from).to_vec()),
            "#i" => Tensor::new(&[3], vec![1i32, -2, 3]),
            _ => Tensor::new(&[3, 1], vec![0.5, -1.5, 1e10]),
        };
        Save::tensor(format!("{file}{name}"), tensor.unwrap())
    };
    folder.stage(names.iter().map(save).collect()).unwrap().commit().unwrap();
    folder.load_bytes(file).unwrap()
}

fn ten() -> Vec<u8> {
    let header = [*b"u1\0\0\0\0\0\0", [0; 8], 1u64.to_le_bytes(), 3u64.to_le_bytes()];
    let mut file = Vec::new();
    for chunk in [header.as_flattened(), &[1, 2, 3]] {
        file.extend([b"~TenBin~", &(chunk.len() as u64).to_le_bytes(), chunk].concat());
        file.resize(file.len() + 64 - chunk.len(), 0);
    }
    file
}

fn shard() -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for key in ["a", "v1.2/b"] {
        for (field, data) in
            [("npy", written("x.npy", &[""])), ("json", b"[1]".into()), ("ten", ten())]
        {
            let mut header = tar::Header::new_gnu();
            header.set_size(data.len() as u64);
            archive.append_data(&mut header, format!("{key}.{field}"), &data[..]).unwrap();
        }
    }
    archive.into_inner().unwrap()
}

fn seeds() -> Vec<(&'static str, Vec<u8>)> {
    let tree = serde_json::json!({
        "x": [[1, 2.5], [3, -4]],
        "g": {"y": {"metadata": {"shape": [2], "dtype": "int8"}, "data": [1, 2]}},
    });
    let mut cbor = Vec::new();
    ciborium::into_writer(&tree, &mut cbor).unwrap();
    let mut seeds = vec![
        ("x.json", br#"{"x": [[NaN, 1], [2, 3]], "s": ["a\"", "b"]}"#.into()),
        ("x.msgpack", rmp_serde::to_vec(&tree).unwrap()),
        ("x.cbor", cbor),
        ("x.csv", "Title;\r\n\r\n a;\"b\";c\r\n1,5;1.234;\"x\r\n\"\"y\"\r\n\r\n-2;3e4;z".into()),
        ("x.csv", "1,2.5\n3,\"1,234.5\"\n".into()),
        ("x.ten", ten()),
        ("x.tar", shard()),
        ("x.safetensors", written("x.safetensors", &["#x", "#i"])),
    ];
    seeds.extend(["x.npy", "x.npy.gz"].map(|file| (file, written(file, &[""]))));
    let containers = ["x.npz", "x.h5", "x.json", "x.tsv", "x.parquet"];
    seeds.extend(containers.map(|file| (file, written(file, &["#x", "#i", "#s"]))));
    seeds
}

fn mutate(seed: &[u8], random: &mut ChaCha8Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.random_range(1..4) {
        let at = random.random_range(0..=bytes.len());
        let end = (at + random.random_range(1..9)).min(bytes.len());
        let token = TOKENS[random.random_range(0..TOKENS.len())];
        match random.random_range(0..8) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, token.iter().copied())),
            3 | 4 => bytes[at..].iter_mut().zip(token).for_each(|(byte, new)| *byte = *new),
            _ => bytes[at..]
                .iter_mut()
                .take(1)
                .for_each(|byte| *byte ^= 1 << random.random_range(0..8)),
        }
    }
    bytes
}

/// Loads all that the file lists, checks each against its header, and counts them. Going through
/// `Decoders` leaves out the folder's last defence against panics.
fn load_all(name: &str, bytes: Vec<u8>) -> usize {
    let Ok(document) = Decoders::default().open(name, bytes.into()) else { return 0 };
    let _ = document.load(Pick::default());
    let entries = document.list().unwrap_or_default().entries;
    let loads = |name: Option<&str>| {
        let pick = Pick { name, infer: true, ..Pick::default() };
        let (stated, tensor) = (document.info(pick), document.load(pick).ok()?);
        assert!(stated.unwrap().is_none_or(|info| info == TensorInfo::of(&tensor)));
        Some(())
    };
    entries.iter().filter_map(|entry| loads(entry.name.as_deref())).count()
}

#[test]
fn mutants_load_or_fail_cleanly() {
    let rounds = std::env::var("MOOSE_FUZZ_ROUNDS").map_or(3000, |it| it.parse().unwrap());
    for (name, seed) in seeds() {
        assert!(load_all(name, seed.clone()) > 0, "{name} must load before it is mutated");
        let mut random = ChaCha8Rng::seed_from_u64(1);
        for round in 0..rounds {
            let mutant = mutate(&seed, &mut random);
            let outcome = catch_unwind(AssertUnwindSafe(|| load_all(name, mutant.clone())));
            assert!(outcome.is_ok(), "{name}, round {round}: {}", mutant.escape_ascii());
        }
    }
}

#[test]
fn every_cut_of_a_binary_file_is_noticed() {
    let is_binary = |name: &str| !["json", "csv", "tsv"].iter().any(|text| name.ends_with(text));
    for (name, seed) in seeds().into_iter().filter(|(name, _)| is_binary(name)) {
        let whole = load_all(name, seed.clone());
        // Both of these end in padding, which holds nothing.
        let padding = match name {
            "x.tar" => 512,
            "x.ten" => 61,
            _ => 0,
        };
        for len in 0..seed.len() - padding {
            assert!(load_all(name, seed[..len].into()) < whole, "{name} cut to {len} bytes");
        }
    }
}
