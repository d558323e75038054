// This file is compiled once for each SIMD level. The macro PITON_LEVEL names the level.
#include <xsimd/xsimd.hpp>

#include "execute/simd/lanes.h"
#include "hisa/kernels.h"

namespace piton::hisa {
namespace {

using simd::Element;
using simd::load_bits;
using simd::Vec;

constexpr int kLanes = simd::kRegisterBytes / 4;
using Floats = Vec<float, kLanes>;

// These sizes make the accumulators fill 12 of 16 vector registers, or 24 of AVX-512's 32.
constexpr int kPanelRegisters = 2;
constexpr int kBlockRows = simd::kRegisterBytes == 64 ? 12 : 6;
constexpr int64_t kPanelHeads = int64_t{kPanelRegisters} * kLanes;
static_assert(kTileRows % kBlockRows == 0);

Floats multiply_add(Floats a, Floats b, Floats c) {
  using Fused = xsimd::batch<float>;
  return same_bits<Floats>(
      xsimd::fma(same_bits<Fused>(a), same_bits<Fused>(b), same_bits<Fused>(c)));
}

void store(float* to, Floats value) { std::memcpy(to, &value, sizeof value); }

// This loads fp8 e4m3 as fp32, with the same interface as `simd::Element`.
struct Fp8 {
  using Stored = uint8_t;

  template <int N>
  static Vec<float, N> load(const std::byte* from) {
    const auto bits = simd::convert<uint32_t>(load_bits<Vec<uint8_t, N>>(from));
    const auto magnitude = bits & 0x7fU;
    // A subnormal is converted through an integer, as arithmetic on subnormal floats is slow.
    const auto small = simd::convert<float>(same_bits<Vec<int32_t, N>>(magnitude)) * 0x1p-9F;
    const auto normal = (magnitude << 20) + (120U << 23);
    const auto number = magnitude < 8U ? same_bits<Vec<uint32_t, N>>(small) : normal;
    const auto value = magnitude == 0x7fU ? number | 0x7fc00000U : number;
    return same_bits<Vec<float, N>>(value | ((bits & 0x80U) << 24));
  }
};

template <class Source>
void widen_as(float* to, const std::byte* from, int64_t count) {
  constexpr int64_t kBytes = sizeof(typename Source::Stored);
  int64_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes)
    store(to + i, Source::template load<kLanes>(from + i * kBytes));
  for (; i < count; ++i) to[i] = Source::template load<1>(from + i * kBytes);
}

void widen(float* to, const std::byte* from, int64_t count, Format format) {
  switch (format) {
    case Format::F32: return widen_as<Element<DType::F32>>(to, from, count);
    case Format::F16: return widen_as<Element<DType::F16>>(to, from, count);
    case Format::BF16: return widen_as<Element<DType::BF16>>(to, from, count);
    case Format::Fp8: return widen_as<Fp8>(to, from, count);
  }
}

// Adds one panel's weighted ReLU(q . k) to `totals`, for `kBlockRows` keys. Each SIMD lane is one
// head, so the keys need no transpose and the dot products stay in registers. Lanes from `heads` on
// are padding. They are masked, since zero times an infinite key would be NaN.
[[gnu::noinline]] void add_panel(Floats* totals, const float* keys, int64_t depth,
                                 const float* panel, const float* weights, int64_t heads) {
  Floats sums[kBlockRows][kPanelRegisters] = {};  // NOLINT(*-avoid-c-arrays): stays in registers
#pragma GCC unroll 4
  for (const float* end = keys + depth; keys != end; ++keys, panel += kPanelHeads) {
#pragma GCC unroll 12
    for (int i = 0; i < kBlockRows; ++i) {
      const auto key = simd::splat<Floats>(keys[i * depth]);
#pragma GCC unroll 2
      for (int64_t j = 0; j < kPanelRegisters; ++j)
        sums[i][j] = multiply_add(key, load_bits<Floats>(panel + j * kLanes), sums[i][j]);
    }
  }
  Floats lanes{};
  for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = static_cast<float>(lane);
#pragma GCC unroll 2
  for (int64_t j = 0; j < kPanelRegisters; ++j) {
    const auto is_padding = lanes >= static_cast<float>(heads - j * kLanes);
    const auto weight = load_bits<Floats>(weights + j * kLanes);
#pragma GCC unroll 12
    for (int i = 0; i < kBlockRows; ++i) {
      const Floats relu = ((sums[i][j] < 0) | is_padding) ? Floats{} : sums[i][j];
      totals[i] = multiply_add(relu, weight, totals[i]);
    }
  }
}

void score(float* scores, const float* tile, int64_t rows, const PackedQuery& query, Bytes next) {
  // A few cache lines are prefetched before each panel. Prefetching all of them at once would
  // stall on the CPU's limited miss buffers.
  constexpr int64_t kLineBytes = 64;
  const int64_t panels = (query.heads + kPanelHeads - 1) / kPanelHeads * (kTileRows / kBlockRows);
  const int64_t share = next.count / panels + 1;
  int64_t due = 0;
  int64_t fetched = 0;
  Floats totals[kTileRows] = {};  // NOLINT(*-avoid-c-arrays): no code shared between levels
  for (int64_t h = 0; h < query.heads; h += kPanelHeads) {
    for (int64_t i = 0; i < rows; i += kBlockRows) {
      due += share;
      for (; fetched < due && fetched < next.count; fetched += kLineBytes)
        __builtin_prefetch(next.data + fetched, 0, 2);
      add_panel(totals + i, tile + i * query.depth, query.depth, query.panels + h * query.depth,
                query.weights + h, query.heads - h);
    }
  }
  for (int64_t i = 0; i < rows; ++i)
    scores[i] = xsimd::reduce_add(same_bits<xsimd::batch<float>>(totals[i]));
}

void add_row(float* sum, const float* row, float scale, int64_t count) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes)
    store(sum + i, load_bits<Floats>(sum + i) + load_bits<Floats>(row + i) * scale);
  for (; i < count; ++i) sum[i] += row[i] * scale;
}

}  // namespace

#define PITON_DEFINE_HISA(level) \
  extern const Kernels kernels_##level{kPanelHeads, widen, score, add_row};
#define PITON_EXPAND_HISA(level) PITON_DEFINE_HISA(level)

PITON_EXPAND_HISA(PITON_LEVEL)

}  // namespace piton::hisa
