//! The instructions of Intel's Advanced Matrix Extensions. Rust has no stable intrinsics for them.

use std::arch::asm;
use std::arch::x86_64::{__cpuid, __cpuid_count};
use std::sync::LazyLock;

/// What one of the eight registers holds: 16 rows of 64 bytes.
pub type Block = [[u8; 64]; 16];

/// The operand of `ldtilecfg`.
#[repr(C, align(64))]
pub struct Config {
    palette: u8,
    /// The row at which an interrupted load goes on, and then reserved bytes.
    zeros: [u8; 15],
    bytes_in_a_row: [u16; 16],
    rows: [u8; 16],
}

impl Config {
    /// Every register at its full size. Palette 1 has eight, and the entries of others must be zero.
    pub fn whole_registers() -> Config {
        let is_used = |register: usize| u8::from(register < 8);
        Config {
            palette: 1,
            zeros: [0; 15],
            bytes_in_a_row: std::array::from_fn(|register| (64 * is_used(register)).into()),
            rows: std::array::from_fn(|register| 16 * is_used(register)),
        }
    }
}

/// The matrix unit of this thread, once it is configured. Const parameters name registers.
pub trait Instructions {
    /// Gets leave for this process to use the instructions, and says whether it has that.
    fn enable() -> bool;
    /// `ldtilecfg`.
    ///
    /// # Safety
    /// `enable` must have passed.
    unsafe fn configure(config: &Config) -> Self;
    /// `tilezero`.
    fn zero<const T: u8>(&mut self);
    /// `tileloadd`.
    fn load<const T: u8>(&mut self, from: &Block);
    /// `tilestored`.
    fn store<const T: u8>(&mut self, to: &mut Block);
    /// `tdpbuud`: adds the product of the unsigned bytes in `A` and `B` to the 32-bit sums in `C`.
    fn multiply<const C: u8, const A: u8, const B: u8>(&mut self);
    /// `tilerelease`, which spares the operating system from saving the registers.
    fn release(self);
}

/// The real instructions. The compiler never uses their registers, so those keep their values from one
/// `asm!` to the next.
pub struct Hardware(());

impl Instructions for Hardware {
    #[allow(unused_unsafe, reason = "older compilers need it")]
    fn enable() -> bool {
        const AMX_TILE_AND_INT8: u32 = 0b11 << 24;
        const ARCH_REQ_XCOMP_PERM: libc::c_long = 0x1023;
        const XFEATURE_XTILEDATA: libc::c_long = 18;
        static IS_ENABLED: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: every x86-64 CPU has `cpuid`, and the first leaf says which others there are.
            let features = unsafe { if __cpuid(0).eax < 7 { 0 } else { __cpuid_count(7, 0).edx } };
            if features & AMX_TILE_AND_INT8 != AMX_TILE_AND_INT8 {
                return false;
            }
            // Linux kills a process that uses the registers without asking.
            // SAFETY: the call takes two numbers, and touches none of our memory.
            let status = unsafe {
                libc::syscall(libc::SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)
            };
            if status != 0 {
                let error = std::io::Error::last_os_error();
                tracing::info!(
                    "matrix products will not use AMX, which the system refused: {error}"
                );
            }
            status == 0
        });
        *IS_ENABLED
    }

    #[inline(always)]
    unsafe fn configure(config: &Config) -> Hardware {
        // SAFETY: the caller has leave, and the instruction reads the 64 bytes of a valid `Config`.
        unsafe {
            asm!("ldtilecfg [{}]", in(reg) config, options(nostack, readonly, preserves_flags))
        };
        Hardware(())
    }

    #[inline(always)]
    fn zero<const T: u8>(&mut self) {
        // SAFETY: the unit is configured, and this touches no memory.
        unsafe { asm!("tilezero tmm{}", const T, options(nostack, nomem, preserves_flags)) }
    }

    #[inline(always)]
    fn load<const T: u8>(&mut self, from: &Block) {
        // SAFETY: the unit is configured, and this reads 16 rows of 64 bytes that are 64 apart.
        unsafe {
            asm!(
                "tileloadd tmm{}, [{} + {} * 1]",
                const T,
                in(reg) from,
                in(reg) 64usize,
                options(nostack, readonly, preserves_flags),
            )
        }
    }

    #[inline(always)]
    fn store<const T: u8>(&mut self, to: &mut Block) {
        // SAFETY: the unit is configured, and this writes 16 rows of 64 bytes that are 64 apart.
        unsafe {
            asm!(
                "tilestored [{} + {} * 1], tmm{}",
                in(reg) to,
                in(reg) 64usize,
                const T,
                options(nostack, preserves_flags),
            )
        }
    }

    #[inline(always)]
    fn multiply<const C: u8, const A: u8, const B: u8>(&mut self) {
        // SAFETY: the unit is configured, and this touches no memory. The assembler refuses a register
        // that is named twice.
        unsafe {
            asm!(
                "tdpbuud tmm{}, tmm{}, tmm{}",
                const C,
                const A,
                const B,
                options(nostack, nomem, preserves_flags),
            )
        }
    }

    #[inline(always)]
    fn release(self) {
        // SAFETY: this touches no memory, and consumes the only way to use the unit.
        unsafe { asm!("tilerelease", options(nostack, nomem, preserves_flags)) }
    }
}
