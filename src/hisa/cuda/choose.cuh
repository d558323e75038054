// These functions make HISA's two choices from the ranks: the blocks to keep, and the tokens to
// return.
#pragma once

#include <cstdint>

#include "hisa/cuda/best.cuh"
#include "hisa/cuda/problem.cuh"

namespace piton::hisa::cuda {

// Calls `keep(place, block)` for each of the `top_m` kept blocks, where `place` is its index among
// them in ascending order. Block 0 is always kept and has no rank, so `ranks[i]` is block i + 1's.
template <class Team, class Keep>
PITON_DEVICE void choose_blocks(typename Team::Scratch& scratch, const Rank* ranks, int top_m,
                                int last_block, Keep keep) {
  if (threadIdx.x % Team::kThreads == 0) {
    keep(0, 0);
    keep(top_m - 1, last_block);
  }
  if (top_m == 2) return;
  Team(scratch, ranks, last_block - 1).select(top_m - 2, [&](const Winners& winners) {
    winners.for_each<1>([&](int place, int position) { keep(place + 1, position + 1); });
  });
}

// Writes the query's row of the result, in ascending order. `kept` is in shared memory.
template <class Team>
PITON_DEVICE void choose_tokens(typename Team::Scratch& scratch, const Problem& problem, int query,
                                const View& view, const Rank* ranks, const int32_t* kept) {
  const Request& request = problem.request;
  const int64_t row = int64_t{query} * request.top_k;
  int32_t* indices = held(request.indices + row);
  const int shift = request.packed_indices != 0 ? problem.keys.start_of(view.sequence) : 0;
  const auto write_direct = [&](int place, int token) { indices[place] = token + shift; };
  const auto write_listed = [&](int place, int candidate) {
    const int slot = candidate / problem.keys.by_block;
    write_direct(place, candidate + (kept[slot] - slot) * problem.keys.block_size);
  };
  const auto write_rank = [&](int place, Rank rank) {
    request.ranks[row + place] = static_cast<int32_t>(rank ^ 0x80000000U);
  };

  if (view.candidates > request.top_k) {
    // At production size a quarter of the candidates win, so one round of this many visits usually
    // covers all of a warp's winners.
    constexpr int kAtOnce = Team::kItemsEach / 4 + 1;
    Team(scratch, ranks, view.candidates).select(request.top_k, [&](const Winners& winners) {
      if (view.chooses_blocks) {
        winners.for_each<kAtOnce>(write_listed);
      } else {
        winners.for_each<kAtOnce>(write_direct);
      }
      if (request.ranks == nullptr) return;
      winners.for_each<1>([&](int place, int candidate) { write_rank(place, ranks[candidate]); });
    });
    return;
  }
#pragma unroll 1
  for (int place = threadIdx.x; place < request.top_k; place += Team::kThreads) {
    const bool is_padding = place >= view.candidates;
    if (is_padding) {
      indices[place] = -1;
    } else if (view.chooses_blocks) {
      write_listed(place, place);
    } else {
      write_direct(place, place);
    }
    if (request.ranks != nullptr) write_rank(place, is_padding ? 0 : ranks[place]);
  }
}

}  // namespace piton::hisa::cuda
