// 64 block means in one warpgroup's registers, to be scored for any number of queries.
//
// Means are fp32, and rounding them to the queries' type would change which blocks win. So each is
// written as a sum of terms of that type, whose products add up in one accumulator.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/queries.cuh"

namespace piton::hisa::cuda {

constexpr int kMeansPerTile = 64;

template <class F>
class MeanLoad {
 public:
  static constexpr int kPairs = kDepth / 8;

  // The mean of the tile whose score this thread ends up with.
  static PITON_DEVICE int own_mean() { return mean_of(lane() % 2); }
  static PITON_DEVICE bool owns_mean() { return lane() % 4 < 2; }

  // Rows of `means` past `last` repeat it.
  PITON_DEVICE MeanLoad(const float* means, int depth, int first, int last) {
    constexpr int kPerPiece = 16 / F::kElementBytes;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float* source = means + int64_t{min(first + mean_of(row), last)} * depth;
#pragma unroll
      for (int i = 0; i < 2 * kPairs; i += 4) {
        const int column = (i / kPerPiece * 4 + lane() % 4) * kPerPiece + i % kPerPiece;
        const float4 four =
            column < depth ? *reinterpret_cast<const float4*>(source + column) : float4{};
        pairs[row][i / 2] = {four.x, four.y};
        pairs[row][i / 2 + 1] = {four.z, four.w};
      }
    }
  }

  float2 pairs[2][kPairs];

 private:
  static PITON_DEVICE int mean_of(int row) {
    return static_cast<int>(threadIdx.x / 32 % 4) * 16 + 8 * row + lane() / 4;
  }
};

template <class F>
class MeanTile {
 public:
  PITON_DEVICE explicit MeanTile(const MeanLoad<F>& load) {
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const int shift = excess_exponent(load.pairs[row]);
      if (row == 0 || lane() % 2 == 1) scale_ = power_of_two(shift);
      split(load.pairs[row], power_of_two(-shift), row);
    }
  }

  // The rank of `own_mean`. The whole warpgroup calls it.
  PITON_DEVICE Rank score(const SharedQueries<F>& queries, int query, int heads) const {
    Products<F> products;
    wgmma_fence();
    // The smallest first, since the accumulator drops what lies far below its largest addend.
#pragma unroll
    for (int term = kTerms - 1; term >= 0; --term) {
      queries.multiply(products, terms_[term], query, term < kTerms - 1);
    }
    wgmma_commit();
    const auto weights = queries.weights(query);
    wgmma_wait<0>(products);
    return rank_of(sum_quad(queries.sum_heads(products, weights, heads)), scale_);
  }

 private:
  // That keeps 12 bits in fp8, about what its accumulator holds; 22 in fp16, and 24 in bf16.
  static constexpr int kTerms = F::kDtype == Dtype::kFp16 ? 2 : 3;
  using Row = float2[MeanLoad<F>::kPairs];

  static PITON_DEVICE float power_of_two(int exponent) {
    return __int_as_float((127 + exponent) << 23);
  }

  // How far to shift a row down so that its largest element lies near the top of the type's range.
  static PITON_DEVICE int excess_exponent(const Row& row) {
    if constexpr (F::kDtype == Dtype::kBf16) return 0;
    float2 largest = {};
#pragma unroll
    for (const float2& pair : row) {
      largest = {fmaxf(largest.x, fabsf(pair.x)), fmaxf(largest.y, fabsf(pair.y))};
    }
    int exponent = __float_as_int(fmaxf(largest.x, largest.y)) >> 23;
    exponent = max(exponent, __shfl_xor_sync(kAllLanes, exponent, 1));
    exponent = max(exponent, __shfl_xor_sync(kAllLanes, exponent, 2));
    return max(exponent - 127 - (F::kIsFp8 ? 7 : 14), -126);
  }

  // What is left of `value` after `term`. An infinity is all in its first term.
  static PITON_DEVICE float rest(float value, float term) {
    return !F::kIsFp8 && value == term ? 0.0F : value - term;
  }

  PITON_DEVICE void split(const Row& values, float factor, int row) {
    constexpr int kPairsPerWord = kPerWord<F::kDtype> / 2;
#pragma unroll
    for (int i = 0; i < MeanLoad<F>::kPairs; ++i) {
      float2 left = {values[i].x * factor, values[i].y * factor};
#pragma unroll
      for (Tile<F>& term : terms_) {
        const uint32_t bits = pack_pair<F::kDtype>(left);
        uint32_t& word = term.word(row, i / kPairsPerWord / 4, i / kPairsPerWord % 4);
        word = i % kPairsPerWord == 0 ? bits : word | bits << 16;
        const float2 taken = unpack_pair<F::kDtype>(bits);
        left = {rest(left.x, taken.x), rest(left.y, taken.y)};
      }
    }
  }

  Tile<F> terms_[kTerms];
  float scale_;
};

}  // namespace piton::hisa::cuda
