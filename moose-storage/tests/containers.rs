//! Files of many tensors: saving several at once, and reading them one key at a time.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::{fs, thread};

use moose_core::{DType, Tensor};
use moose_storage::{Content, Decoders, Folder, LoadOptions, Memory, Save, Storage, TensorInfo};

const CONTAINERS: [&str; 7] =
    ["a.npz", "a.safetensors", "a.h5", "a.json", "a.csv", "a.parquet", "a.npz.gz"];

fn vector(first: i64) -> Tensor {
    Tensor::new(&[2], vec![first, first + 1]).unwrap()
}

fn integers() -> LoadOptions {
    LoadOptions { columns: None, dtype: Some(DType::Int64) }
}

fn saves(file: &str, tensors: &[(&str, i64)]) -> Vec<Save> {
    let save = |&(name, first)| Save::tensor(format!("{file}#{name}"), vector(first));
    tensors.iter().map(save).collect()
}

#[test]
fn saves_to_one_container_make_one_file_and_keep_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let (folder, options) = (Folder::new(root.path()), integers());
    for file in CONTAINERS {
        folder.stage(saves(file, &[("g/x", 1), ("g/y", 2)])).unwrap().commit().unwrap();
        folder.stage(saves(file, &[("g/y", 3), ("z#1", 4)])).unwrap().commit().unwrap();
        for (name, first) in [("g/x", 1), ("g/y", 3), ("z#1", 4)] {
            let key = format!("{file}#{name}");
            assert_eq!(folder.info(&key, &options), Ok(TensorInfo::of(&vector(0))), "{key}");
            assert_eq!(folder.load(&key, &options), Ok(vector(first)), "{key}");
        }
        assert!(folder.load(&format!("{file}#w"), &options).unwrap_err().is_missing());
        assert!(folder.stage(saves(file, &[("x", 1), ("x", 2)])).is_err());
    }
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), CONTAINERS.len());
}

#[test]
fn overlapping_saves_do_not_drop_each_other() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let [first, second] =
        ["x", "y"].map(|name| folder.stage(saves("a.npz", &[(name, 1)])).unwrap());
    first.commit().unwrap();
    assert!(second.commit().unwrap_err().to_string().contains("changed it during the save"));
    assert_eq!(folder.load("a.npz#x", &LoadOptions::default()), Ok(vector(1)));
}

#[test]
fn a_file_is_opened_once_until_it_changes() {
    let root = tempfile::tempdir().unwrap();
    let opened = Arc::new(AtomicUsize::new(0));
    let counter = opened.clone();
    // This also shows that a user's decoder goes first, may have dots, and may hand on.
    let decoders = Decoders::default().with("counted.npy", move |source, context| {
        counter.fetch_add(1, Ordering::Relaxed);
        context.open("inner.json", source)
    });
    let folder = Folder::new(root.path()).with_decoders(decoders);
    let load = |name| folder.load(&format!("a.Counted.npy#{name}"), &integers());
    let path = root.path().join("a.Counted.npy");
    fs::write(&path, r#"{"x": [1, 2], "y": [2, 3]}"#).unwrap();
    // A file is only remembered once the coarsest file clock has moved on.
    thread::sleep(Duration::from_millis(2100));
    assert_eq!([load("x"), load("y"), load("x")], [1, 2, 1].map(|first| Ok(vector(first))));
    assert_eq!(opened.load(Ordering::Relaxed), 1);
    for first in 3..9 {
        fs::write(&path, format!(r#"{{"x": [{first}, {}], "y": [2, 3]}}"#, first + 1)).unwrap();
        assert_eq!(load("x"), Ok(vector(first)));
    }
}

#[test]
fn named_columns_come_back_in_the_order_asked() {
    let root = tempfile::tempdir().unwrap();
    let names = |names: [&str; 2]| Some(names.map(String::from).to_vec());
    let tensor = Tensor::new(&[2, 2], vec![1i64, 2, 3, 4]).unwrap();
    let content = Content::Tensor { tensor, columns: names(["a", "2024"]) };
    let options = LoadOptions { columns: names(["2024", "a"]), ..integers() };
    for storage in [&Folder::new(root.path()) as &dyn Storage, &Memory::default()] {
        for key in ["t.csv", "t.tsv", "t.parquet"] {
            let save = Save { key: key.into(), content: content.clone() };
            storage.stage(vec![save]).unwrap().commit().unwrap();
            assert_eq!(
                storage.load(key, &options).ok(),
                Tensor::new(&[2, 2], vec![2i64, 1, 4, 3]).ok()
            );
        }
        storage.stage(vec![Save::tensor("x.npy", vector(1))]).unwrap().commit().unwrap();
        assert!(storage.load("x.npy", &options).is_err());
        // A matrix with no names only has to be as wide as they are many.
        for (shape, fits) in [([3, 2], true), ([2, 3], false)] {
            let matrix = Tensor::new(&shape, vec![1.5; 6]).unwrap();
            storage.stage(vec![Save::tensor("x.npy", matrix.clone())]).unwrap().commit().unwrap();
            assert_eq!(storage.info("x.npy", &options).is_ok(), fits);
            assert_eq!(storage.load("x.npy", &options).ok(), fits.then_some(matrix));
            let swapped = LoadOptions { columns: names(["col_1", "col_0"]), dtype: None };
            assert!(storage.load("x.npy", &swapped).is_err());
        }
    }
}
