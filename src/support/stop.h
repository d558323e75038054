// Stopping long work from outside it, as Ctrl-C and a time limit do.
//
// Whoever starts the work gives its thread a check. The work passes a stop point every few
// milliseconds, where the check runs and may throw.
#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "support/source.h"

namespace piton {

// `loc` is the line that the work has reached, if it has one.
void stop_point(Loc loc = {});

// This thread's check, for as long as the object lives.
class StopCheck {
 public:
  explicit StopCheck(std::function<void(Loc)> check);
  StopCheck(const StopCheck&) = delete;
  StopCheck& operator=(const StopCheck&) = delete;
  ~StopCheck();

  void operator()(Loc loc) const { check_(loc); }

 private:
  std::function<void(Loc)> check_;
  const StopCheck* outer_;
};

// Makes the threads of a parallel region stop with the leader, which is the one that made this.
class TeamStop {
 public:
  TeamStop();

  // Each member holds the result while it works, the leader too, and catches what is thrown.
  [[nodiscard]] StopCheck join();
  // Throws what stopped the leader, if anything did. For after the region.
  void rethrow() const;

 private:
  void check(Loc loc);

  const std::thread::id leader_ = std::this_thread::get_id();
  const StopCheck* const leaders_check_;
  std::mutex mutex_;  // guards the rest
  Loc latest_;        // for a leader that waits for the others
  std::exception_ptr cause_;
};

}  // namespace piton
