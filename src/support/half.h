// fp16 and bf16 conversions, rounding to nearest even. U and F are uint32_t and float, or vectors
// of them, so the compiler's constants and every SIMD level round alike.
#pragma once

#include <cstdint>

namespace piton {
namespace {  // NOLINT: each SIMD level needs its own copy, which the linker must not merge

template <class To, class From>
inline To same_bits(From value) {
  return __builtin_bit_cast(To, value);
}

template <class F, class U>
inline F f16_to_f32(U half) {
  constexpr float kRebias = 0x1p112F;  // also normalises subnormals
  const U magnitude = (half & 0x7fffU) << 13;
  const U scaled = same_bits<U>(same_bits<F>(magnitude) * kRebias);
  const U quiet = magnitude > (0x7c00U << 13) ? magnitude | 0x00400000U : magnitude;
  const U result = magnitude >= (0x7c00U << 13) ? quiet | 0x7f800000U : scaled;
  return same_bits<F>(result | ((half & 0x8000U) << 16));
}

template <class U, class F>
inline U f32_to_f16(F value) {
  const U all = same_bits<U>(value);
  const U magnitude = all & 0x7fffffffU;
  // Adding 0.5 lets the FPU round a subnormal into the low bits.
  const U subnormal = same_bits<U>(same_bits<F>(magnitude) + 0.5F) - 0x3f000000U;
  const U normal = (magnitude - 0x38000000U + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  const U finite = magnitude < 0x38800000U ? subnormal : normal;
  const U nan = ((magnitude >> 13) & 0x3ffU) | 0x7e00U;
  const U special = magnitude > 0x7f800000U ? nan : U{} + 0x7c00U;
  return (magnitude >= 0x47800000U ? special : finite) | ((all >> 16) & 0x8000U);
}

template <class F, class U>
inline F bf16_to_f32(U half) {
  return same_bits<F>(half << 16);
}

template <class U, class F>
inline U f32_to_bf16(F value) {
  const U all = same_bits<U>(value);
  const U rounded = (all + 0x7fffU + ((all >> 16) & 1U)) >> 16;
  return (all & 0x7fffffffU) > 0x7f800000U ? (all >> 16) | 0x40U : rounded;
}

}  // namespace
}  // namespace piton
