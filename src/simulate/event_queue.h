// This is the priority queue that orders the simulator's events by time.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace piton::simulate {

// `EventQueue` is a binary min-heap of small ids, ordered by time and then by id. A key is the bit
// pattern of the time with the id in its low bits, so one integer comparison orders two events.
// Times that agree in the first 34 bits of their mantissas count as equal.
class EventQueue {
 public:
  static constexpr int kIdBits = 18;

  bool empty() const { return keys_.empty(); }
  uint32_t next() const { return keys_[0] & kIdMask; }

  double next_time() const { return std::bit_cast<double>(keys_[0] | kIdMask); }

  void push(double time, uint32_t id) {
    keys_.emplace_back();
    sift_up(keys_.size() - 1, (std::bit_cast<uint64_t>(time) & ~kIdMask) | id);
  }

  void pop() {
    const size_t last = keys_.size() - 1;
    size_t hole = 0;
    for (size_t child = 1; child < last; child = 2 * hole + 1) {
      // Picks the smaller child without a branch, which would be mispredicted half of the time.
      child += keys_[child + 1] < keys_[child] ? 1 : 0;
      keys_[hole] = keys_[child];
      hole = child;
    }
    if (hole < last) sift_up(hole, keys_[last]);
    keys_.pop_back();
  }

 private:
  static constexpr uint64_t kIdMask = (uint64_t{1} << kIdBits) - 1;

  void sift_up(size_t hole, uint64_t key) {
    for (; hole > 0 && key < keys_[(hole - 1) / 2]; hole = (hole - 1) / 2)
      keys_[hole] = keys_[(hole - 1) / 2];
    keys_[hole] = key;
  }

  std::vector<uint64_t> keys_;
};

}  // namespace piton::simulate
