//! A TCP relay on loopback that acts like a distant link, for benchmarks.
//!
//! `slow_link ROUND_TRIP_MS MBIT_PER_SECOND LISTEN_PORT:TARGET_PORT...` gives each direction of each
//! connection that rate and half that delay.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

#[derive(Clone, Copy)]
struct Link {
    delay: Duration,
    bytes_per_second: f64,
}

impl Link {
    fn carry(self, mut from: TcpStream, mut to: TcpStream) {
        let (queue, arrivals) = mpsc::channel::<(Instant, Vec<u8>)>();
        thread::spawn(move || {
            for (due, bytes) in arrivals {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                if to.write_all(&bytes).is_err() {
                    break;
                }
            }
            to.shutdown(Shutdown::Write)
        });
        thread::spawn(move || {
            let (mut buffer, mut free_at) = (vec![0; 64 << 10], Instant::now());
            while let Ok(len @ 1..) = from.read(&mut buffer) {
                free_at = free_at.max(Instant::now())
                    + Duration::from_secs_f64(len as f64 / self.bytes_per_second);
                if queue.send((free_at + self.delay, buffer[..len].to_vec())).is_err() {
                    break;
                }
            }
        });
    }

    fn relay(self, caller: TcpStream, target: u16) -> Result<()> {
        // A caller takes an accepted connection for a live peer, so wait for the peer to listen.
        let attempt = |_| {
            TcpStream::connect(("127.0.0.1", target))
                .inspect_err(|_| thread::sleep(Duration::from_millis(10)))
                .ok()
        };
        let callee = (0..500).find_map(attempt).context("nobody listens")?;
        caller.set_nodelay(true)?;
        callee.set_nodelay(true)?;
        self.carry(caller.try_clone()?, callee.try_clone()?);
        self.carry(callee, caller);
        Ok(())
    }
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [round_trip, rate, routes @ ..] = &arguments[..] else {
        bail!("give a round trip, a rate and routes")
    };
    let link = Link {
        delay: Duration::from_secs_f64(round_trip.parse::<f64>()? / 2e3),
        bytes_per_second: rate.parse::<f64>()? * 1e6 / 8.0,
    };
    thread::scope(|scope| {
        for route in routes {
            let (port, target) =
                route.split_once(':').context("a route is LISTEN_PORT:TARGET_PORT")?;
            let (listener, target) =
                (TcpListener::bind(("127.0.0.1", port.parse()?))?, target.parse()?);
            scope.spawn(move || {
                for caller in listener.incoming().flatten() {
                    thread::spawn(move || link.relay(caller, target));
                }
            });
        }
        println!("ready");
        Ok(())
    })
}
