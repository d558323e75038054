// This code loads queries into shared memory. All threads of the thread block take part, and must
// synchronise afterwards.
#pragma once

#include <cstdint>

#include "hisa/cuda/queries.cuh"

namespace piton::hisa::cuda {

// Loads `count` consecutive queries and their weights.
template <int kThreads, int kMaxCount, class F>
PITON_DEVICE void load_queries(const SharedQueries<F>& queries, const Request& request, int first,
                               int count) {
  constexpr int kInFlight = 14;
  constexpr int kChunks = SharedQueries<F>::kRowChunks;
  constexpr int kRowsAtOnce = kThreads / kChunks;
  const int rows = count * F::kHeads;
  const int chunk = threadIdx.x % kChunks;
  for (int base = threadIdx.x / kChunks; base < rows; base += kRowsAtOnce * kInFlight) {
    uint4 words[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      words[i] = queries.fetch_chunk(
          queries.find_chunk(request, first, min(base + i * kRowsAtOnce, rows - 1), chunk));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (const int row = base + i * kRowsAtOnce; row < rows) {
        queries.store_chunk(queries.place_of(row, chunk), words[i]);
      }
    }
  }
  float weights[ceil_div(kMaxCount * F::kHeads, kThreads)];
  int row = threadIdx.x;
#pragma unroll
  for (float& weight : weights) {
    weight = queries.fetch_weight(request, first, min(row, rows - 1));
    row += kThreads;
  }
  row = threadIdx.x;
#pragma unroll
  for (const float weight : weights) {
    if (row < rows) queries.store_weight(row, weight);
    row += kThreads;
  }
  hand_to_async_units();
}

// `QueryLoad` loads one query without its weights. It works in three steps (construct, `start` and
// `store`), so that the caller can do other work between them.
template <class F, int kThreads>
class QueryLoad {
 public:
  PITON_DEVICE QueryLoad(const Request& request, int query) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      sources_[i] = Queries::find_chunk(request, query, row(i), chunk());
      asm volatile("" : "+l"(sources_[i]));
      places_[i] = early(Queries::place_of(row(i), chunk()));
    }
    wide_place_ = early(SharedQueries<typename F::Wide>::place_of(row(0), 2 * chunk()));
  }

  PITON_DEVICE void start() {
#pragma unroll
    for (int i = 0; i < kEach; ++i) words_[i] = Queries::fetch_chunk(sources_[i]);
  }

  PITON_DEVICE void store(const SharedQueries<F>& queries,
                          const SharedQueries<typename F::Wide>& wide) const {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      const uint4 words = words_[i];
      queries.store_chunk(places_[i], words);
      if constexpr (F::kIsFp8) {
        wide.store_chunk(wide_place_, widen<Dtype::kBf16>({words.x, words.y}));
        wide.store_chunk(wide_place_ + 4, widen<Dtype::kBf16>({words.z, words.w}));
      }
    }
    hand_to_async_units();
  }

 private:
  using Queries = SharedQueries<F>;
  static constexpr int kEach = F::kQueryBytes / 16 / kThreads;

  static PITON_DEVICE int row(int i) { return (i * kThreads + threadIdx.x) / Queries::kRowChunks; }
  static PITON_DEVICE int chunk() { return threadIdx.x % Queries::kRowChunks; }

  const char* sources_[kEach];
  uint32_t places_[kEach];
  uint32_t wide_place_;
  uint4 words_[kEach];
};

}  // namespace piton::hisa::cuda
