// A warpgroup's 16 KB of shared memory, which the copy engine fills while the warpgroup computes.
#pragma once

#include <cstdint>

#include "hisa/cuda/problem.cuh"
#include "hisa/cuda/ptx.cuh"

namespace piton::hisa::cuda {

// It has two halves, each fetched by one warp. The rows of even quads come from the first and those
// of odd quads from the second, which lies 64 bytes askew so that they use different banks.
class Stage {
 public:
  static constexpr int kHalfBytes = 8192;

  struct alignas(128) Memory {
    char rows[2 * kHalfBytes + 64];
    Mailbox mailbox;
  };

  // A barrier must follow.
  PITON_DEVICE Stage(Memory* memories, int warp)
      : memory_(memories[warp / 4]), warpgroup_(warp / 4), half_((warp + warp / 4 * 2) % 4) {
    if (half_ == 0 && is_elected()) memory_.mailbox.open(2);
  }

  // Which of `kCount` rows a thread reads as its row `index`.
  template <int kCount>
  static PITON_DEVICE int row_of(int index) {
    return quad() % 2 * (kCount / 2) + row_in_half<kCount>(index);
  }

  template <int kCount>
  PITON_DEVICE const char* row(int index, uint32_t row_bytes) const {
    return half(quad() % 2) + row_in_half<kCount>(index) * row_bytes;
  }

  // The rows that this warp fetches, of first..first + kCount - 1 that lie below `end`.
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

  // A warp that fetches says how much, and then copies that in any number of parts.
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

  // Once for each fetch. Rows that were not fetched hold anything.
  PITON_DEVICE void wait() { memory_.mailbox.wait(round_++); }

  // Between the last read and the next fetch.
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
  int half_;  // it differs among warpgroups, so that all four schedulers share the fetching
  uint32_t round_ = 0;
};

}  // namespace piton::hisa::cuda
