// Exact top-k by radix selection, for a team that is one warp, or the first warps of a thread
// block.
//
// There is no candidate buffer to overflow: each pass counts all ranks again, from registers if
// they fit in one chunk. The winners come out in ascending position, and ties go to the lower one.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

// A run of winners. It passes through shared memory so that neighbouring lanes write neighbours.
struct Winners {
  // Calls `visit(place, position)`; the places of all runs together are 0..wanted - 1. The last
  // may be visited again, which lets `kAtOnce` visits overlap with no branch between them.
  template <int kAtOnce, class Visit>
  PITON_DEVICE void for_each(Visit visit) const {
#pragma unroll 1
    for (int first = lane(); first < count; first += 32 * kAtOnce) {
#pragma unroll
      for (int step = 0; step < kAtOnce; ++step) {
        const int i = min(first + 32 * step, count - 1);
        visit(first_place + i, first_position + offsets[i]);
      }
    }
  }

  int first_place;
  int count;
  int first_position;
  const uint16_t* offsets;
};

// A team that is several warps, but not the whole thread block, needs a barrier of its own.
template <int kWarps, int kItems, int kDigitBits, int kBarrier = 0>
class Best {
 public:
  static constexpr int kThreads = 32 * kWarps;
  static constexpr int kItemsEach = kItems;

 private:
  static constexpr int kWarpSpan = 32 * kItems;
  static constexpr int kChunk = kWarps * kWarpSpan;
  static constexpr int kQuads = kItems / 4;
  static constexpr int kBins = 1 << kDigitBits;
  static constexpr int kBinsEach = kBins / kThreads;
  static_assert(kItems % 4 == 0 && kItems <= 32 && kBinsEach % 4 == 0);

 public:
  struct alignas(16) Scratch {
    union {
      uint32_t bins[kBins + 1];  // the last takes the ranks that are decided already
      uint16_t winners[kWarps][kWarpSpan];
    };
    uint4 found;
    uint32_t totals[2][kWarps];
  };

  // The team calls it, and meets at a barrier, before each selection.
  static PITON_DEVICE void prepare(Scratch& scratch) {
#pragma unroll
    for (int i = 0; i < kBinsEach / 4; ++i) own_bins(scratch)[i] = uint4{};
  }

  // `ranks` is aligned to 16 bytes and padded to that. `scratch` is in shared memory.
  PITON_DEVICE Best(Scratch& scratch, const Rank* ranks, int count)
      : scratch_(scratch), source_(ranks), count_(count), warp_(kWarps == 1 ? 0 : warp()) {}

  // Finds the best `wanted`, with 0 < wanted < count. Warps call `emit` with runs of them.
  template <class Emit>
  PITON_DEVICE void select(int wanted, Emit emit) {
    load(warp_ * kWarpSpan);
    const Cut cut = find_cut(wanted);
    uint32_t emitted = 0;
    uint32_t ties = 0;
    for_each_chunk([&](int first) {
      uint32_t taken = items_from(cut.least);
      if (cut.ties != 0) taken &= ~late_ties(taken, cut, ties);
      const Places places = places_of(taken);
      const uint32_t before = sum_of_earlier_warps(places.total, emitted);
      write_winners(taken, places);
      __syncwarp();
      emit(Winners{static_cast<int>(before), static_cast<int>(places.total), first,
                   scratch_.winners[warp_]});
      __syncwarp();
    });
  }

 private:
  // Ranks from `least` up win; but if `ties` is not zero, only that many of those equal to it.
  struct Cut {
    Rank least;
    uint32_t ties;
  };

  // Where a thread's marked items fall among its warp's.
  struct Places {
    uint32_t of_quad[kQuads];
    uint32_t total;
  };

  static PITON_DEVICE void meet() {
    if constexpr (kWarps == 1) {
      __syncwarp();
    } else if constexpr (kBarrier == 0) {
      __syncthreads();
    } else {
      meet_at(kBarrier, kThreads);
    }
  }

  // A lane's items come in quads, 128 apart. This counts from its first.
  static constexpr PITON_DEVICE int offset_of(int item) { return item / 4 * 128 + item % 4; }

  // Positions past the end get the lowest rank, and lose every tie.
  PITON_DEVICE void load(int first) {
    const Rank* source = source_ + first + 4 * lane();
    const auto load_quad = [&](int item) {
      const uint4 four = *reinterpret_cast<const uint4*>(source + offset_of(item));
      memcpy(ranks_ + item, &four, sizeof four);
    };
    if (first + kWarpSpan <= count_) {
#pragma unroll
      for (int i = 0; i < kItems; i += 4) load_quad(i);
      return;
    }
    const int left = count_ - first - 4 * lane();
#pragma unroll
    for (int i = 0; i < kItems; i += 4) {
      if (offset_of(i) < left) load_quad(i);
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) ranks_[i] = offset_of(i) < left ? ranks_[i] : 0;
  }

  // `visit` gets the position of this warp's first item. The first chunk is loaded before and
  // after.
  template <class Visit>
  PITON_DEVICE void for_each_chunk(Visit visit) {
    int chunk = 0;
#pragma unroll 1
    do {
      visit(chunk + warp_ * kWarpSpan);
      if (count_ <= kChunk) break;
      chunk = chunk + kChunk < count_ ? chunk + kChunk : 0;
      load(chunk + warp_ * kWarpSpan);
    } while (chunk != 0);
  }

  // The team's sum is added to `running`; the result counts from its old value.
  PITON_DEVICE uint32_t sum_of_earlier_warps(uint32_t own, uint32_t& running) {
    uint32_t earlier = running;
    if constexpr (kWarps == 1) {
      running += own;
    } else {
      // Two rows take turns, so one barrier is enough.
      uint32_t* totals = scratch_.totals[turn_ ^= 1];
      if (lane() == 0) totals[warp_] = own;
      meet();
      const uint32_t total = lane() < kWarps ? totals[lane()] : 0;
      earlier += __reduce_add_sync(kAllLanes, lane() < warp_ ? total : 0);
      running += __reduce_add_sync(kAllLanes, total);
    }
    return earlier;
  }

  // The first thread has the highest bins.
  static PITON_DEVICE int first_own_bin() {
    return kBins - (threadIdx.x % kThreads + 1) * kBinsEach;
  }
  static PITON_DEVICE uint4* own_bins(Scratch& scratch) {
    return reinterpret_cast<uint4*>(scratch.bins + first_own_bin());
  }

  PITON_DEVICE Cut find_cut(uint32_t wanted) {
    int shift = 32 - kDigitBits;
    count_in_bins(4, [&](Rank rank) { return rank >> shift; });
    uint4 bin = find_bin(wanted);
    Rank least = bin.x << shift;
#pragma unroll 1
    while (bin.y != bin.z) {
      if (shift == 0) return {least, bin.y};
      const uint32_t decided = 1U << shift;
      // The last digit may be short, and then leaves gaps between its bins.
      const int gap = max(kDigitBits - shift, 0);
      shift = max(shift - kDigitBits, 0);
      count_in_bins(4 << gap, [&](Rank rank) { return min(rank - least, decided) >> shift; });
      bin = find_bin(bin.y);
      least += bin.x >> gap << shift;
    }
    return {least, 0};
  }

  template <class Digit>
  PITON_DEVICE void count_in_bins(uint32_t step_bytes, Digit digit) {
    char* bins = reinterpret_cast<char*>(scratch_.bins);
    for_each_chunk([&](int first) {
      if (first >= count_) return;
#pragma unroll
      for (const Rank rank : ranks_)
        atomicAdd(reinterpret_cast<uint32_t*>(bins + digit(rank) * step_bytes), 1);
    });
    meet();
  }

  // {the bin of the last winner, the winners in it, its count}. It leaves the bins clear.
  PITON_DEVICE uint4 find_bin(uint32_t wanted) {
    uint32_t counts[kBinsEach];
    uint32_t own = 0;
#pragma unroll
    for (int i = 0; i < kBinsEach; i += 4) {
      const uint4 four = own_bins(scratch_)[i / 4];
      memcpy(counts + i, &four, sizeof four);
      own += four.x + four.y + four.z + four.w;
    }
    prepare(scratch_);
    uint32_t all = 0;
    uint32_t above = inclusive_warp_sum(own) - own;
    above += sum_of_earlier_warps(__reduce_add_sync(kAllLanes, own), all);
    if (above < wanted && wanted <= above + own) {
      uint4 found = {};
#pragma unroll
      for (int i = kBinsEach - 1; i >= 0; --i) {
        if (above < wanted) found = make_uint4(first_own_bin() + i, wanted - above, counts[i], 0);
        above += counts[i];
      }
      scratch_.found = found;
    }
    meet();
    return scratch_.found;
  }

  // A bit for each item whose rank is `least` or more.
  PITON_DEVICE uint32_t items_from(Rank least) const {
    uint32_t halves[2] = {};
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      asm("{.reg .pred p; setp.ge.u32 p, %1, %2; @p add.u32 %0, %0, %3;}"
          : "+r"(halves[i % 2])
          : "r"(ranks_[i]), "r"(least), "r"(1U << i));
    }
    return halves[0] | halves[1];
  }

  // A warp has at most 128 items in each quad, so four counts share one running sum.
  static PITON_DEVICE Places places_of(uint32_t items) {
    Places places = {};
#pragma unroll
    for (int first = 0; first < kQuads; first += 4) {
      constexpr int kAtOnce = kQuads < 4 ? kQuads : 4;
      uint32_t own = 0;
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) own += __popc(items & 15U << 4 * (first + i)) << 8 * i;
      const uint32_t earlier = inclusive_warp_sum(own) - own;
      const uint32_t totals = __reduce_add_sync(kAllLanes, own);
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        places.of_quad[first + i] = places.total + (earlier >> 8 * i & 255);
        places.total += totals >> 8 * i & 255;
      }
    }
    return places;
  }

  PITON_DEVICE void write_winners(uint32_t items, const Places& places) const {
    const uint32_t start = shared_address(scratch_.winners[warp_]);
    uint32_t address = 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (i % 4 == 0) address = start + 2 * places.of_quad[i / 4];
      asm volatile(
          "{.reg .pred p; setp.ne.u32 p, %1, 0; @p st.shared.u16 [%0], %2;"
          "@p add.u32 %0, %0, 2;}"
          : "+r"(address)
          : "r"(items & 1U << i), "r"(4 * lane() + offset_of(i))
          : "memory");
    }
  }

  // The items at the cut that come after its quota is full. `ties` counts those of earlier chunks.
  PITON_DEVICE uint32_t late_ties(uint32_t taken, Cut cut, uint32_t& ties) {
    const uint32_t equal = taken & ~items_from(cut.least + 1);  // no score has the very top rank
    const Places places = places_of(equal);
    const int quota = static_cast<int>(cut.ties - sum_of_earlier_warps(places.total, ties));
    uint32_t late = 0;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      uint32_t rest = equal & 15U << 4 * quad;
#pragma unroll 1
      for (int place = places.of_quad[quad]; place < quota && rest != 0; ++place) rest &= rest - 1;
      late |= rest;
    }
    return late;
  }

  Scratch& scratch_;
  const Rank* source_;
  int count_;
  int warp_;
  int turn_ = 0;
  Rank ranks_[kItems];
};

}  // namespace piton::hisa::cuda
