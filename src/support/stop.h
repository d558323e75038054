// Lets Ctrl-C or a time limit stop long work.
//
// The caller installs a check on its thread. The work calls `stop_point` every few milliseconds,
// which runs the check, and the check throws if the work must stop.
#pragma once

#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "support/source.h"

namespace piton {

// Runs this thread's check. `loc` is the source line that the work has reached, if it has one.
void stop_point(Loc loc = {});

// Installs a check on this thread for as long as the object lives.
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

// Makes all the threads of a parallel region stop when the thread that made this object does.
class TeamStop {
 public:
  TeamStop();

  // Every thread of the region, the owner too, holds the result while it works, and catches what
  // its stop points throw.
  [[nodiscard]] StopCheck join();
  // Throws what stopped the owner, if anything did. Call it after the region.
  void rethrow() const;

 private:
  void check(Loc loc);

  const std::thread::id owner_ = std::this_thread::get_id();
  const StopCheck* const owners_check_;
  std::mutex mutex_;  // guards the members below
  Loc latest_;        // the last line that any thread has reached
  std::exception_ptr cause_;
};

}  // namespace piton
