// This header defines `Vec`, a vector of N lanes, and how each DType is loaded into one and stored
// from it. Everything here has internal linkage, because each SIMD level compiles it to different
// instructions, and the linker must not mix those up.
#pragma once

#include <cstring>
#include <type_traits>

#ifdef __F16C__
#include <immintrin.h>
#endif

#include "execute/simd/kernels.h"
#include "support/half.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

#if defined(__AVX512F__)
constexpr int kRegisterBytes = 64;
#elif defined(__AVX2__)
constexpr int kRegisterBytes = 32;
#else
constexpr int kRegisterBytes = 16;
#endif

template <class T, int N>
struct VectorOf {
  typedef T Type __attribute__((vector_size(N * sizeof(T))));  // NOLINT(modernize-use-using): GCC
};
template <class T>
struct VectorOf<T, 1> {
  using Type = T;
};
template <class T, int N>
using Vec = typename VectorOf<T, N>::Type;

template <class V>
constexpr bool kIsVector = !std::is_arithmetic_v<V>;

template <class V>
auto first_lane(V value) {
  if constexpr (kIsVector<V>) {
    return value[0];
  } else {
    return value;
  }
}

template <class V>
using Lane = decltype(first_lane(V{}));
template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Lane<V>);  // NOLINT(bugprone-sizeof-expression)

template <class To, class V>
Vec<To, kLanes<V>> convert(V value) {
#ifdef __AVX2__
  // GCC would convert these two cases one lane at a time, and every mask goes through them.
  using Result = Vec<To, kLanes<V>>;
  if constexpr (kLanes<V> == 8 && std::is_same_v<Lane<V>, uint8_t> && std::is_integral_v<To> &&
                sizeof(To) == 4) {
    return same_bits<Result>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(same_bits<int64_t>(value))));
  } else if constexpr (kLanes<V> == 8 && std::is_integral_v<Lane<V>> && sizeof(V) == 32 &&
                       sizeof(To) == 1) {
    const __m256i low_bytes =
        _mm256_shuffle_epi8(same_bits<__m256i>(value), _mm256_set1_epi32(0x0c080400));
    const __m128i packed = _mm_unpacklo_epi32(_mm256_castsi256_si128(low_bytes),
                                              _mm256_extracti128_si256(low_bytes, 1));
    return same_bits<Result>(static_cast<int64_t>(_mm_cvtsi128_si64(packed)));
  }
#endif
  if constexpr (kIsVector<V>) {
    return __builtin_convertvector(value, Vec<To, kLanes<V>>);
  } else {
    return static_cast<To>(value);
  }
}

template <class V>
V splat(Lane<V> value) {
  return static_cast<V>(value - V{});
}

template <class V>
V load_bits(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// Applies a function of scalars to each lane.
template <class Function, class V, class... More>
V each(Function function, V first, More... more) {
  if constexpr (kIsVector<V>) {
    V result{};
    for (int i = 0; i < kLanes<V>; ++i) result[i] = function(first[i], more[i]...);
    return result;
  } else {
    return function(first, more...);
  }
}

template <int64_t kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

// An `Element` says how the kernels hold one DType: `Stored` in memory, and `Value` in registers.
// All floats are computed in fp32, and a bool is a byte that holds 0 or 1.
template <DType kType, bool kSigned = false>
struct Element {
  static constexpr DType kDType = kType;
  using Stored = Unsigned<byte_size(kType)>;
  using Integer =
      std::conditional_t<kSigned && kType != DType::Bool, std::make_signed_t<Stored>, Stored>;
  using Value = std::conditional_t<is_float(kType), float, Integer>;

  template <int N>
  static Vec<Value, N> load(const std::byte* from) {
    using V = Vec<Value, N>;
    if constexpr (kType == DType::BF16) {
      return bf16_to_f32<V>(convert<uint32_t>(load_bits<Vec<Stored, N>>(from)));
    } else if constexpr (kType == DType::F16) {
#ifdef __AVX512F__
      if constexpr (N == 16) return _mm512_maskz_cvtph_ps(0xffff, load_bits<__m256i>(from));
#endif
#ifdef __F16C__
      if constexpr (N == 8) return _mm256_cvtph_ps(load_bits<__m128i>(from));
#endif
      return f16_to_f32<V>(convert<uint32_t>(load_bits<Vec<Stored, N>>(from)));
    } else {
      return load_bits<V>(from);
    }
  }

  template <class V>
  static Vec<Stored, kLanes<V>> encode(V value) {
    using Wide = Vec<uint32_t, kLanes<V>>;
    using Result = Vec<Stored, kLanes<V>>;
    if constexpr (kType == DType::BF16) {
      return convert<Stored>(f32_to_bf16<Wide>(value));
    } else if constexpr (kType == DType::F16) {
#ifdef __AVX512F__
      if constexpr (kLanes<V> == 16)
        return same_bits<Result>(_mm512_maskz_cvtps_ph(0xffff, value, 0));
#endif
#ifdef __F16C__
      if constexpr (kLanes<V> == 8) return same_bits<Result>(_mm256_cvtps_ph(value, 0));
#endif
      return convert<Stored>(f32_to_f16<Wide>(value));
    } else if constexpr (kType == DType::F32) {
      return same_bits<Result>(value);
    } else if constexpr (kType == DType::Bool) {
      return convert<Stored>(value) & 1;
    } else {
      return convert<Stored>(value);
    }
  }

  template <class V>
  static void store(std::byte* to, V value) {
    const auto encoded = encode(value);
    std::memcpy(to, &encoded, sizeof encoded);
  }
};

// Calls `visit` with the Element of a DType that is known only at run time.
template <bool kSigned, class Visit>
auto with_element(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::Bool: return visit(Element<DType::Bool>{});
    case DType::I8: return visit(Element<DType::I8, kSigned>{});
    case DType::I16: return visit(Element<DType::I16, kSigned>{});
    case DType::I32: return visit(Element<DType::I32, kSigned>{});
    case DType::I64: return visit(Element<DType::I64, kSigned>{});
    case DType::F16: return visit(Element<DType::F16>{});
    case DType::BF16: return visit(Element<DType::BF16>{});
    default: return visit(Element<DType::F32>{});
  }
}

}  // namespace
}  // namespace piton::simd
