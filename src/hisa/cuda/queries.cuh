// `SharedQueries` keeps queries in shared memory as the B operand of `wgmma`, and sums the products
// over their heads.
//
// Keys are the A operand. They go from unswizzled shared memory to registers 16 bytes at a time,
// which gives each thread different columns than `wgmma` expects. A dot product is unaffected as
// long as the query's columns are permuted in the same way. So the 4 x 4 words in each 64 bytes of
// a query are stored transposed.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

constexpr int kDepth = 128;

// A format is the operand type and the number of heads that a kernel is compiled for. Queries with
// fewer heads or a smaller depth are padded with zeros.
template <Dtype kOperand, int kMaxHeads, bool kHoldsFp8 = kOperand == Dtype::kFp8>
struct Format {
  // This is a 16-bit format that represents the same values exactly.
  using Wide = Format<kOperand == Dtype::kFp8 ? Dtype::kBf16 : kOperand, kMaxHeads, kHoldsFp8>;

  static constexpr bool kHasInfinity = !kHoldsFp8;
  static constexpr Dtype kDtype = kOperand;
  static constexpr bool kIsFp8 = kDtype == Dtype::kFp8;
  static constexpr int kHeads = kMaxHeads;
  static constexpr int kElementBytes = kIsFp8 ? 1 : 2;
  static constexpr int kRowBytes = kDepth * kElementBytes;
  static constexpr int kQueryBytes = kHeads * kRowBytes;
  static constexpr int kSteps = kRowBytes / 32;   // the `wgmma` instructions in one product
  static constexpr int kPieces = kRowBytes / 64;  // the 16-byte loads of one thread from one row
};

// This is one thread's part of an A operand of 64 rows. The four lanes of a quad share two rows,
// which are eight apart.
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

// This is one thread's part of the accumulator [64 rows, heads]: a quarter of the heads of two
// rows.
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

  // A row is one head of one query, numbered through all queries. A chunk is 16 bytes of a row.
  static constexpr int kRowChunks = F::kRowBytes / 16;

  // Returns the address of a chunk in global memory, or null if the chunk is padding.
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

  // Returns the offset in shared memory of a chunk's first word. Before swizzling, its other three
  // words go to the same position in the next three chunks.
  static PITON_DEVICE uint32_t place_of(uint32_t row, uint32_t chunk) {
    return row / F::kHeads * F::kQueryBytes + chunk / 8 * kPanelBytes + row % F::kHeads * 128 +
           ((chunk & 4) ^ (row % 8)) * 16 + chunk % 4 * 4;
  }

  // Stores a chunk. After its last chunk, a thread must call `hand_to_async_units` and synchronise.
  PITON_DEVICE void store_chunk(uint32_t place, uint4 words) const {
    const uint32_t values[] = {words.x, words.y, words.z, words.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) *reinterpret_cast<uint32_t*>(rows_ + (place ^ 16 * i)) = values[i];
  }

  // Stores a head's weight. Lane t of a quad needs the heads 8j + 2t and 8j + 2t + 1, so the
  // weights are permuted for it to read them with 16-byte loads.
  PITON_DEVICE void store_weight(int row, float weight) const {
    weights_[(row & ~14) | (row & 6) << 1 | (row & 8) >> 2] = weight;
  }

  // Starts `products (+)= tile * query`, between a `wgmma_fence` and a `wgmma_commit`.
  PITON_DEVICE void multiply(Products<F>& products, const Tile<F>& tile, int query,
                             bool accumulate = false) const {
    // In a cluster, the high bits of a shared address name the thread block, so they are masked.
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

  // Returns this thread's partial sums of weight * ReLU(product) for its two rows.
  static PITON_DEVICE float2 sum_heads(const Products<F>& products, const Weights& weights,
                                       int heads) {
    // An infinite key gives NaN in a head that is only padding, so those heads must be skipped.
    if (F::kHasInfinity && heads < F::kHeads) return sum_heads<true>(products, weights, heads);
    return sum_heads<false>(products, weights, heads);
  }

 private:
  // The swizzle spans 128 bytes, so a 16-bit query is stored as two panels of columns.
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

// Adds across the two lanes whose numbers differ in `bit`. The lower lane gets the sum of their x,
// and the upper lane the sum of their y.
PITON_DEVICE float split_sum(float2 shares, int bit) {
  const bool is_upper = (lane() & bit) != 0;
  return (is_upper ? shares.y : shares.x) +
         __shfl_xor_sync(kAllLanes, is_upper ? shares.x : shares.y, bit);
}

// Adds up a quad's partial sums. Lane t of the quad gets the total of row t % 2.
PITON_DEVICE float sum_quad(float2 shares) {
  const float half = split_sum(shares, 1);
  return half + __shfl_xor_sync(kAllLanes, half, 2);
}

// Adds up a quad's partial sums of the four rows in two tiles. Lane t gets the total of row t.
PITON_DEVICE float sum_quad(float2 first, float2 second) {
  return split_sum({split_sum(first, 1), split_sum(second, 1)}, 2);
}

}  // namespace piton::hisa::cuda
