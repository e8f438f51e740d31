//! Vector instructions, chosen at run time.
//!
//! A [`Kernel`] is written once, against the [`Vector`] trait. [`Isa::run`] compiles it for every
//! instruction set, and calls the version for the set that it holds.

#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::*;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
use std::sync::LazyLock;

/// Whether this is a build for 64-bit Arm, which always has 32 vector registers of 128 bits.
pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// An instruction set that this processor has. Only [`Isa::available`] can make one, so holding
/// one proves that its instructions are safe to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Isa(Level);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Level {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    /// NEON with the dot product of bytes, which the first 64-bit Arm processors lack.
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// Code to compile once for each instruction set. `run` must be `#[inline(always)]`.
pub trait Kernel {
    type Output;

    /// # Safety
    /// The processor must have the instructions of `V`.
    unsafe fn run<V: Vector>(self) -> Self::Output;
}

impl Isa {
    /// Every set that the processor has, the fastest first.
    pub fn available() -> Vec<Self> {
        #[allow(unused_mut, reason = "only x86-64 and Arm have more")]
        let mut levels = vec![Self(Level::Portable)];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("fma") {
                levels.insert(0, Self(Level::Avx2));
            }
            if has!("avx512f") && has!("avx512bw") && has!("avx512vl") && has!("avx512vnni") {
                levels.insert(0, Self(Level::Avx512));
            }
        }
        #[cfg(target_arch = "aarch64")]
        if std::arch::is_aarch64_feature_detected!("dotprod") {
            levels.insert(0, Self(Level::Neon));
        }
        levels
    }

    /// The one that `COEVO_SIMD` names if the processor has it, or else the fastest.
    pub fn chosen() -> Self {
        static CHOSEN: LazyLock<Isa> = LazyLock::new(|| {
            let wanted = std::env::var("COEVO_SIMD").unwrap_or_default();
            let available = Isa::available();
            *available
                .iter()
                .find(|isa| isa.name() == wanted)
                .unwrap_or(&available[0])
        });
        *CHOSEN
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "aarch64")]
            Level::Neon => "neon",
            Level::Portable => "portable",
        }
    }

    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx512f,avx512bw,avx512vl,avx512vnni")]
        fn avx512<K: Kernel>(kernel: K) -> K::Output {
            // SAFETY: this function has those instructions.
            unsafe { kernel.run::<__m512>() }
        }
        #[cfg(target_arch = "x86_64")]
        #[target_feature(enable = "avx2,fma")]
        fn avx2<K: Kernel>(kernel: K) -> K::Output {
            // SAFETY: this function has those instructions.
            unsafe { kernel.run::<__m256>() }
        }
        #[cfg(target_arch = "aarch64")]
        #[target_feature(enable = "dotprod")]
        fn neon<K: Kernel>(kernel: K) -> K::Output {
            // SAFETY: this function has those instructions.
            unsafe { kernel.run::<float32x4_t>() }
        }
        // SAFETY: `available` found the instructions of this level.
        unsafe {
            match self.0 {
                #[cfg(target_arch = "x86_64")]
                Level::Avx512 => avx512(kernel),
                #[cfg(target_arch = "x86_64")]
                Level::Avx2 => avx2(kernel),
                #[cfg(target_arch = "aarch64")]
                Level::Neon => neon(kernel),
                Level::Portable => kernel.run::<[f32; 4]>(),
            }
        }
    }

    /// Lets the compiler vectorise the loops of an `#[inline(always)]` closure.
    pub fn vectorised<T>(self, loops: impl FnOnce() -> T) -> T {
        struct Loops<F>(F);
        impl<T, F: FnOnce() -> T> Kernel for Loops<F> {
            type Output = T;

            #[inline(always)]
            unsafe fn run<V: Vector>(self) -> T {
                self.0()
            }
        }
        self.run(Loops(loops))
    }
}

/// A register of 32-bit lanes. A lane holds a float, an integer, two `bf16` or four bytes.
///
/// Every method needs the type's instructions, and a pointer must be valid for a whole register.
pub trait Vector: Copy {
    const LANES: usize;
    /// Whether [`dot_bytes`](Self::dot_bytes) adds 128 to each weight.
    const BYTE_OFFSET: bool = false;

    unsafe fn splat(value: f32) -> Self;
    unsafe fn mul(self, other: Self) -> Self;
    /// `self + a·b`
    unsafe fn add_product(self, a: Self, b: Self) -> Self;
    /// The first `bf16` of each lane, widened.
    unsafe fn low(self) -> Self;
    /// The second `bf16` of each lane, widened.
    unsafe fn high(self) -> Self;
    /// Adds to the integer in each lane the dot product of that lane's four signed bytes in
    /// `weights` and in `inputs`. No byte may be -128, and all lanes of `inputs` must be equal.
    unsafe fn dot_bytes(self, weights: Self, inputs: Self) -> Self;
    unsafe fn integers_to_floats(self) -> Self;

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        unsafe { from.cast::<Self>().read_unaligned() }
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<Self>().write_unaligned(self) }
    }
}

/// Asks for the cache line at any address, valid or not.
#[inline(always)]
pub fn prefetch(_address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and every x86-64 processor has it.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults, and every 64-bit Arm processor has it.
    unsafe {
        std::arch::asm!(
            "prfm pldl2keep, [{}]",
            in(reg) _address,
            options(readonly, nostack, preserves_flags),
        );
    }
}

/// Defines methods of [`Vector`] that use their type's instructions and touch no memory.
macro_rules! instructions {
    ($(fn $name:ident($($arguments:tt)*) $body:block)*) => {$(
        #[inline(always)]
        #[allow(unused_unsafe)]
        unsafe fn $name($($arguments)*) -> Self {
            // SAFETY: the caller promises the instructions.
            unsafe { $body }
        }
    )*};
}

#[cfg(target_arch = "x86_64")]
impl Vector for __m512 {
    const LANES: usize = 16;
    const BYTE_OFFSET: bool = true;

    instructions! {
        fn splat(value: f32) { _mm512_set1_ps(value) }
        fn mul(self, other: Self) { _mm512_mul_ps(self, other) }
        fn add_product(self, a: Self, b: Self) { _mm512_fmadd_ps(a, b, self) }
        fn low(self) { _mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_castps_si512(self))) }
        fn high(self) {
            let mask = _mm512_set1_epi32(!0xffff);
            _mm512_castsi512_ps(_mm512_and_si512(_mm512_castps_si512(self), mask))
        }
        fn dot_bytes(self, weights: Self, inputs: Self) {
            let weights = _mm512_castps_si512(weights);
            let inputs = _mm512_castps_si512(inputs);
            // One factor must be unsigned, and flipping the sign bit adds 128 to each weight.
            let unsigned = _mm512_xor_si512(weights, _mm512_set1_epi8(i8::MIN));
            _mm512_castsi512_ps(_mm512_dpbusd_epi32(_mm512_castps_si512(self), unsigned, inputs))
        }
        fn integers_to_floats(self) { _mm512_cvtepi32_ps(_mm512_castps_si512(self)) }
    }
}

#[cfg(target_arch = "x86_64")]
impl Vector for __m256 {
    const LANES: usize = 8;

    instructions! {
        fn splat(value: f32) { _mm256_set1_ps(value) }
        fn mul(self, other: Self) { _mm256_mul_ps(self, other) }
        fn add_product(self, a: Self, b: Self) { _mm256_fmadd_ps(a, b, self) }
        fn low(self) { _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(self))) }
        fn high(self) {
            let mask = _mm256_set1_epi32(!0xffff);
            _mm256_castsi256_ps(_mm256_and_si256(_mm256_castps_si256(self), mask))
        }
        fn dot_bytes(self, weights: Self, inputs: Self) {
            let weights = _mm256_castps_si256(weights);
            let inputs = _mm256_castps_si256(inputs);
            // One factor must be unsigned, so the weights' signs move to the inputs.
            let signed_inputs = _mm256_sign_epi8(inputs, weights);
            let pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(weights), signed_inputs);
            let fours = _mm256_madd_epi16(pairs, _mm256_set1_epi16(1));
            _mm256_castsi256_ps(_mm256_add_epi32(_mm256_castps_si256(self), fours))
        }
        fn integers_to_floats(self) { _mm256_cvtepi32_ps(_mm256_castps_si256(self)) }
    }
}

#[cfg(target_arch = "aarch64")]
impl Vector for float32x4_t {
    const LANES: usize = 4;

    instructions! {
        fn splat(value: f32) { vdupq_n_f32(value) }
        fn mul(self, other: Self) { vmulq_f32(self, other) }
        fn add_product(self, a: Self, b: Self) { vfmaq_f32(self, a, b) }
        fn low(self) { vreinterpretq_f32_u32(vshlq_n_u32::<16>(vreinterpretq_u32_f32(self))) }
        fn high(self) {
            let mask = vdupq_n_u32(!0xffff);
            vreinterpretq_f32_u32(vandq_u32(vreinterpretq_u32_f32(self), mask))
        }
        fn dot_bytes(self, weights: Self, inputs: Self) {
            // Reading only one lane spares the instruction that fills the others.
            sdot(self, weights, vgetq_lane_f32::<0>(inputs))
        }
        fn integers_to_floats(self) { vcvtq_f32_s32(vreinterpretq_s32_f32(self)) }
    }
}

/// [`Vector::dot_bytes`] in one instruction, whose intrinsic is not in stable Rust.
#[cfg(target_arch = "aarch64")]
#[target_feature(enable = "dotprod")]
#[inline]
fn sdot(mut sums: float32x4_t, weights: float32x4_t, inputs: f32) -> float32x4_t {
    // SAFETY: this function has the instruction, which touches only these registers.
    unsafe {
        std::arch::asm!(
            "sdot {sums:v}.4s, {weights:v}.16b, {inputs:v}.4b[0]",
            sums = inout(vreg) sums,
            weights = in(vreg) weights,
            inputs = in(vreg) inputs,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    sums
}

#[inline(always)]
fn lanes(lane: impl Fn(usize) -> f32) -> [f32; 4] {
    [lane(0), lane(1), lane(2), lane(3)]
}

/// Plain Rust, which the compiler turns into SSE or into the NEON that every Arm processor has.
impl Vector for [f32; 4] {
    const LANES: usize = 4;

    instructions! {
        fn splat(value: f32) { [value; 4] }
        fn mul(self, other: Self) { lanes(|i| self[i] * other[i]) }
        fn add_product(self, a: Self, b: Self) {
            // Only Arm is sure to have the instruction. Elsewhere `mul_add` is a slow library call.
            if IS_ARM {
                lanes(|i| a[i].mul_add(b[i], self[i]))
            } else {
                lanes(|i| self[i] + a[i] * b[i])
            }
        }
        fn low(self) { lanes(|i| f32::from_bits(self[i].to_bits() << 16)) }
        fn high(self) { lanes(|i| f32::from_bits(self[i].to_bits() & !0xffff)) }
        fn dot_bytes(self, weights: Self, inputs: Self) { dot_bytes(self, weights, inputs) }
        fn integers_to_floats(self) { lanes(|i| self[i].to_bits() as i32 as f32) }
    }
}

#[cfg(not(target_arch = "aarch64"))]
#[inline(always)]
fn dot_bytes(sums: [f32; 4], weights: [f32; 4], inputs: [f32; 4]) -> [f32; 4] {
    let byte = |lane: f32, at: u32| (lane.to_bits() << (8 * at)) as i32 >> 24;
    lanes(|i| {
        let term = |at| byte(weights[i], at) * byte(inputs[i], at);
        let sum = sums[i].to_bits() as i32 + term(0) + term(1) + term(2) + term(3);
        f32::from_bits(sum as u32)
    })
}

/// On Arm the compiler makes scalar code of the plain version, so this names the instructions.
#[cfg(target_arch = "aarch64")]
#[inline(always)]
fn dot_bytes(sums: [f32; 4], weights: [f32; 4], inputs: [f32; 4]) -> [f32; 4] {
    use std::mem::transmute;

    // SAFETY: every 64-bit Arm processor has these instructions, and any bits make a valid vector.
    unsafe {
        let sums: int32x4_t = transmute(sums);
        let weights: int8x16_t = transmute(weights);
        let inputs: int8x16_t = transmute(inputs);
        let low = vmull_s8(vget_low_s8(weights), vget_low_s8(inputs));
        let high = vmull_high_s8(weights, inputs);
        // No byte is -128, so a sum of two products fits in 16 bits.
        let pairs = vpaddq_s16(low, high);
        transmute::<int32x4_t, [f32; 4]>(vpadalq_s16(sums, pairs))
    }
}
