//! What a folder promises whatever the format: confinement, and saves that are whole or absent.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use moose_core::{DType, Tensor};
use moose_storage::{Content, Error, Folder, LoadOptions, Memory, Save, Storage, check_save_key};

fn vector(values: &[f64]) -> Tensor {
    Tensor::new(&[values.len()], values.to_vec()).unwrap()
}

fn save(storage: &dyn Storage, key: &str, values: &[f64]) -> Result<(), Error> {
    storage.stage(vec![Save::tensor(key, vector(values))])?.commit()
}

fn load(storage: &dyn Storage, key: &str) -> Result<Tensor, Error> {
    storage.load(key, &LoadOptions::default())
}

fn files(folder: &Path) -> Vec<String> {
    let names = fs::read_dir(folder).unwrap().map(|it| it.unwrap().file_name());
    let mut names: Vec<_> = names.map(|name| name.into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn nothing_changes_until_commit() {
    let root = tempfile::tempdir().unwrap();
    for storage in [&Folder::new(root.path().join("new")) as &dyn Storage, &Memory::default()] {
        assert!(load(storage, "x.npy").unwrap_err().is_missing());
        save(storage, "x.npy", &[1.0]).unwrap();
        let staged = storage.stage(vec![Save::tensor("x.npy", vector(&[2.0]))]).unwrap();
        assert_eq!(load(storage, "x.npy").unwrap(), vector(&[1.0]));
        staged.commit().unwrap();
        assert_eq!(load(storage, "x.npy").unwrap(), vector(&[2.0]));
    }
}

#[test]
fn dropped_and_failed_stages_leave_no_trace() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path().join("data"));
    let saves = |keys: &[&str]| keys.iter().map(|&key| Save::tensor(key, vector(&[1.0]))).collect();
    drop(folder.stage(saves(&["a/b/x.npy", "y.npy"])).unwrap());
    for keys in [["a/x.npy", "y.xyz"], ["x.npy", "./x.npy"], ["x.npy", "x.npy/y.npy"]] {
        assert!(folder.stage(saves(&keys)).is_err(), "{keys:?}");
    }
    assert_eq!(files(root.path()), [""; 0]);
}

#[test]
fn a_rename_that_fails_undoes_those_before_it() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    save(&folder, "a.npy", &[1.0]).unwrap();
    let saves = ["a.npy", "b.npy", "c/d.npy"].map(|key| Save::tensor(key, vector(&[2.0])));
    let staged = folder.stage(saves.into()).unwrap();
    fs::remove_dir_all(root.path().join("c")).unwrap();
    assert!(staged.commit().unwrap_err().to_string().contains("nothing was replaced"));
    assert_eq!(files(root.path()), ["a.npy"]);
    assert_eq!(load(&folder, "a.npy").unwrap(), vector(&[1.0]));
}

#[test]
fn keys_cannot_leave_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (data, outside) = (root.path().join("data"), root.path().join("outside"));
    let folder = Folder::new(&data);
    save(&folder, "x.npy", &[1.0]).unwrap();
    save(&Folder::new(&outside), "secret.npy", &[7.0]).unwrap();
    symlink(&outside, data.join("folder")).unwrap();
    symlink("../outside/secret.npy", data.join("file.npy")).unwrap();
    symlink("../outside/new.npy", data.join("dangling.npy")).unwrap();
    let absolute = outside.join("secret.npy");
    let absolute = absolute.to_str().unwrap();
    for key in ["../outside/secret.npy", absolute, "folder/secret.npy", "file.npy", "dangling.npy"]
    {
        assert!(!load(&folder, key).unwrap_err().is_missing(), "{key}");
        assert!(folder.load_bytes(key).is_err(), "{key}");
        assert!(save(&folder, key, &[0.0]).is_err(), "{key}");
    }
    assert_eq!(files(&outside), ["secret.npy"]);

    symlink(data.join("x.npy"), data.join("inside.npy")).unwrap();
    save(&folder, "inside.npy", &[3.0]).unwrap();
    assert_eq!(load(&folder, "x.npy").unwrap(), vector(&[3.0]));
}

#[test]
fn opaque_files_are_private_and_replaced_files_keep_their_mode() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let mode = |name| fs::metadata(root.path().join(name)).unwrap().permissions().mode() & 0o777;
    let share = Save { key: "x.share".into(), content: Content::Bytes(vec![1, 2]) };
    folder.stage(vec![share]).unwrap().commit().unwrap();
    assert_eq!((folder.load_bytes("x.share").unwrap(), mode("x.share")), (vec![1, 2], 0o600));

    save(&folder, "x.npy", &[1.0]).unwrap();
    fs::set_permissions(root.path().join("x.npy"), fs::Permissions::from_mode(0o640)).unwrap();
    save(&folder, "x.npy", &[2.0]).unwrap();
    assert_eq!(mode("x.npy"), 0o640);
}

#[test]
fn shares_replace_only_shares_and_are_no_tensors() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let share = |key: &str, last: u8| {
        vec![Save {
            key: key.into(),
            content: Content::Bytes([&b"MOOSESHR"[..], &[last]].concat()),
        }]
    };
    for storage in [&folder as &dyn Storage, &Memory::default()] {
        let refusal = |key| storage.stage(share(key, 0)).err().unwrap().to_string();
        save(storage, "m.safetensors", &[1.0]).unwrap();
        assert!(refusal("m.safetensors").contains("other than shares"));
        assert!(refusal("m.safetensors#w").contains("cannot contain #"));
        assert_eq!(load(storage, "m.safetensors").unwrap(), vector(&[1.0]));
        for key in ["w.share", "w.npy"] {
            for last in [1, 2] {
                storage.stage(share(key, last)).unwrap().commit().unwrap();
                assert_eq!(storage.load_bytes(key).unwrap()[8], last);
            }
            assert!(load(storage, key).unwrap_err().to_string().contains("secret placement"));
        }
    }
    let staged = folder.stage(share("late.npy", 0)).unwrap();
    save(&folder, "late.npy", &[1.0]).unwrap();
    assert!(staged.commit().is_err());
    assert_eq!(files(root.path()), ["late.npy", "m.safetensors", "w.npy", "w.share"]);
}

#[test]
fn numbers_with_no_dtype_take_the_one_asked_for() {
    let root = tempfile::tempdir().unwrap();
    let folder = Folder::new(root.path());
    let mut shard = tar::Builder::new(fs::File::create(root.path().join("s.tar")).unwrap());
    for (name, text) in [
        ("t.csv", "a,half,big\n1,1,9007199254740993\n300,1.5,2.0\n"),
        ("t.json", r#"{"a": [1, 300], "half": [1, 1.5], "big": [9007199254740993, 2.0]}"#),
        ("0.cls", "1"),
        ("1.cls", "300"),
    ] {
        fs::write(root.path().join(name), text).unwrap();
    }
    for (sample, field) in [("0", "cls"), ("0", "json"), ("1", "cls"), ("1", "json")] {
        let path = root.path().join(format!("{sample}.cls"));
        shard.append_path_with_name(path, format!("{sample}.{field}")).unwrap();
    }
    shard.finish().unwrap();
    let options = |dtype| LoadOptions { columns: None, dtype: Some(dtype) };
    let read = |key: &str, dtype| folder.load(key, &options(dtype));
    for key in ["t.csv#a", "t.json#a", "s.tar#cls", "s.tar#json"] {
        assert_eq!(folder.info(key, &options(DType::Uint16)).unwrap().dtype, DType::Uint16);
        assert_eq!(read(key, DType::Float64), Ok(vector(&[1.0, 300.0])), "{key}");
        assert_eq!(read(key, DType::Float32).ok(), Tensor::new(&[2], vec![1f32, 300.0]).ok());
        assert_eq!(read(key, DType::Int32).ok(), Tensor::new(&[2], vec![1i32, 300]).ok());
        assert!(read(key, DType::Uint8).unwrap_err().to_string().contains("a value of uint8"));
    }
    for (file, place) in [("t.csv", "line 3"), ("t.json", "[1]")] {
        let message = read(&format!("{file}#half"), DType::Int64).unwrap_err().to_string();
        assert!(message.contains(place), "{message}");
        let exact = Tensor::new(&[2], vec![(1i64 << 53) + 1, 2]).ok();
        assert_eq!(read(&format!("{file}#big"), DType::Int64).ok(), exact);
    }
    for key in ["typed.npy", "typed.json"] {
        save(&folder, key, &[1.0]).unwrap();
        assert_eq!(read(key, DType::Int32), Ok(vector(&[1.0])));
    }
}

#[test]
fn save_keys_are_checked_without_a_folder() {
    for key in ["x.npy", "run#1/X.NPY", "x.npy.gz"] {
        check_save_key(key).unwrap();
    }
    for key in ["x", "x.pkl", "x.gz", "x.npy#name", "../x.npy", "x.npy/"] {
        assert!(check_save_key(key).unwrap_err().to_string().starts_with(key));
    }
}
