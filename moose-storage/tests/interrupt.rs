//! Stopping a process's saves. It cannot be undone, so this file has one test.

use std::{fs, thread};

use moose_core::Tensor;
use moose_storage::{Folder, Save, Storage, stop_saving};

#[test]
fn a_commit_under_way_finishes_and_other_saves_leave_nothing() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let save = |key: String| Save::tensor(key, Tensor::scalar(1.0));
    let many = folder.stage((0..600).map(|n| save(format!("out/{n:03}.npy"))).collect()).unwrap();
    let waiting = folder.stage(vec![save("new/folder/x.npy".into())]).unwrap();

    let commit = thread::spawn(|| many.commit());
    while !root.path().join("out/000.npy").exists() && !commit.is_finished() {
        thread::yield_now();
    }
    assert!(stop_saving());

    let out = fs::read_dir(root.path().join("out")).unwrap();
    let is_saved = out.map(|file| file.unwrap().path().extension().unwrap() == "npy");
    assert_eq!(is_saved.collect::<Vec<_>>(), [true; 600]);
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
    commit.join().unwrap().unwrap();
    assert!(waiting.commit().unwrap_err().to_string().contains("interrupted"));
    assert!(folder.stage(vec![save("late.npy".into())]).is_err());
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}
