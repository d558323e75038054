// These functions convert between fp32 and 32-bit words of packed fp8, fp16 or bf16 elements.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cstdint>

#include "hisa/cuda/api.h"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

template <Dtype kDtype>
constexpr int kPerWord = kDtype == Dtype::kFp8 ? 4 : 2;

template <class To, class From>
PITON_DEVICE To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Converts the two elements in the low bits of `bits` to fp32.
template <Dtype kDtype>
PITON_DEVICE float2 unpack_pair(uint32_t bits) {
  if constexpr (kDtype == Dtype::kFp8) {
    return __half22float2(__nv_cvt_fp8x2_to_halfraw2(static_cast<uint16_t>(bits), __NV_E4M3));
  } else if constexpr (kDtype == Dtype::kFp16) {
    return __half22float2(same_bits<__half2>(bits));
  } else {
    return {__uint_as_float(bits << 16), __uint_as_float(bits & 0xFFFF0000U)};
  }
}

// Rounds two values to the nearest of the narrow type, and packs them into the low bits of a word.
template <Dtype kDtype>
PITON_DEVICE uint32_t pack_pair(float2 pair) {
  if constexpr (kDtype == Dtype::kFp8) {
    return __nv_cvt_float2_to_fp8x2(pair, __NV_SATFINITE, __NV_E4M3);
  } else if constexpr (kDtype == Dtype::kFp16) {
    return same_bits<uint32_t>(__float22half2_rn(pair));
  } else {
    return same_bits<uint32_t>(__float22bfloat162_rn(pair));
  }
}

// Converts eight fp8 values to a 16-bit type.
template <Dtype kDtype>
PITON_DEVICE uint4 widen(uint2 words) {
  const auto pair = [](uint32_t bits) { return pack_pair<kDtype>(unpack_pair<Dtype::kFp8>(bits)); };
  return {pair(words.x), pair(words.x >> 16), pair(words.y), pair(words.y >> 16)};
}

PITON_DEVICE float load_float(const void* data, Dtype dtype, int64_t index) {
  if (dtype == Dtype::kFp32) return static_cast<const float*>(data)[index];
  const uint32_t bits = static_cast<const uint16_t*>(data)[index];
  return dtype == Dtype::kFp16 ? unpack_pair<Dtype::kFp16>(bits).x
                               : unpack_pair<Dtype::kBf16>(bits).x;
}

// A rank is a score encoded as an unsigned integer that sorts in the same order.
using Rank = uint32_t;

// Returns the rank of `sum * scale`. Adding zero turns -0 into +0. The GPU's arithmetic produces
// only the NaN 0x7FFFFFFF, which the final `+ 1` wraps around to the lowest rank.
PITON_DEVICE Rank rank_of(float sum, float scale) {
  const int32_t bits = __float_as_int(__fmaf_rn(sum, scale, 0.0F));
  return (static_cast<uint32_t>(bits) ^ (static_cast<uint32_t>(bits >> 31) | 0x80000000U)) + 1;
}

}  // namespace piton::hisa::cuda
