// This kernel computes block means. One thread block adds up one block of keys, in a fixed order,
// so the result is deterministic.
#include <algorithm>

#include "hisa/cuda/launch.cuh"
#include "hisa/cuda/numbers.cuh"

namespace piton::hisa::cuda {
namespace {

constexpr int kColumnsEach = 8;
constexpr int kThreadsPerRow = kDepth / kColumnsEach;
constexpr int kRowsAtOnce = 16;
constexpr int kThreads = kRowsAtOnce * kThreadsPerRow;
constexpr int kInFlight = 8;

template <Dtype kDtype>
PITON_DEVICE void add_tokens(float (&sums)[kColumnsEach], const Sequence& sequence, int first,
                             int end, int column) {
  constexpr int kWords = kColumnsEach / kPerWord<kDtype>;
  struct alignas(4 * kWords) Columns {
    uint32_t words[kWords];
  };
  Columns keys[kInFlight];
  float scales[kInFlight];
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    const int token = min(first + i * kRowsAtOnce, end - 1);
    const auto place =
        sequence.is_paged() ? sequence.find<true>(token) : sequence.find<false>(token);
    keys[i] = *reinterpret_cast<const Columns*>(sequence.key(place, column / kPerWord<kDtype> * 4));
    scales[i] = sequence.scale(place);
  }
#pragma unroll
  for (int i = 0; i < kInFlight; ++i) {
    if (first + i * kRowsAtOnce >= end) break;
#pragma unroll
    for (int j = 0; j < kColumnsEach; j += 2) {
      const uint32_t word = keys[i].words[j / kPerWord<kDtype>];
      const float2 pair = unpack_pair<kDtype>(word >> j % kPerWord<kDtype> * 8);
      sums[j] += pair.x * scales[i];
      sums[j + 1] += pair.y * scales[i];
    }
  }
}

template <Dtype kDtype>
__global__ void __launch_bounds__(kThreads)
    pool_blocks(const __grid_constant__ KeyLayout keys, int last_tokens) {
  __shared__ float shares[kRowsAtOnce][kDepth];
  const int row = threadIdx.x / kThreadsPerRow;
  const int column = threadIdx.x % kThreadsPerRow * kColumnsEach;
  let_next_kernel_start();
  wait_for_previous_kernel();
  const int length = keys.length_of(blockIdx.x);
  const Sequence sequence(keys, blockIdx.x);
  for (int block = max(length - last_tokens, 0) / keys.by_block + blockIdx.y;
       block < length / keys.by_block; block += gridDim.y) {
    float sums[kColumnsEach] = {};
    const int end = (block + 1) * keys.block_size;
    for (int token = block * keys.block_size + row; token < end && column < keys.depth;
         token += kRowsAtOnce * kInFlight) {
      add_tokens<kDtype>(sums, sequence, token, end, column);
    }
    memcpy(&shares[row][column], sums, sizeof sums);
    __syncthreads();
    if (threadIdx.x < keys.depth) {
      float sum = 0;
      for (const auto& share : shares) sum += share[threadIdx.x];
      keys.means_of(blockIdx.x)[int64_t{block} * keys.depth + threadIdx.x] =
          sum / static_cast<float>(keys.block_size);
    }
    __syncthreads();
  }
}

}  // namespace

void pool(const KeyLayout& keys, int last_tokens, cudaStream_t stream) {
  // The host does not know the sequences' lengths. The grid is capped at a size that fills the GPU
  // a few times over, and each thread block loops over any further blocks of keys.
  constexpr int kEnoughThreadBlocks = 8192;
  const int most_blocks = (last_tokens - 1) / keys.block_size + 1;
  const dim3 grid(keys.sequences, std::clamp(kEnoughThreadBlocks / keys.sequences, 1, most_blocks));
  const auto kernel = keys.dtype == Dtype::kFp8    ? pool_blocks<Dtype::kFp8>
                      : keys.dtype == Dtype::kFp16 ? pool_blocks<Dtype::kFp16>
                                                   : pool_blocks<Dtype::kBf16>;
  Launch(grid, kThreads, 0, stream)(kernel, keys, last_tokens);
}

}  // namespace piton::hisa::cuda
