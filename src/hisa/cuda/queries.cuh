// Queries in shared memory, as the B operand of `wgmma`, and the sum over their heads.
//
// Keys are the A operand, and go from unswizzled shared memory to registers, 16 bytes at a time.
// That hands each thread other columns than `wgmma` expects. A dot product does not care, so long
// as the query has the same order: the 4 x 4 words of each 64 bytes of a query are transposed to
// match.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

constexpr int kDepth = 128;

// The operands' type and the number of heads that a kernel is built for. Less is padded with zeros.
template <Dtype kOperand, int kMaxHeads, bool kHoldsFp8 = kOperand == Dtype::kFp8>
struct Format {
  // A 16-bit format that holds these values exactly.
  using Wide = Format<kOperand == Dtype::kFp8 ? Dtype::kBf16 : kOperand, kMaxHeads, kHoldsFp8>;

  static constexpr bool kHasInfinity = !kHoldsFp8;
  static constexpr Dtype kDtype = kOperand;
  static constexpr bool kIsFp8 = kDtype == Dtype::kFp8;
  static constexpr int kHeads = kMaxHeads;
  static constexpr int kElementBytes = kIsFp8 ? 1 : 2;
  static constexpr int kRowBytes = kDepth * kElementBytes;
  static constexpr int kQueryBytes = kHeads * kRowBytes;
  static constexpr int kSteps = kRowBytes / 32;   // `wgmma`s in one product
  static constexpr int kPieces = kRowBytes / 64;  // 16-byte loads of a row by one thread
};

// A thread's part of 64 rows. The four lanes of a quad share two rows, eight apart.
template <class F>
struct Tile {
  PITON_DEVICE uint32_t& word(int row, int piece, int index) {
    return steps[2 * piece + index / 2][2 * (index % 2) + row];
  }

  PITON_DEVICE void set(int row, int piece, uint4 words) {
    word(row, piece, 0) = words.x;
    word(row, piece, 1) = words.y;
    word(row, piece, 2) = words.z;
    word(row, piece, 3) = words.w;
  }

  uint32_t steps[F::kSteps][4];
};

// A thread's part of [64 rows, heads]: two rows, and a quarter of the heads.
template <class F>
using Products = float[F::kHeads / 2];

template <class F>
class SharedQueries {
 public:
  static constexpr int kAlignment = 1024;
  static constexpr int kBytesEach = F::kQueryBytes + F::kHeads * sizeof(float);

  struct Weights {
    float values[F::kHeads / 4];
  };

  PITON_DEVICE SharedQueries(char* rows, float* weights) : rows_(rows), weights_(weights) {}

  // Rows count through the heads of all queries, and a chunk is 16 bytes of one.
  static constexpr int kRowChunks = F::kRowBytes / 16;

  // Null for padding.
  static PITON_DEVICE const char* find_chunk(const Request& request, int first_query, int row,
                                             int chunk) {
    const int row_bytes = request.keys.depth * F::kElementBytes;
    if (row % F::kHeads >= request.heads || 16 * chunk >= row_bytes) return nullptr;
    return request.queries + source_row(request, first_query, row) * row_bytes + 16 * chunk;
  }

  static PITON_DEVICE uint4 fetch_chunk(const char* chunk) {
    return chunk == nullptr ? uint4{} : stream_16_bytes(chunk);
  }

  static PITON_DEVICE float fetch_weight(const Request& request, int first_query, int row) {
    if (row % F::kHeads >= request.heads) return 0;
    return load_float(request.weights, request.weight_dtype, source_row(request, first_query, row));
  }

  // Where a chunk's first word goes. Its others go to the next three chunks, before the swizzle.
  static PITON_DEVICE uint32_t place_of(uint32_t row, uint32_t chunk) {
    return row / F::kHeads * F::kQueryBytes + chunk / 8 * kPanelBytes + row % F::kHeads * 128 +
           ((chunk & 4) ^ (row % 8)) * 16 + chunk % 4 * 4;
  }

  // After its last chunk, a thread calls `hand_to_async_units` and goes to a barrier.
  PITON_DEVICE void store_chunk(uint32_t place, uint4 words) const {
    const uint32_t values[] = {words.x, words.y, words.z, words.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) *reinterpret_cast<uint32_t*>(rows_ + (place ^ 16 * i)) = values[i];
  }

  // Head 8j + 2t + e goes where lane t of a quad finds it with 16-byte loads.
  PITON_DEVICE void store_weight(int row, float weight) const {
    weights_[(row & ~14) | (row & 6) << 1 | (row & 8) >> 2] = weight;
  }

  // Starts `products (+)= tile * query`, between a `wgmma_fence` and a `wgmma_commit`.
  PITON_DEVICE void multiply(Products<F>& products, const Tile<F>& tile, int query,
                             bool accumulate = false) const {
    // Within a cluster, the high bits of a shared address name the thread block.
    const uint32_t address = (shared_address(rows_) & 0x3FFFF) / 16;
#pragma unroll
    for (int step = 0; step < F::kSteps; ++step) {
      const int offset =
          query * (F::kQueryBytes / 16) + (step / 4 * kPanelBytes + step % 4 * 32) / 16;
      wgmma<F::kDtype>(products, tile.steps[step], swizzled_descriptor(address + offset),
                       accumulate || step > 0);
    }
  }

  PITON_DEVICE Weights weights(int query) const {
    Weights weights;
    const auto* source = reinterpret_cast<const float4*>(weights_ + query * F::kHeads) + lane() % 4;
#pragma unroll
    for (int i = 0; i < F::kHeads / 16; ++i) {
      const float4 four = source[4 * i];
      memcpy(weights.values + 4 * i, &four, sizeof four);
    }
    return weights;
  }

  // This thread's share of the scores of its two rows.
  static PITON_DEVICE float2 sum_heads(const Products<F>& products, const Weights& weights,
                                       int heads) {
    // An infinite key makes NaN of a head that is only padding.
    if (F::kHasInfinity && heads < F::kHeads) return sum_heads<true>(products, weights, heads);
    return sum_heads<false>(products, weights, heads);
  }

 private:
  // The swizzle spans 128 bytes, so a 16-bit query is two panels of columns.
  static constexpr int kPanelBytes = F::kHeads * 128;

  static PITON_DEVICE int64_t source_row(const Request& request, int first_query, uint32_t row) {
    return int64_t{first_query + static_cast<int>(row / F::kHeads)} * request.heads +
           row % F::kHeads;
  }

  template <bool kSkipPadding>
  static PITON_DEVICE float2 sum_heads(const Products<F>& products, const Weights& weights,
                                       int heads) {
    float sums[2] = {};
#pragma unroll
    for (int i = 0; i < F::kHeads / 4; ++i) {
      if (kSkipPadding && i / 2 * 8 + i % 2 >= heads - lane() % 4 * 2) continue;
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        const float product = products[i / 2 * 4 + 2 * row + i % 2];
        sums[row] = __fmaf_rn(max_keeping_nan(product, 0.0F), weights.values[i], sums[row]);
      }
    }
    return {sums[0], sums[1]};
  }

  char* rows_;
  float* weights_;
};

// Adds over the lanes that differ in `bit`: the lower gets the sum of x, the upper that of y.
PITON_DEVICE float split_sum(float2 shares, int bit) {
  const bool is_upper = (lane() & bit) != 0;
  return (is_upper ? shares.y : shares.x) +
         __shfl_xor_sync(kAllLanes, is_upper ? shares.x : shares.y, bit);
}

// Lane t of a quad gets the whole sum of row t % 2.
PITON_DEVICE float sum_quad(float2 shares) {
  const float half = split_sum(shares, 1);
  return half + __shfl_xor_sync(kAllLanes, half, 2);
}

// Lane t of a quad gets the whole sum of row t, of the four in two tiles.
PITON_DEVICE float sum_quad(float2 first, float2 second) {
  return split_sum({split_sum(first, 1), split_sum(second, 1)}, 2);
}

}  // namespace piton::hisa::cuda
