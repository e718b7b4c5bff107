//! Spreading one task over the party's threads, where it is large enough to gain.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{MaybeDone, join_all, maybe_done};
use rayon::prelude::*;

/// A pass over fewer elements than this takes about as long as waking a thread.
const ELEMENTS_OF_A_THREAD: usize = 1 << 16;

/// The threads that are worth using for a pass over `len` elements.
pub fn worth(len: usize) -> usize {
    match len / ELEMENTS_OF_A_THREAD {
        0 | 1 => 1,
        worth => worth.min(rayon::current_num_threads()),
    }
}

/// `f` of each part, each on a thread of its own if there are several.
pub fn map<T: Send, U: Send>(
    parts: impl Iterator<Item = T>,
    f: impl Fn(T) -> U + Send + Sync,
) -> Vec<U> {
    let parts: Vec<T> = parts.collect();
    if parts.len() > 1 {
        parts.into_par_iter().map(f).collect()
    } else {
        parts.into_iter().map(f).collect()
    }
}

/// The outputs of futures that together compute on `len` elements between their messages.
pub async fn join<F: Future<Output: Send> + Send>(len: usize, futures: Vec<F>) -> Vec<F::Output> {
    if worth(len) == 1 {
        return join_all(futures).await;
    }
    let mut all: Vec<Pin<Box<MaybeDone<F>>>> =
        futures.into_iter().map(maybe_done).map(Box::pin).collect();
    poll_fn(|context| {
        let waker = context.waker();
        let is_waiting = |future: &mut Pin<Box<MaybeDone<F>>>| {
            usize::from(future.as_mut().poll(&mut Context::from_waker(waker)).is_pending())
        };
        if all.par_iter_mut().map(is_waiting).sum::<usize>() > 0 {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    })
    .await;
    all.iter_mut().filter_map(|future| future.as_mut().take_output()).collect()
}

/// Runs `test` where there are several threads, however many cores there are.
#[cfg(test)]
pub fn with_several(test: impl FnOnce() + Send) {
    rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap().install(test)
}
