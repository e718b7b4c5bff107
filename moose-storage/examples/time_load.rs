//! Times loads for `bench/files.py`: `time_load FOLDER KEY REPEATS` prints the median seconds of
//! wall clock, the tensor's bytes and the process's peak bytes.

use std::error::Error;
use std::time::Instant;

use moose_storage::{Folder, LoadOptions, Storage};

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, key, repeats] = &arguments[..] else {
        return Err("usage: time_load FOLDER KEY REPEATS".into());
    };
    let (mut seconds, mut bytes) = (Vec::new(), 0);
    for _ in 0..repeats.parse::<usize>()?.max(1) {
        let start = Instant::now();
        // A new folder each time, so that no parsed header is carried over.
        let tensor = Folder::new(folder).load(key, &LoadOptions::default())?;
        seconds.push(start.elapsed().as_secs_f64());
        bytes = tensor.len() * tensor.dtype().size();
    }
    seconds.sort_by(f64::total_cmp);
    let status = std::fs::read_to_string("/proc/self/status")?;
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    let peak_kib: usize = peak.ok_or("the system reports no peak memory")?.parse()?;
    println!("{} {bytes} {}", seconds[seconds.len() / 2], peak_kib * 1024);
    Ok(())
}
