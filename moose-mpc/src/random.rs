//! Masks: AES-128 in counter mode, under keys that are fresh for each run.

use aes::Aes128Enc;
use aes::cipher::{Array, BlockCipherEncrypt, KeyInit};

use crate::Path;
use crate::simd::counters;
use crate::word::{W128, Word};

/// A key that some parties share.
pub struct Key(Aes128Enc);

impl Key {
    /// The key with these bytes.
    pub fn new(bytes: [u8; 16]) -> Key {
        Key(Aes128Enc::new(&bytes.into()))
    }

    /// The key with the bytes of a random word.
    pub(crate) fn of(word: W128) -> Key {
        Key::new(word.0.to_le_bytes())
    }

    /// The words of one block, for a key that one task has drawn for itself.
    pub(crate) fn block<W: Word>(&self, block: usize, len: usize) -> Vec<W> {
        self.words(Path::new(0, block as u32), 0, len)
    }

    /// Encrypts each word, for a key that makes no masks.
    pub(crate) fn encrypt(&self, words: &mut [W128]) {
        self.0.encrypt_blocks(Array::slice_as_chunks_mut(bytemuck::cast_slice_mut(words)).0);
    }

    /// The key of one iteration of a loop. It encrypts the counter block of step 2^32 - 1, which no plan
    /// has, so it is never also a mask.
    fn of_iteration(&self, iteration: u64) -> Key {
        let mut block = (u128::from(u64::MAX) << 64 | u128::from(iteration)).to_le_bytes().into();
        self.0.encrypt_block(&mut block);
        Key(Aes128Enc::new(&block))
    }

    /// The words of one draw. The counter block is the step, the chunk, the draw and a 40-bit count
    /// of blocks, and each iteration has its own key, so no two draws overlap.
    pub(crate) fn words<W: Word>(&self, path: Path, draw: u32, len: usize) -> Vec<W> {
        assert!(draw < 1 << 24, "a task draws masks a few times");
        if path.iteration > 0 {
            return self.of_iteration(path.iteration).words(
                Path { iteration: 0, ..path },
                draw,
                len,
            );
        }
        let name = u64::from(path.step) << 32 | u64::from(path.chunk);
        let first = u64::from(draw) << 40;
        // Writing the counters in place and encrypting them there takes half the passes of a stream cipher.
        let mut words = counters::<W>(first, name, len);
        self.0.encrypt_blocks(Array::slice_as_chunks_mut(bytemuck::cast_slice_mut(&mut words)).0);
        words.truncate(len);
        words
    }
}

/// One party's keys for one run.
#[derive(Default)]
pub struct Keys {
    /// For each host that this party is linked to, the key that only the two have.
    pub pairs: Vec<Option<Key>>,
    /// For each secret placement that this party is a member of, the key that only its members have.
    pub placements: Vec<Option<Key>>,
    /// If it is a member of a checked placement, then for each other seat the key of all members but that one.
    pub without: Vec<Option<Key>>,
    #[cfg(debug_assertions)]
    latest: std::sync::Mutex<std::collections::HashMap<(u32, u32), u64>>,
}

impl Keys {
    /// Notes that a task draws masks under `path`. Debug builds assert that no other has.
    pub(crate) fn claim(&self, _path: Path) {
        #[cfg(debug_assertions)]
        {
            let before =
                moose_core::lock(&self.latest).insert((_path.step, _path.chunk), _path.iteration);
            assert!(before < Some(_path.iteration), "masks of {_path:?} are used twice");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_draw_is_aes_in_counter_mode() {
        use aes::cipher::{KeyIvInit, StreamCipher};
        let first = 5u128 << 96 | 6 << 64 | 7 << 40;
        let mut expected = [0; 8 * 333];
        ctr::Ctr64LE::<aes::Aes128>::new(&[9; 16].into(), &first.to_le_bytes().into())
            .apply_keystream(&mut expected);
        let words = Key::new([9; 16]).words::<crate::word::W64>(Path::new(5, 6), 7, 333);
        assert_eq!(bytemuck::cast_slice::<_, u8>(&words), expected);
    }

    #[test]
    fn no_two_draws_share_a_block() {
        let key = Key::new([7; 16]);
        let mut seen = HashSet::new();
        for [iteration, step, chunk, draw] in (0..81).map(|n| [27, 9, 3, 1].map(|by| n / by % 3)) {
            let words =
                key.words::<W128>(Path { step, chunk, iteration: iteration.into() }, draw, 100);
            assert!(words.into_iter().all(|word| seen.insert(word)));
        }
    }

    #[test]
    #[cfg(debug_assertions)]
    #[should_panic(expected = "used twice")]
    fn a_repeated_path_is_caught() {
        let keys = Keys::default();
        keys.claim(Path::new(3, 0));
        keys.claim(Path::new(3, 0));
    }
}
