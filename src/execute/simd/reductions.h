// These are the SIMD kernels for reductions and scans. Floats are accumulated in fp32, in an order
// that is the same at every SIMD level.
#pragma once

#include "execute/simd/functions.h"

namespace piton::simd {
namespace {  // NOLINT(cert-dcl59-cpp,google-build-namespaces)

template <MathOp kOp, class V>
V combine(V a, V b) {
  // C++ would promote uint16_t to a signed int, whose product can overflow.
  using Wide = std::conditional_t<std::is_same_v<V, uint16_t>, uint32_t, V>;
  return static_cast<V>(Apply<kOp>::to(static_cast<Wide>(a), static_cast<Wide>(b)));
}

// Reduces a vector to one lane, by repeatedly combining its upper half with its lower half.
template <MathOp kOp, class V>
auto fold_lanes(V value) {
  if constexpr (kIsVector<V>) {
    const auto halves = same_bits<std::array<Vec<Lane<V>, kLanes<V> / 2>, 2>>(value);
    return fold_lanes<kOp>(combine<kOp>(halves[0], halves[1]));
  } else {
    return value;
  }
}

// Reduces contiguous elements. Element i goes into partial result i mod kPartials, whatever the
// width of the registers. The elements left over at the end are reduced separately and added last.
template <MathOp kOp, class E, int kPartials>
typename E::Value reduce_line(const std::byte* in, int64_t length) {
  using T = typename E::Value;
  constexpr int64_t kSize = sizeof(typename E::Stored);
  constexpr int N = std::min<int>(kRegisterBytes / sizeof(T), kPartials);
  constexpr int kVectors = kPartials / N;
  constexpr int kFewer = kPartials > 8 ? 8 : 1;
  if constexpr (kPartials > 1) {
    if (length < kPartials) return reduce_line<kOp, E, kFewer>(in, length);
  }
  std::array<Vec<T, N>, kVectors> partials;
#pragma GCC unroll 16
  for (int v = 0; v < kVectors; ++v) partials[v] = E::template load<N>(in + v * N * kSize);
  int64_t at = kPartials;
  for (; at + kPartials <= length; at += kPartials) {
#pragma GCC unroll 16
    for (int v = 0; v < kVectors; ++v) {
      partials[v] = combine<kOp>(partials[v], E::template load<N>(in + (at + v * N) * kSize));
    }
  }
#pragma GCC unroll 4
  for (int half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (int v = 0; v < half; ++v) partials[v] = combine<kOp>(partials[v], partials[v + half]);
  }
  const T result = fold_lanes<kOp>(partials[0]);
  if constexpr (kPartials > 1) {
    if (at < length)
      return combine<kOp>(result, reduce_line<kOp, E, kFewer>(in + at * kSize, length - at));
  }
  return result;
}

template <MathOp kOp, class E>
[[gnu::flatten]] void reduce_tile(std::byte* out, const std::byte* in, const AxisSplit& extents) {
  constexpr int64_t kSize = sizeof(typename E::Stored);
  constexpr int N = kRegisterBytes / sizeof(typename E::Value);
  const auto [outer, length, inner] = extents;
  for (int64_t o = 0; o < outer; ++o, in += length * inner * kSize, out += inner * kSize) {
    if (inner == 1) {
      E::store(out, reduce_line<kOp, E, 32>(in, length));
      continue;
    }
    for (int64_t i = 0; i < inner; i += N) {
      auto result = E::template load<N>(in + i * kSize);
      for (int64_t k = 1; k < length; ++k) {
        result = combine<kOp>(result, E::template load<N>(in + (k * inner + i) * kSize));
      }
      const auto encoded = E::encode(result);
      std::memcpy(out + i * kSize, &encoded, (inner - i < N ? inner - i : N) * kSize);
    }
  }
}

template <MathOp kOp, class E>
void scan_tile(std::byte* out, const std::byte* in, const AxisSplit& extents, bool reverse) {
  constexpr int64_t kSize = sizeof(typename E::Stored);
  const auto [outer, length, inner] = extents;
  const int64_t step = (reverse ? -inner : inner) * kSize;
  for (int64_t line = 0; line < outer * inner; ++line) {
    int64_t at =
        ((line / inner * length + (reverse ? length - 1 : 0)) * inner + line % inner) * kSize;
    auto running = E::template load<1>(in + at);
    E::store(out + at, running);
    for (int64_t k = 1; k < length; ++k) {
      at += step;
      running = combine<kOp>(running, E::template load<1>(in + at));
      E::store(out + at, running);
    }
  }
}

inline ReduceKernel reduce_kernel(MathOp op, DType dtype) {
  return with_op<ReduceKernel>(op, dtype, []<MathOp kOp, class E>(OpTag<kOp>, E) -> ReduceKernel {
    if constexpr (is_combiner(kOp)) return reduce_tile<kOp, E>;
    return nullptr;
  });
}

inline ScanKernel scan_kernel(MathOp op, DType dtype) {
  return with_op<ScanKernel>(op, dtype, []<MathOp kOp, class E>(OpTag<kOp>, E) -> ScanKernel {
    if constexpr (is_combiner(kOp)) return scan_tile<kOp, E>;
    return nullptr;
  });
}

}  // namespace
}  // namespace piton::simd
