// What stops the core's work for Python: signals, and the time limit.
#pragma once

#include <chrono>
#include <string>

#include "bindings/bindings.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::bindings {

class OutOfTime : public Error {
 public:
  OutOfTime(Loc loc, const std::string& message) : Error(Fault::Limit, loc, message) {}
};

// Watches one piece of work, with or without the GIL.
class Stopper {
 public:
  // `work` names it in the error. Work with no name has no time limit.
  explicit Stopper(std::string work = {});

  void restart_clock();
  // Throws what a signal's handler raises, or OutOfTime.
  void check(Loc loc);

 private:
  using Clock = std::chrono::steady_clock;

  std::string work_;
  Loc latest_;
  unsigned interrupts_;  // as many as there had been when it was made
  Clock::time_point started_;
  Clock::time_point handled_signals_;
};

// For `nb::call_guard`.
struct Interruptible {
  explicit Interruptible(std::string work = {}) : stopper(std::move(work)) {}

  Stopper stopper;
  StopCheck check{[this](Loc loc) { stopper.check(loc); }};
};

struct Compiling : Interruptible {
  Compiling() : Interruptible("compile") {}
};

// Releases the GIL. Python ends a daemon thread that asks for it back during shutdown by unwinding
// its stack, which would abort the process, so such a thread sleeps here instead.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

void bind_stopper(nb::module_& module);

}  // namespace piton::bindings
