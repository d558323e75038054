// Queries in shared memory, as the B operand of `wgmma`, and the sum over their heads.
//
// Keys are the A operand, and go straight from global memory to registers, 16 bytes at a time. That
// hands each thread other columns than `wgmma` expects. A dot product does not care, so long as the
// query has the same order: the 4 x 4 words of each 64 bytes of a query are transposed to match.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

constexpr int kDepth = 128;

// The operands' type and the number of heads that a kernel is built for. Less is padded with zeros.
template <Dtype kOperand, int kMaxHeads>
struct Format {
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

  PITON_DEVICE SharedQueries(char* shared, int capacity)
      : rows_(shared), weights_(reinterpret_cast<float*>(shared + capacity * F::kQueryBytes)) {}

  // All threads call it. What it returns goes to `finish_load`, and they then meet at a barrier.
  template <int kThreads>
  PITON_DEVICE float start_load(const Request& request, int first, int count) const {
    const int row_bytes = request.keys.depth * F::kElementBytes;
    const int warp_index = warp();
#pragma unroll 1
    for (int query = 0; query < count; ++query) {
      const char* source = request.queries + int64_t{first + query} * request.heads * row_bytes;
      // A warp copies 128 bytes of one head.
#pragma unroll
      for (int first_line = 0; first_line < kLines; first_line += kThreads / 32) {
        const int line = first_line + warp_index;
        if (line >= kLines) break;
        const int head = line % F::kHeads;
        const int byte = line / F::kHeads * 128 + 4 * lane();
        const bool exists = head < request.heads && byte < row_bytes;
        const int chunk = (lane() / 16 * 4 + lane() % 4) ^ (head % 8);
        copy_word_async(
            rows_ + query * F::kQueryBytes + line * 128 + chunk * 16 + lane() / 4 % 4 * 4,
            source + (exists ? head * row_bytes + byte : 0), exists);
      }
    }
    return threadIdx.x < count * F::kHeads ? weight(request, first, threadIdx.x) : 0;
  }

  template <int kThreads>
  PITON_DEVICE void finish_load(const Request& request, int first, int count, float started) const {
    for (int row = threadIdx.x; row < count * F::kHeads; row += kThreads) {
      // Head 8j + 2t + e goes where lane t of a quad finds it with 16-byte loads.
      const int place = (row & ~14) | (row & 6) << 1 | (row & 8) >> 2;
      weights_[place] = row < kThreads ? started : weight(request, first, row);
    }
    wait_for_copies();
    publish_to_tensor_cores();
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
    // An infinite key makes NaN of a head that is only padding. There is no infinity in fp8.
    if (!F::kIsFp8 && heads < F::kHeads) return sum_heads<true>(products, weights, heads);
    return sum_heads<false>(products, weights, heads);
  }

 private:
  // The swizzle spans 128 bytes, so a 16-bit query is two panels of columns.
  static constexpr int kPanelBytes = F::kHeads * 128;

  static constexpr int kLines = F::kQueryBytes / 128;

  static PITON_DEVICE float weight(const Request& request, int first, int row) {
    const int head = row % F::kHeads;
    if (head >= request.heads) return 0;
    return load_float(request.weights, request.weight_dtype,
                      int64_t{first + row / F::kHeads} * request.heads + head);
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
