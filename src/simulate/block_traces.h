// These classes buffer the traces that the executor has delivered until the simulator reads them.
#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "ir/buffer/trace.h"
#include "target/hardware.h"

namespace piton::simulate {

// This is the part of one core's trace that has arrived so far.
struct CoreTrace {
  std::vector<buffer::Word> words;
  size_t read = 0;  // the index of the next word to read
  bool is_complete = false;

  size_t unread() const { return words.size() - read; }

  // Appends words. It first discards those already read if they fill more than half the buffer.
  void append(std::span<const buffer::Word> more) {
    if (read > unread()) {
      words.erase(words.begin(), words.begin() + static_cast<ptrdiff_t>(read));
      read = 0;
    }
    words.insert(words.end(), more.begin(), more.end());
  }
};

using BlockTrace = std::array<CoreTrace, kMaxCoresInBlock>;

// This queue holds the traces of the blocks that the simulator has not started, in block order.
// Traces may arrive in any order, so it can have gaps. It recycles the buffers of finished blocks.
class PendingBlocks {
 public:
  // Returns the number of the next block to start.
  int64_t next() const { return first_; }
  size_t words() const { return words_; }
  bool has_next() const { return !pending_.empty() && pending_.front(); }
  const BlockTrace* find(int64_t block) const {
    return block - first_ < std::ssize(pending_) ? pending_[block - first_].get() : nullptr;
  }

  // Returns the trace of a block, to which the caller is about to append `more` words.
  BlockTrace& grow(int64_t block, size_t more) {
    words_ += more;
    while (block - first_ >= std::ssize(pending_)) pending_.emplace_back();
    std::unique_ptr<BlockTrace>& trace = pending_[block - first_];
    if (trace) return *trace;
    ++words_;
    if (spare_.empty()) {
      trace = std::make_unique<BlockTrace>();
    } else {
      trace = std::move(spare_.back());
      spare_.pop_back();
    }
    return *trace;
  }

  // Replaces `trace`, which is null or fully read, with the trace of the next block.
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
    trace = std::move(pending_.front());
    pending_.pop_front();
    ++first_;
    --words_;
    for (size_t core = 0; core < cores; ++core) words_ -= (*trace)[core].words.size();
  }

 private:
  std::deque<std::unique_ptr<BlockTrace>> pending_;
  std::vector<std::unique_ptr<BlockTrace>> spare_;
  int64_t first_ = 0;
  size_t words_ = 0;  // the words held, plus one for each block so that empty traces count too
};

}  // namespace piton::simulate
