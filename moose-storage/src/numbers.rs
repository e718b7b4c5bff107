//! Numbers whose dtype the file does not state, or states apart from them.

use moose_core::half::{bf16, f16};
use moose_core::{DType, Element, Tensor};

use crate::alloc;
use crate::error::{Error, Result, bail};

/// Any one value of a numeric or boolean tensor, or one that a file holds for such a tensor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Bool(bool),
    Int(i64),
    /// Only above `i64::MAX`.
    Uint(u64),
    Float(f64),
    /// The float nearest to an integer that no dtype holds.
    Rounded(f64),
}

impl Number {
    pub fn unsigned(value: u64) -> Number {
        i64::try_from(value).map_or(Number::Uint(value), Number::Int)
    }

    /// An integer of any length, written in decimal.
    pub fn of_digits(text: &str) -> Option<Number> {
        if let Ok(number) =
            text.parse().map(Number::Int).or_else(|_| text.parse().map(Number::Uint))
        {
            return Some(number);
        }
        let digits = text.strip_prefix(['-', '+']).unwrap_or(text);
        let float: f64 =
            text.parse().ok().filter(|_| digits.bytes().all(|it| it.is_ascii_digit()))?;
        // A large float is printed in full, or as its shortest digits and then zeros.
        let spellings = [format!("{:.0}", float.abs()), float.abs().to_string()];
        let is_float = spellings.iter().any(|it| it == digits.trim_start_matches('0'));
        Some(if is_float { Number::Float(float) } else { Number::Rounded(float) })
    }

    /// Whether it is an integer that float64 would round.
    #[inline(always)]
    fn is_too_long(self) -> bool {
        match self {
            Number::Int(value) => {
                value.unsigned_abs() > 1 << 53 && value as f64 as i128 != value.into()
            }
            Number::Uint(value) => value as f64 as u128 != value.into(),
            Number::Rounded(_) => true,
            Number::Bool(_) | Number::Float(_) => false,
        }
    }

    pub fn float(self) -> f64 {
        match self {
            Number::Bool(value) => value.into(),
            Number::Int(value) => value as f64,
            Number::Uint(value) => value as f64,
            Number::Float(value) | Number::Rounded(value) => value,
        }
    }

    fn integer(self) -> Option<i128> {
        match self {
            Number::Bool(value) => Some(value.into()),
            Number::Int(value) => Some(value.into()),
            Number::Uint(value) => Some(value.into()),
            // From 2^53 on, a float may be the rounding of some other integer.
            Number::Float(value) => {
                (value.fract() == 0.0 && value.abs() < 2f64.powi(53)).then_some(value as i128)
            }
            Number::Rounded(_) => None,
        }
    }
}

/// An element type that converts to and from [`Number`].
pub(crate) trait Numeric: Element + Copy + bytemuck::Zeroable {
    fn number(self) -> Number;
    /// `None` if the value does not fit. Floats round.
    fn from_number(number: Number) -> Option<Self>;
}

macro_rules! numeric {
    ($($rust:ty),* => |$value:ident| $to:expr, |$number:ident| $from:expr) => {$(
        impl Numeric for $rust {
            #[inline]
            fn number(self) -> Number {
                let $value = self;
                $to
            }
            #[inline]
            fn from_number($number: Number) -> Option<Self> {
                $from
            }
        }
    )*};
}

numeric!(bool => |value| Number::Bool(value), |n| n.integer().filter(|i| i >> 1 == 0).map(|i| i == 1));
numeric!(i8, i16, i32, i64 => |value| Number::Int(value as _), |n| n.integer()?.try_into().ok());
numeric!(u8, u16, u32, u64 => |value| Number::unsigned(value as _), |n| n.integer()?.try_into().ok());
numeric!(f16, bf16 => |value| Number::Float(value.into()), |n| narrowed(n, Self::from_f64(n.float())));
numeric!(f32 => |value| Number::Float(value.into()), |n| narrowed(n, n.float() as f32));
numeric!(f64 => |value| Number::Float(value), |n| Some(n.float()));

fn narrowed<T: Into<f64> + Copy>(wide: Number, narrow: T) -> Option<T> {
    (narrow.into().is_finite() == wide.float().is_finite()).then_some(narrow)
}

/// Evaluates `$body` with `$T` naming the [`Numeric`] type of a dtype, or `$strings`.
macro_rules! with_numeric_type {
    ($dtype:expr, $T:ident => $body:expr, else $strings:expr) => {
        moose_core::with_number_type!($dtype, $T => $body, else match $dtype {
            moose_core::DType::Bool => {
                type $T = bool;
                $body
            }
            _ => $strings,
        })
    };
}
pub(crate) use with_numeric_type;

/// The dtype that values with none of their own are read as.
#[derive(Clone, Copy)]
pub(crate) struct ReadAs {
    pub dtype: DType,
    /// Whether the load asked for it. If not, nobody has agreed to its rounding an integer.
    is_declared: bool,
    convert: fn(Number) -> Option<Number>,
}

impl ReadAs {
    pub fn undeclared() -> ReadAs {
        ReadAs { is_declared: false, ..ReadAs::declared(DType::Float64) }
    }

    pub fn declared(dtype: DType) -> ReadAs {
        fn convert<T: Numeric>(number: Number) -> Option<Number> {
            T::from_number(number).map(T::number)
        }
        let convert: fn(Number) -> Option<Number> =
            with_numeric_type!(dtype, T => convert::<T>, else |_| None);
        ReadAs { dtype, is_declared: true, convert }
    }

    /// A number as the dtype holds it, if it can.
    #[inline(always)]
    pub fn fit(self, number: Number) -> Option<Number> {
        if self.dtype != DType::Float64 {
            return (self.convert)(number);
        }
        (self.is_declared || !number.is_too_long()).then_some(Number::Float(number.float()))
    }

    /// What is wrong with a number that does not [`fit`](Self::fit).
    pub fn misfit(self) -> String {
        if self.is_declared {
            return format!("is not a value of {}", self.dtype);
        }
        "is an integer that float64 cannot hold exactly: give the load a `dtype`, which is int64 \
         or uint64 to keep it, or float64 to round it"
            .into()
    }
}

/// What to do about text that is being read as numbers.
pub(crate) const TEXT_NEEDS_A_DTYPE: &str = "to load text, give the load the `dtype` string";

/// The kinds of number that were met, from which their dtype follows as it does in NumPy.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Kinds(u8);

impl Kinds {
    const BOOL: u8 = 1;
    const SMALL: u8 = 2;
    const NEGATIVE: u8 = 4;
    const HUGE: u8 = 8;
    const FLOAT: u8 = 16;

    pub fn of(number: Number) -> Kinds {
        Kinds(match number {
            Number::Bool(_) => Kinds::BOOL,
            Number::Int(0..) => Kinds::SMALL,
            Number::Int(_) => Kinds::NEGATIVE,
            Number::Uint(_) => Kinds::HUGE,
            Number::Float(_) | Number::Rounded(_) => Kinds::FLOAT,
        })
    }

    pub fn and(self, other: Kinds) -> Kinds {
        Kinds(self.0 | other.0)
    }

    pub fn dtype(self) -> DType {
        let has = |kind| self.0 & kind != 0;
        if self.0 == 0 || has(Kinds::FLOAT) || (has(Kinds::HUGE) && has(Kinds::NEGATIVE)) {
            DType::Float64
        } else if has(Kinds::HUGE) {
            DType::Uint64
        } else if self.0 == Kinds::BOOL {
            DType::Bool
        } else {
            DType::Int64
        }
    }
}

/// A growing run of numbers, held in eight bytes each as the dtype that suits all so far.
#[derive(Default)]
pub(crate) struct Numbers {
    bits: Vec<u64>,
    kinds: Kinds,
    floats: bool,
    /// Whether an integer lost digits in becoming a float.
    has_rounded: bool,
}

impl Numbers {
    #[inline(always)]
    pub fn push(&mut self, number: Number) {
        match number {
            Number::Float(value) if self.kinds.0 & Kinds::FLOAT != 0 => {
                self.bits.push(value.to_bits())
            }
            Number::Int(value) if self.kinds.0 == Kinds::SMALL | Kinds::NEGATIVE => {
                self.bits.push(value as u64)
            }
            other => self.push_other(other),
        }
    }

    #[inline(always)]
    fn push_other(&mut self, number: Number) {
        self.admit(Kinds::of(number));
        self.has_rounded |= self.floats && number.is_too_long();
        self.bits.push(match number {
            _ if self.floats => number.float().to_bits(),
            Number::Int(value) => value as u64,
            Number::Uint(value) => value,
            other => (other == Number::Bool(true)).into(),
        });
    }

    /// Makes room for `more` numbers.
    pub fn reserve(&mut self, more: usize) -> Result<()> {
        alloc::reserve(&mut self.bits, more)
    }

    /// Makes room for `times` as many again.
    pub fn expect(&mut self, times: usize) {
        let more = self.bits.len().saturating_mul(times);
        alloc::expect(&mut self.bits, more);
    }

    pub fn append(&mut self, mut other: Numbers) -> Result<()> {
        self.admit(other.kinds);
        other.admit(self.kinds);
        self.has_rounded |= other.has_rounded;
        if self.bits.is_empty() {
            self.bits = other.bits;
        } else {
            alloc::reserve(&mut self.bits, other.bits.len())?;
            self.bits.extend(other.bits);
        }
        Ok(())
    }

    #[inline(always)]
    fn admit(&mut self, kinds: Kinds) {
        if self.kinds.and(kinds) != self.kinds {
            self.widen(self.kinds.and(kinds));
        }
    }

    #[cold]
    fn widen(&mut self, new: Kinds) {
        let old = std::mem::replace(&mut self.kinds, new);
        if !self.floats && new.dtype() == DType::Float64 {
            self.floats = true;
            let unsigned = old.dtype() == DType::Uint64;
            for bits in &mut self.bits {
                let number =
                    if unsigned { Number::unsigned(*bits) } else { Number::Int(*bits as i64) };
                self.has_rounded |= number.is_too_long();
                *bits = number.float().to_bits();
            }
        }
    }

    /// The numbers in the dtype that was asked for, if one was.
    pub fn into_tensor_of(self, read_as: Option<ReadAs>, shape: &[usize]) -> Result<Tensor> {
        fn convert<T: Numeric>(numbers: &Numbers, shape: &[usize]) -> Option<Tensor> {
            let number = match numbers.kinds.dtype() {
                DType::Float64 => |bits| Number::Float(f64::from_bits(bits)),
                DType::Uint64 => Number::unsigned,
                _ => |bits| Number::Int(bits as i64),
            };
            let elements = numbers.bits.iter().map(|&bits| T::from_number(number(bits)));
            Tensor::new(shape, elements.collect::<Option<Vec<T>>>()?).ok()
        }
        let Some(ReadAs { dtype, .. }) = read_as.filter(|it| it.dtype != self.kinds.dtype()) else {
            return self.into_tensor(shape);
        };
        // Collecting may take three times the final size while its buffer grows.
        alloc::check_room(3 * self.bits.len() * dtype.size())?;
        let tensor = with_numeric_type!(dtype, T => convert::<T>(&self, shape), else None);
        tensor.ok_or_else(|| Error::new(format_args!("it holds what is not a value of {dtype}")))
    }

    pub fn into_tensor(mut self, shape: &[usize]) -> Result<Tensor> {
        if self.has_rounded {
            bail!(
                "only float64 suits all of its numbers, and that would round an integer among \
                 them: convert that column on its own, or leave it out"
            );
        }
        if self.kinds.dtype() == DType::Bool {
            alloc::check_room(self.bits.len())?;
        }
        // Shrinking may copy, and the spare room is untouched pages, so it is not worth an abort.
        if alloc::check_room(size_of_val(&self.bits[..])).is_ok() {
            self.bits.shrink_to_fit();
        }
        match self.kinds.dtype() {
            DType::Bool => Tensor::new(shape, self.bits.iter().map(|&bits| bits == 1).collect()),
            DType::Int64 => Tensor::new::<i64>(shape, bytemuck::cast_vec(self.bits)),
            DType::Uint64 => Tensor::new(shape, self.bits),
            _ => Tensor::new::<f64>(shape, bytemuck::cast_vec(self.bits)),
        }
        .map_err(Error::new)
    }
}
