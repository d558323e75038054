// `Best` is an exact top-k by radix selection. It is run by a team of threads, which is either one
// warp or the first warps of a thread block.
//
// Each pass builds a histogram of one digit of the ranks, and narrows down the rank of the k-th
// best. A pass reads all ranks again, from registers if they fit in one chunk, so there is no
// buffer of candidates that could overflow. The winners come out in ascending order of position,
// and ties go to the lower position.
#pragma once

#include <cstdint>

#include "hisa/cuda/numbers.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

// These are the winners that one warp found in one chunk. They pass through shared memory so that
// the final writes to global memory are coalesced.
struct Winners {
  // Calls `visit(place, position)`, where `place` is the winner's index in the whole result and
  // `position` its index in the input. The last winner may be visited more than once, which lets
  // `kAtOnce` visits overlap with no branch between them.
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

// Each thread holds `kItems` ranks at a time. A team that has several warps, but is not the whole
// thread block, must pass a named barrier of its own as `kBarrier`.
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
      uint32_t bins[kBins + 1];  // the last bin takes the ranks that an earlier pass has decided
      uint16_t winners[kWarps][kWarpSpan];
    };
    uint4 found;
    uint32_t totals[2][kWarps];
  };

  // Clears the histogram. Before each selection, the whole team calls this and then synchronises.
  static PITON_DEVICE void prepare(Scratch& scratch) {
#pragma unroll
    for (int i = 0; i < kBinsEach / 4; ++i) own_bins(scratch)[i] = uint4{};
  }

  // `ranks` must be aligned and padded to 16 bytes. `scratch` must be in shared memory.
  PITON_DEVICE Best(Scratch& scratch, const Rank* ranks, int count)
      : scratch_(scratch), source_(ranks), count_(count), warp_(kWarps == 1 ? 0 : warp()) {}

  // Finds the best `wanted` ranks, where 0 < wanted < count. Each warp calls `emit` with its
  // `Winners` of each chunk.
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
  // A cut is the threshold of the selection. All ranks from `least` up win, except that if `ties`
  // is not zero, only the first `ties` of those equal to `least` do.
  struct Cut {
    Rank least;
    uint32_t ties;
  };

  // This gives the index, among a warp's marked items, at which each of a thread's quads starts.
  struct Places {
    uint32_t of_quad[kQuads];
    uint32_t total;
  };

  // Synchronises the team.
  static PITON_DEVICE void meet() {
    if constexpr (kWarps == 1) {
      __syncwarp();
    } else if constexpr (kBarrier == 0) {
      __syncthreads();
    } else {
      meet_at(kBarrier, kThreads);
    }
  }

  // A lane's items come in quads: groups of four consecutive positions, which are 128 apart.
  // Returns the position of an item relative to the lane's first.
  static constexpr PITON_DEVICE int offset_of(int item) { return item / 4 * 128 + item % 4; }

  // Loads the warp's ranks from position `first`. Positions past the end get the lowest rank, and
  // lose every tie since they come last.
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

  // Loads each chunk in turn, and calls `visit` with the position of this warp's first item in it.
  // The first chunk must be loaded on entry, and is loaded again on return.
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

  // Returns `running` plus the `own` values of all earlier warps. Then adds the whole team's values
  // to `running`.
  PITON_DEVICE uint32_t sum_of_earlier_warps(uint32_t own, uint32_t& running) {
    uint32_t earlier = running;
    if constexpr (kWarps == 1) {
      running += own;
    } else {
      // Calls alternate between two rows of totals, so one barrier for each call is enough.
      uint32_t* totals = scratch_.totals[turn_ ^= 1];
      if (lane() == 0) totals[warp_] = own;
      meet();
      const uint32_t total = lane() < kWarps ? totals[lane()] : 0;
      earlier += __reduce_add_sync(kAllLanes, lane() < warp_ ? total : 0);
      running += __reduce_add_sync(kAllLanes, total);
    }
    return earlier;
  }

  // Each thread owns `kBinsEach` bins of the histogram. The first thread owns the highest.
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
      // The last digit may have fewer bits. Its bins are then spread out, with gaps between them.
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

  // Finds the bin that holds the last winner, and clears the histogram. Returns the bin's index as
  // x, the number of winners in it as y, and the number of all ranks in it as z.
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

  // Returns a mask with a bit for each of this thread's items whose rank is at least `least`.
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

  // Computes the prefix sums of the marked items. A warp has at most 128 items in each quad, so a
  // count fits in a byte, and four counts share one warp-wide sum.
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

  // Returns the mask of the items that tie at the cut but lose, because enough earlier items tie.
  // `ties` counts the tied items of earlier chunks.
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
