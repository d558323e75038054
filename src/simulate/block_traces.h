// Holds the traces that have arrived until the simulator has read them.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <vector>

#include "ir/buffer/trace.h"
#include "target/hardware.h"

namespace piton::simulate {

struct CoreTrace {
  std::vector<buffer::Word> words;
  size_t read = 0;
  bool is_complete = false;

  size_t unread() const { return words.size() - read; }
};

using BlockTrace = std::array<CoreTrace, kMaxCoresInBlock>;

// The traces of the blocks that have not started, in order.
class WaitingBlocks {
 public:
  int64_t next() const { return first_; }
  size_t words() const { return words_; }
  bool has_next() const { return !waiting_.empty() && waiting_.front(); }
  const BlockTrace* find(int64_t block) const {
    return block - first_ < std::ssize(waiting_) ? waiting_[block - first_].get() : nullptr;
  }

  // Returns the trace that `more` words are about to be added to.
  BlockTrace& grow(int64_t block, size_t more) {
    words_ += more + 1;
    while (block - first_ >= std::ssize(waiting_)) waiting_.emplace_back();
    std::unique_ptr<BlockTrace>& trace = waiting_[block - first_];
    if (trace) return --words_, *trace;
    if (spare_.empty()) return *(trace = std::make_unique<BlockTrace>());
    trace = std::move(spare_.back());
    spare_.pop_back();
    return *trace;
  }

  // Exchanges a trace that is finished with for the next block's.
  void take_next(std::unique_ptr<BlockTrace>& trace, size_t cores) {
    if (trace) {
      for (size_t core = 0; core < cores; ++core) {
        CoreTrace& used = (*trace)[core];
        used.words.clear();
        used.read = 0;
        used.is_complete = false;
      }
      spare_.push_back(std::move(trace));
    }
    trace = std::move(waiting_.front());
    waiting_.pop_front();
    ++first_;
    --words_;
    for (size_t core = 0; core < cores; ++core) words_ -= (*trace)[core].words.size();
  }

 private:
  std::deque<std::unique_ptr<BlockTrace>> waiting_;
  std::vector<std::unique_ptr<BlockTrace>> spare_;
  int64_t first_ = 0;
  size_t words_ = 0;  // and one for each block
};

}  // namespace piton::simulate
