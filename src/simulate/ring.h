// `Ring` is a first-in, first-out queue in a circular buffer. It grows when it is full and never
// shrinks, so the simulator's inner loop seldom allocates.
#pragma once

#include <cstdint>
#include <vector>

namespace piton::simulate {

template <class T>
class Ring {
 public:
  bool empty() const { return head_ == tail_; }
  uint32_t size() const { return tail_ - head_; }

  T& front() { return items_[head_ & mask_]; }
  void pop() { ++head_; }
  void clear() { head_ = tail_; }

  template <class Visit>
  void for_each(const Visit& visit) {
    for (uint32_t at = head_; at != tail_; ++at) visit(items_[at & mask_]);
  }

  void push(const T& item) {
    if (size() == mask_ + 1) [[unlikely]]
      grow();
    items_[tail_++ & mask_] = item;
  }

 private:
  [[gnu::noinline]] void grow() {
    std::vector<T> larger(items_.empty() ? 4 : 2 * items_.size());
    for (uint32_t i = 0; i < size(); ++i) larger[i] = items_[(head_ + i) & mask_];
    tail_ = size();
    head_ = 0;
    items_ = std::move(larger);
    mask_ = static_cast<uint32_t>(items_.size()) - 1;
  }

  std::vector<T> items_;
  uint32_t mask_ = UINT32_MAX;
  uint32_t head_ = 0;
  uint32_t tail_ = 0;
};

}  // namespace piton::simulate
