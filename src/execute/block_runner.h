// Runs one block at a time: its cores take turns, each until it needs another or has had its share.
#pragma once

#include <memory>

#include "execute/executable.h"

namespace piton::execute {

class BlockRunner {
 public:
  enum class Status { Done, Running, Stuck };

  void bind(const Executable& executable, LaunchState& launch);
  void start(int64_t block);
  // Runs a short slice, the same on any host, and appends what it traced to `batch`.
  Status run_slice(buffer::TraceBatch& batch);

  int64_t block() const { return machines_[0].block; }
  // Where its unfinished cores wait, once it is stuck.
  std::vector<Loc> waiting_at() const;

 private:
  [[noreturn]] void report_deadlock() const;

  std::array<Machine, kMaxCoresInBlock> machines_;
  std::array<bool, kMaxCoresInBlock> is_done_{};
  size_t cores_ = 0;
  bool has_flags_ = false;  // between cores, of which one side may be missing
  Arena workspace_;
  CrossFlags flags_;
};

// "line 7", or with its file if that is not the one of `near`.
std::string line_of(Loc loc, Loc near);

// Runners keep their arenas from launch to launch.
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
