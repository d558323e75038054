// These classes hold block means in one warpgroup's registers, as the A operand of `wgmma`.
//
// Means are fp32, and rounding them to the queries' type would change which blocks win. Each mean
// is therefore split into a sum of terms of a narrow type, whose products are added up before the
// ReLU.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/queries.cuh"
#include "hisa/cuda/stage.cuh"

namespace piton::hisa::cuda {

// This is one thread's quarter of one mean. The four lanes of a quad hold the whole mean.
template <class F>
class Mean {
 public:
  // `source` may be in shared memory.
  PITON_DEVICE Mean(const float* source, int depth) {
    constexpr int kPerPiece = 16 / F::kElementBytes;
#pragma unroll
    for (int i = 0; i < 2 * kPairs; i += 4) {
      const int column = (i / kPerPiece * 4 + lane() % 4) * kPerPiece + i % kPerPiece;
      const float4 four =
          column < depth ? *reinterpret_cast<const float4*>(source + column) : float4{};
      pairs_[i / 2] = {four.x, four.y};
      pairs_[i / 2 + 1] = {four.z, four.w};
    }
  }

  // Scales the mean by a power of two, so that its largest element is near the top of the narrow
  // type's range. Returns the factor that undoes this.
  PITON_DEVICE float normalize() {
    if constexpr (F::kDtype == Dtype::kBf16) return 1;
    float2 largest = {};
#pragma unroll
    for (const float2& pair : pairs_) {
      largest = {fmaxf(largest.x, fabsf(pair.x)), fmaxf(largest.y, fabsf(pair.y))};
    }
    int exponent = __float_as_int(fmaxf(largest.x, largest.y)) >> 23;
    exponent = max(exponent, __shfl_xor_sync(kAllLanes, exponent, 1));
    exponent = max(exponent, __shfl_xor_sync(kAllLanes, exponent, 2));
    const int excess = max(exponent - 127 - (F::kIsFp8 ? 7 : 14), -126);
    const float factor = power_of_two(-excess);
#pragma unroll
    for (float2& pair : pairs_) pair = {pair.x * factor, pair.y * factor};
    return power_of_two(excess);
  }

  // Rounds the mean into a row of `tile` as the next term, and keeps the rounding error.
  PITON_DEVICE void take_term(Tile<F>& tile, int row) {
    constexpr int kPairsPerWord = kPerWord<F::kDtype> / 2;
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const uint32_t bits = pack_pair<F::kDtype>(pairs_[i]);
      uint32_t& word = tile.word(row, i / kPairsPerWord / 4, i / kPairsPerWord % 4);
      word = i % kPairsPerWord == 0 ? bits : word | bits << 16;
      const float2 taken = unpack_pair<F::kDtype>(bits);
      pairs_[i] = {rest(pairs_[i].x, taken.x), rest(pairs_[i].y, taken.y)};
    }
  }

 private:
  static constexpr int kPairs = kDepth / 8;

  static PITON_DEVICE float power_of_two(int exponent) {
    return __int_as_float((127 + exponent) << 23);
  }

  // Returns the rounding error. For an infinite value that is zero, and not the NaN of inf - inf.
  static PITON_DEVICE float rest(float value, float term) {
    return F::kHasInfinity && value == term ? 0.0F : value - term;
  }

  float2 pairs_[kPairs];
};

// A `MeanTile` holds 64 means, to be scored for many queries. Each term is a tile of its own, and
// their products add up in the accumulator.
template <class F>
class MeanTile {
 public:
  static constexpr int kMeans = 64;

  // Returns the mean of the tile whose score this thread receives.
  static PITON_DEVICE int own_mean() { return mean_of(lane() % 2); }
  static PITON_DEVICE bool owns_mean() { return lane() % 4 < 2; }

  // Loads the means from `first` on. Those past `last` are replaced with copies of the last.
  PITON_DEVICE MeanTile(const float* means, int depth, int first, int last) {
    const auto load = [&](int row) {
      return Mean<F>(means + int64_t{min(first + mean_of(row), last)} * depth, depth);
    };
    Mean<F> rows[] = {load(0), load(1)};
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const float scale = rows[row].normalize();
      if (row == 0 || lane() % 2 == 1) scale_ = scale;
#pragma unroll
      for (Tile<F>& term : terms_) rows[row].take_term(term, row);
    }
  }

  // Returns the rank of `own_mean` for one query. The whole warpgroup must call it.
  PITON_DEVICE Rank score(const SharedQueries<F>& queries, int query, int heads) const {
    Products<F> products;
    wgmma_fence();
    // The smallest term goes first, since the accumulator drops addends far below its largest.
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
  // This many terms keep 22 bits of a mean in fp16 and 24 in bf16. In fp8 they keep 12, which is
  // about the precision of the tensor cores' fp8 accumulator.
  static constexpr int kTerms = F::kDtype == Dtype::kFp16 ? 2 : 3;

  static PITON_DEVICE int mean_of(int row) {
    return static_cast<int>(threadIdx.x / 32 % 4) * 16 + 8 * row + lane() / 4;
  }

  Tile<F> terms_[kTerms];
  float scale_;
};

// A `MeanStrip` holds 32 means, to be scored for one query with low latency. A thread's two rows of
// one tile hold two terms of the same mean. `F` is a 16-bit format, since splitting a mean into
// such terms takes a third of the instructions that fp8 takes.
template <class F>
class MeanStrip {
 public:
  static constexpr int kMeans = 32;

  // Returns the mean whose score all four lanes of this thread's quad receive.
  static PITON_DEVICE int own_mean() { return Stage::row_of<kMeans>(0); }

  // A `Fetch` is this warp's part of the copy of a strip that starts at `first` and stops at `end`.
  struct Fetch {
    PITON_DEVICE Fetch(const Stage& stage, const float* means, int depth, int first, int end) {
      const Stage::Share share = stage.share<kMeans>(first, end);
      from = held(means + int64_t{share.first} * depth);
      bytes = early(share.count * depth * sizeof(float));
    }

    PITON_DEVICE void start(const Stage& stage) const {
      if (stage.fetches()) stage.fetch_whole(from, bytes);
    }

    const float* from;
    uint32_t bytes;
  };

  // Reads the strip from the stage. The caller must have waited for the stage.
  PITON_DEVICE MeanStrip(const Stage& stage, int depth)
      : mean_(reinterpret_cast<const float*>(stage.row<kMeans>(0, depth * sizeof(float))), depth) {}

  PITON_DEVICE Rank score(const SharedQueries<F>& queries, int heads) {
    const float scale = mean_.normalize();
    Products<F> products;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      Tile<F> terms;
      mean_.take_term(terms, 0);
      mean_.take_term(terms, 1);
      wgmma_fence();
      queries.multiply(products, terms, 0, round > 0);
      wgmma_commit();
      wgmma_wait<0>(products);
    }
#pragma unroll
    for (int i = 0; i < F::kHeads / 2; i += 4) {
      products[i] += products[i + 2];
      products[i + 1] += products[i + 3];
    }
    const float share = queries.sum_heads(products, queries.weights(0), heads).x;
    return rank_of(sum_quad({share, share}), scale);
  }

 private:
  // Each round multiplies two terms. Two terms of bf16 keep 16 bits, which is enough for queries
  // that were fp8. True bf16 queries need a second round.
  static constexpr int kRounds = F::kDtype == Dtype::kBf16 && F::kHasInfinity ? 2 : 1;

  Mean<F> mean_;
};

}  // namespace piton::hisa::cuda
