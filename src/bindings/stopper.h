// Lets Python's signals, such as Ctrl-C, and the time limit stop a compile or a launch.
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

// Decides when one piece of work must stop. The work polls it, with or without holding the GIL.
class Stopper {
 public:
  // `work` is the word for the work in the error message. Work with no name has no time limit.
  explicit Stopper(std::string work = {});

  void restart_clock();
  // Runs pending signal handlers and throws what they raise. Throws OutOfTime if time is up.
  void check(Loc loc);

 private:
  using Clock = std::chrono::steady_clock;

  std::string work_;
  Loc latest_;
  unsigned interrupts_;  // the number of interrupts that it has already seen
  Clock::time_point started_;
  Clock::time_point handled_signals_;
};

// Makes the core poll a Stopper while this object lives. It can be used with `nb::call_guard`.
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
