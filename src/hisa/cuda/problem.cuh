// These structs present a request to the kernels: where a sequence's keys are, and which of them a
// query may attend to.
#pragma once

#include <cstdint>

#include "hisa/cuda/api.h"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

template <class T>
__host__ __device__ constexpr T ceil_div(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
__host__ __device__ constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

// A `Divisor` replaces division by a run-time constant with a multiplication and a shift. It is
// exact for dividends from 0 to 2^31 - 1.
class Divisor {
 public:
  explicit Divisor(int divisor) {
    while ((int64_t{1} << (shift_ - 31)) < divisor) ++shift_;
    factor_ = static_cast<uint32_t>((uint64_t{1} << shift_) / divisor + 1);
  }

  friend PITON_DEVICE int operator/(int value, const Divisor& divisor) {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(value)} * divisor.factor_ >>
                            divisor.shift_);
  }

 private:
  uint32_t factor_;
  int shift_ = 31;
};

// This adds to `Keys` the divisors and sizes that the host computes once for all threads.
struct KeyLayout : Keys {
  explicit KeyLayout(const Keys& keys)
      : Keys(keys),
        by_page(page_size),
        by_block(block_size),
        row_bytes(depth * (dtype == Dtype::kFp8 ? 1 : 2)),
        table_width(max_length / page_size),
        full_blocks(max_length / block_size) {}

  PITON_DEVICE int length_of(int sequence) const {
    return lengths == nullptr ? max_length : max(0, min(lengths[sequence], max_length));
  }

  PITON_DEVICE int start_of(int sequence) const { return starts == nullptr ? 0 : starts[sequence]; }

  PITON_DEVICE float* evenly_laid_means_of(int sequence) const {
    return means + int64_t{sequence} * full_blocks * depth;
  }

  PITON_DEVICE float* means_of(int sequence) const {
    if (first_rows == nullptr) return evenly_laid_means_of(sequence);
    return means + int64_t{first_rows[sequence]} * depth;
  }

  Divisor by_page;
  Divisor by_block;
  uint32_t row_bytes;
  int table_width;
  int full_blocks;
};

// A `Sequence` finds the keys of one sequence. Keys that are not paged count as one endless page.
struct Sequence {
  struct Place {
    uint32_t page;
    uint32_t slot;
  };

  PITON_DEVICE Sequence(const KeyLayout& keys, int index)
      : keys(keys),
        table(keys.page_table + int64_t{index} * keys.table_width),
        start(keys.start_of(index)) {}

  PITON_DEVICE bool is_paged() const { return keys.page_table != nullptr; }

  template <bool kPaged>
  PITON_DEVICE Place find(int token) const {
    if (!kPaged) return {0, static_cast<uint32_t>(start + token)};
    const int entry = token / keys.by_page;
    return {static_cast<uint32_t>(max(0, min(table[entry], keys.pages - 1))),
            static_cast<uint32_t>(token - entry * keys.page_size)};
  }

  PITON_DEVICE const char* key(Place place, uint32_t byte = 0) const {
    return keys.data + byte + uint64_t{place.page} * keys.page_stride_bytes +
           uint64_t{place.slot} * keys.row_bytes;
  }

  PITON_DEVICE float scale(Place place) const {
    if (keys.scales == nullptr) return 1.0F;
    return keys.scales[uint64_t{place.page} * keys.scale_page_stride + place.slot];
  }

  const KeyLayout& keys;
  const int32_t* table;
  int start;
};

// A view is the part of its sequence that one query may attend to. The query's candidates are the
// visible tokens of its kept blocks, in order.
struct View {
  int sequence;
  int seen;             // the number of visible tokens
  int last_block;       // -1 if no token is visible
  int candidates;       // the number of visible tokens in the kept blocks
  bool chooses_blocks;  // whether more than `top_m` blocks are visible
  bool needs_scores;    // false if all candidates are returned and their ranks are not wanted
};

// This is a request together with what the host derives from it. The kernels take it by value.
struct Problem {
  explicit Problem(const Request& request)
      : request(request),
        keys(request.keys),
        by_queries_per_sequence(request.count < keys.sequences ? 1
                                                               : request.count / keys.sequences),
        max_blocks(static_cast<int>(ceil_div<int64_t>(keys.max_length, keys.block_size))),
        max_candidates(round_up(request.top_m * keys.block_size, 32)),
        keeps_all_blocks(request.top_m >= max_blocks),
        listed_blocks(keeps_all_blocks ? 0 : request.top_m) {}

  // Returns the sequence of a query, or -1 if its entry in `query_sequences` is out of range.
  PITON_DEVICE int sequence_of(int query) const {
    if (request.query_sequences == nullptr) return query / by_queries_per_sequence;
    const int sequence = request.query_sequences[query];
    return sequence >= 0 && sequence < keys.sequences ? sequence : -1;
  }

  PITON_DEVICE View view_of(int query) const {
    const int64_t position = position_of(query);
    const int sequence = sequence_of(query);
    const int length = sequence < 0 ? 0 : keys.length_of(sequence);
    View view;
    view.sequence = max(sequence, 0);
    view.seen = position < 0 ? 0 : position < length ? static_cast<int>(position) + 1 : length;
    view.last_block = view.seen == 0 ? -1 : (view.seen - 1) / keys.by_block;
    view.chooses_blocks = view.last_block >= request.top_m;
    view.candidates = view.seen - max(view.last_block + 1 - request.top_m, 0) * keys.block_size;
    view.needs_scores = view.candidates > (request.ranks == nullptr ? request.top_k : 0);
    return view;
  }

  // Returns whether the choice of blocks depends on their scores. The first and the last block are
  // always kept, so with a `top_m` of 2 it does not.
  PITON_DEVICE bool scores_blocks(const View& view) const {
    return view.chooses_blocks && request.top_m > 2;
  }

  Request request;
  KeyLayout keys;
  Divisor by_queries_per_sequence;
  int max_blocks;
  int max_candidates;
  bool keeps_all_blocks;
  int listed_blocks;  // the length of a query's list of kept blocks

 private:
  PITON_DEVICE int64_t position_of(int query) const {
    if (request.positions == nullptr) return INT64_MAX;
    return request.position_dtype == Dtype::kInt64
               ? static_cast<const int64_t*>(request.positions)[query]
               : static_cast<const int32_t*>(request.positions)[query];
  }
};

}  // namespace piton::hisa::cuda
