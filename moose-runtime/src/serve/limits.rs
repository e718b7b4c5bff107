//! What a server allows.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

/// A server's limits. A client is one certificate.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Runs at once.
    pub runs: u16,
    /// Runs at once for one client.
    pub client_runs: u16,
    /// Runs that wait for their turn. One client may have half of them.
    pub queue: u16,
    /// How long a run may wait for its turn, and for the other servers.
    pub wait: Duration,
    /// How long a run may go on with nothing to do.
    pub idle: Duration,
    /// All that the starter loads for one run.
    pub input: Size,
    /// The values that one run holds at once, by its plan.
    pub memory: Size,
    /// All resident shares. Past it, those used least recently go.
    pub resident: Size,
    /// Range faults for one client in any hour.
    pub range_faults: u32,
    /// Connections for one client.
    pub connections: u16,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits {
            runs: 64,
            client_runs: 32,
            queue: 1024,
            wait: Duration::from_secs(60),
            idle: Duration::from_secs(60),
            input: Size(256 << 20),
            memory: Size(8 << 30),
            resident: Size(8 << 30),
            range_faults: 10,
            connections: 256,
        }
    }
}

/// A number of bytes, written as in `64MiB` or `2 GB`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("KiB", 1 << 10),
    ("B", 1),
    ("kB", 1_000),
    ("MB", 1_000_000),
    ("GB", 1_000_000_000),
    ("TB", 1_000_000_000_000),
];

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (unit, bytes) = UNITS.into_iter().find(|unit| unit.1 <= self.0).unwrap_or(("B", 1));
        write!(f, "{} {unit}", (self.0 as f64 / bytes as f64 * 100.0).ceil() / 100.0)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Size, String> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = if unit.is_empty() { "B" } else { unit.trim() };
        let scale = UNITS.iter().find(|known| known.0.eq_ignore_ascii_case(unit));
        match (number.trim().parse::<f64>(), scale) {
            (Ok(number), Some((_, scale))) if number >= 0.0 => {
                Ok(Size((number * *scale as f64) as u64))
            }
            _ => Err("write a size such as 500kB, 64MiB or 2GiB".into()),
        }
    }
}
