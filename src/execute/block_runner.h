// A `BlockRunner` runs one block at a time. It interleaves the block's cores as coroutines: each
// runs until it has to wait for another or has used up its time slice.
#pragma once

#include <memory>

#include "execute/executable.h"

namespace piton::execute {

class BlockRunner {
 public:
  // `Stuck` means that the block made no progress, and spins until another block changes GM.
  enum class Status { Done, Running, Stuck };

  void bind(const Executable& executable, LaunchState& launch);
  void start(int64_t block);
  // Gives each core one time slice, and appends their traces to `batch`. A slice is measured in
  // estimated work and not by a clock, so it is the same on every host.
  Status run_slice(buffer::TraceBatch& batch);

  int64_t block() const { return machines_[0].block; }
  // Returns the source lines at which the unfinished cores have yielded.
  std::vector<Loc> waiting_at() const;

 private:
  [[noreturn]] void report_deadlock() const;

  std::array<Machine, kMaxCoresInBlock> machines_;
  std::array<bool, kMaxCoresInBlock> is_done_{};
  size_t cores_ = 0;
  bool has_flags_ = false;  // whether `flags_` is used, even if only by a core that waits forever
  Arena workspace_;
  CrossFlags flags_;
};

// Formats a location as "line 7", or as "file:7" if its file is not that of `near`.
std::string line_of(Loc loc, Loc near);

// The pool recycles runners, so that their arenas are not allocated again for each launch. It is
// thread-safe.
class RunnerPool {
 public:
  using Runner = std::unique_ptr<BlockRunner>;

  Runner take(const Executable& executable, LaunchState& launch);
  void give_back(Runner runner);

 private:
  std::mutex mutex_;
  std::vector<Runner> spare_;
};

}  // namespace piton::execute
