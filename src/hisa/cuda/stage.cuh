// A `Stage` is a warpgroup's staging buffer: 16 KB of shared memory that the copy engine fills
// while the warpgroup computes.
#pragma once

#include <cstdint>

#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

// The buffer has two halves, and a different warp fetches each. Even quads (groups of four lanes)
// read their rows from the first half and odd quads from the second. The second half is offset by
// 64 bytes, so that the two use different banks.
class Stage {
 public:
  static constexpr int kHalfBytes = 8192;

  struct alignas(128) Memory {
    char rows[2 * kHalfBytes + 64];
    Mailbox mailbox;
  };

  // The thread block must synchronise after constructing its stages, and before using them.
  PITON_DEVICE Stage(Memory* memories, int warp)
      : memory_(memories[warp / 4]), warpgroup_(warp / 4), half_((warp + warp / 4 * 2) % 4) {
    if (half_ == 0 && is_elected()) memory_.mailbox.open(2);
  }

  // Returns which of the stage's `kCount` rows this thread reads as its row number `index`.
  template <int kCount>
  static PITON_DEVICE int row_of(int index) {
    return quad() % 2 * (kCount / 2) + row_in_half<kCount>(index);
  }

  template <int kCount>
  PITON_DEVICE const char* row(int index, uint32_t row_bytes) const {
    return half(quad() % 2) + row_in_half<kCount>(index) * row_bytes;
  }

  // A share is the rows that this warp fetches: its half of the `kCount` rows from `first`, cut off
  // at `end`.
  struct Share {
    int first;
    int count;
  };

  PITON_DEVICE bool fetches() const { return half_ < 2; }

  template <int kCount>
  PITON_DEVICE Share share(int first, int end) const {
    const int own_first = first + half_ * (kCount / 2);
    return {own_first, max(min(end - own_first, kCount / 2), 0)};
  }

  // A warp that fetches first announces its bytes, and then copies them in any number of parts.
  PITON_DEVICE void expect(uint32_t bytes) const {
    if (is_elected()) memory_.mailbox.expect(bytes);
  }

  PITON_DEVICE void copy(uint32_t offset, const void* from, uint32_t bytes) const {
    if (is_elected()) memory_.mailbox.copy(half(half_) + offset, from, bytes);
  }

  PITON_DEVICE void fetch_whole(const void* from, uint32_t bytes) const {
    expect(bytes);
    if (bytes != 0) copy(0, from, bytes);
  }

  // Waits for a fetch, and must be called once for each. Rows that were not fetched are undefined.
  PITON_DEVICE void wait() { memory_.mailbox.wait(round_++); }

  // Frees the buffer. The warpgroup calls this between its last read and the next fetch.
  PITON_DEVICE void release() const {
    hand_to_async_units();
    meet_at(kFirstWarpgroupBarrier + warpgroup_, kWarpgroupThreads);
  }

 private:
  static PITON_DEVICE int quad() { return lane() / 4; }

  template <int kCount>
  static PITON_DEVICE int row_in_half(int index) {
    return static_cast<int>(threadIdx.x / 32 % 4) * (kCount / 8) + 4 * index + quad() / 2;
  }

  PITON_DEVICE char* half(int index) const { return memory_.rows + index * (kHalfBytes + 64); }

  Memory& memory_;
  int warpgroup_;
  // This is the half that the warp fetches, or 2 or 3 if it fetches none. Each warpgroup picks
  // different warps, so that all four warp schedulers share the fetching.
  int half_;
  uint32_t round_ = 0;
};

}  // namespace piton::hisa::cuda
