//! The matrix instructions in software, by Intel's definition of them. It panics where they would fault.

use super::instructions::{Block, Config, Instructions};

struct Register {
    rows: usize,
    bytes_in_a_row: usize,
    data: Block,
}

pub struct Model([Register; 8]);

impl Model {
    fn register(&mut self, name: u8) -> &mut Register {
        let register = &mut self.0[usize::from(name)];
        assert!(
            register.rows > 0 && register.bytes_in_a_row.is_multiple_of(4),
            "tmm{name} is unusable"
        );
        register
    }
}

impl Instructions for Model {
    fn enable() -> bool {
        true
    }

    /// Reads the operand as bytes, so that its layout is tested too.
    unsafe fn configure(config: &Config) -> Model {
        // SAFETY: a `Config` is integers with no padding, and `transmute_copy` checks its size.
        let bytes: [u8; 64] = unsafe { std::mem::transmute_copy(config) };
        assert_eq!(bytes[0], 1, "the palette");
        assert!([1..16, 32..48, 56..64].into_iter().flatten().all(|at| bytes[at] == 0), "reserved");
        Model(std::array::from_fn(|name| {
            let bytes_in_a_row =
                u16::from_le_bytes([bytes[16 + 2 * name], bytes[17 + 2 * name]]).into();
            let rows = bytes[48 + name].into();
            assert!(rows <= 16 && bytes_in_a_row <= 64 && (rows == 0) == (bytes_in_a_row == 0));
            Register { rows, bytes_in_a_row, data: [[0; 64]; 16] }
        }))
    }

    fn zero<const T: u8>(&mut self) {
        self.register(T).data = [[0; 64]; 16];
    }

    fn load<const T: u8>(&mut self, from: &Block) {
        self.zero::<T>();
        let Register { rows, bytes_in_a_row: len, data } = self.register(T);
        (0..*rows).for_each(|row| data[row][..*len].copy_from_slice(&from[row][..*len]));
    }

    fn store<const T: u8>(&mut self, to: &mut Block) {
        let Register { rows, bytes_in_a_row: len, data } = self.register(T);
        (0..*rows).for_each(|row| to[row][..*len].copy_from_slice(&data[row][..*len]));
    }

    /// Lane n of row m of `C` gains, for each k, the dot product of the four bytes in lane k of row m of
    /// `A` and those in lane n of row k of `B`.
    fn multiply<const C: u8, const A: u8, const B: u8>(&mut self) {
        let [c, a, b] =
            self.0.get_disjoint_mut([C, A, B].map(usize::from)).expect("three registers");
        assert!(
            c.rows == a.rows
                && c.bytes_in_a_row == b.bytes_in_a_row
                && a.bytes_in_a_row == 4 * b.rows
        );
        for (sums, left) in c.data.iter_mut().zip(&a.data).take(c.rows) {
            for (x, right) in left.as_chunks::<4>().0.iter().zip(&b.data).take(b.rows) {
                for (sum, y) in sums.as_chunks_mut().0.iter_mut().zip(right.as_chunks::<4>().0) {
                    let dot: u32 =
                        x.iter().zip(y).map(|(&x, &y)| u32::from(x) * u32::from(y)).sum();
                    *sum = u32::from_le_bytes(*sum).wrapping_add(dot).to_le_bytes();
                }
            }
        }
    }

    fn release(self) {}
}
