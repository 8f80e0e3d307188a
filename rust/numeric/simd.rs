//! SIMD helpers. A *level* is an instruction set, and a *lane* is one element of a vector.

use std::ops::Sub;

use fearless_simd::prelude::*;
use fearless_simd::{Level, SimdFloatElement};

/// The widest vector of `T` at level `S`.
pub type Vector<T, S> = <T as SimdFloatElement>::Native<S>;

/// The most lanes that any level has.
pub const MAX_LANES: usize = 16;

/// The best level that this processor runs.
///
/// AVX-512 is detected here because `Level::new` also requires the `xsaves` processor feature,
/// which many virtual machines hide.
pub fn best_level() -> Level {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! detected {
            ($($feature:tt)*) => { $(is_x86_feature_detected!($feature))&&* };
        }
        if Level::new().as_avx2().is_some()
            && detected!("adx" "aes" "avx512bitalg" "avx512bw" "avx512cd" "avx512dq" "avx512f"
                "avx512ifma" "avx512vbmi" "avx512vbmi2" "avx512vl" "avx512vnni" "avx512vpopcntdq"
                "gfni" "pclmulqdq" "rdrand" "rdseed" "sha" "vaes" "vpclmulqdq" "xsavec" "xsaveopt")
        {
            // SAFETY: the processor has every feature of the level, except perhaps `xsaves`. Its
            // instructions are privileged, and a compiler emits them only on explicit request.
            return Level::Avx512(unsafe { fearless_simd::Avx512::assume_supported() });
        }
    }
    Level::new()
}

/// Every level that this processor runs, for tests.
pub fn available_levels() -> Vec<Level> {
    let best = best_level();
    #[cfg(target_arch = "x86_64")]
    let levels = [
        best.as_sse2().map(Simd::level),
        best.as_sse4_2().map(Simd::level),
        best.as_avx2().map(Simd::level),
        best.as_avx512().map(Simd::level),
    ];
    #[cfg(not(target_arch = "x86_64"))]
    let levels = [Some(best)];
    levels.into_iter().flatten().collect()
}

/// `f32` or `f64`.
pub trait Real: SimdFloatElement + Sub<Output = Self> + Into<f64> + Send + Sync + 'static {
    const EPSILON: f64;
    fn round_from(value: f64) -> Self;
    /// Stores an index in a float's bits, so that one SIMD mask can select both a score and
    /// its index.
    fn from_index(index: u32) -> Self;
    fn to_index(self) -> u32;
}

impl Real for f32 {
    const EPSILON: f64 = f32::EPSILON as f64;
    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value as f32
    }
    #[inline(always)]
    fn from_index(index: u32) -> Self {
        Self::from_bits(index)
    }
    #[inline(always)]
    fn to_index(self) -> u32 {
        self.to_bits()
    }
}

impl Real for f64 {
    const EPSILON: f64 = f64::EPSILON;
    #[inline(always)]
    fn round_from(value: f64) -> Self {
        value
    }
    #[inline(always)]
    fn from_index(index: u32) -> Self {
        Self::from_bits(index.into())
    }
    #[inline(always)]
    fn to_index(self) -> u32 {
        self.to_bits() as u32
    }
}

/// Loads a vector from the start of `values`, padding with zeros if `values` is too short.
#[inline(always)]
pub fn load<S: Simd, V: SimdBase<S>>(simd: S, values: &[V::Element]) -> V {
    match values.get(..V::LEN) {
        Some(whole) => V::from_slice(simd, whole),
        None => {
            // Keep this rare path inline. A function call here, even if it never runs, would make
            // the calling loop move its vectors out of registers.
            let mut vector = V::splat(simd, Default::default());
            for (lane, slot) in vector.as_mut_slice().iter_mut().enumerate() {
                *slot = values.get(lane).copied().unwrap_or_default();
            }
            vector
        }
    }
}

/// Writes as many lanes as `out` has room for.
#[inline(always)]
pub fn store<S: Simd, V: SimdBase<S>>(vector: V, out: &mut [V::Element]) {
    match out.get_mut(..V::LEN) {
        Some(whole) => vector.store_slice(whole),
        None => out.copy_from_slice(&vector.as_slice()[..out.len()]),
    }
}

/// Starts loading `values` into the cache, without waiting for them.
#[inline(always)]
pub fn prefetch<T>(values: &[T]) {
    #[cfg(target_arch = "x86_64")]
    for line in values.chunks(64 / size_of::<T>()) {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        // SAFETY: every x86-64 processor has SSE, and a prefetch reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T1>(line.as_ptr().cast()) };
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = values;
}

/// Transposes the square made of the first `V::LEN` vectors, in registers.
#[inline(always)]
pub fn transpose<S: Simd, V: SimdBase<S>>(mut square: [V; MAX_LANES]) -> [V; MAX_LANES] {
    let half = V::LEN / 2;
    for _ in 0..V::LEN.ilog2() {
        let before = square;
        for i in 0..half {
            (square[2 * i], square[2 * i + 1]) = before[i].interleave(before[i + half]);
        }
    }
    square
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;

    fn check_transpose<S: Simd>(simd: S) {
        let row = |i| S::f32s::from_fn(simd, |j| (100 * i + j) as f32);
        let columns = transpose(std::array::from_fn(row));
        for (j, column) in columns.iter().enumerate().take(S::f32s::LEN) {
            let expected: Vec<_> = (0..S::f32s::LEN).map(|i| (100 * i + j) as f32).collect();
            assert_eq!(column.as_slice(), expected);
        }
    }

    #[test]
    fn transposes_at_every_level() {
        for level in available_levels() {
            dispatch!(level, simd => check_transpose(simd));
        }
    }
}
