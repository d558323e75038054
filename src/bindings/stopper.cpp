// Python runs signal handlers on its main thread alone. So that Ctrl-C also stops the work of other
// threads, a handler in front of Python's own counts the interrupts.
#include "bindings/stopper.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <limits>

namespace piton::bindings {
namespace {

using namespace nb::literals;
using Handler = void (*)(int);

constexpr std::chrono::milliseconds kSignalInterval{50};

std::atomic<double> limit_seconds = std::numeric_limits<double>::infinity();
// This thread's work is stopped when `time.monotonic` passes this value.
thread_local double deadline_seconds = std::numeric_limits<double>::infinity();
std::atomic<unsigned long> main_thread = 0;
std::atomic<unsigned> interrupts = 0;
std::atomic<Handler> pythons_handler = nullptr;

void count_interrupt(int number) {
  ++interrupts;
  pythons_handler.load()(number);
}

// Installs `count_interrupt` in front of Python's SIGINT handler. A call of `signal.signal` removes
// it again, so threads other than the main one repeat this call while they work.
void count_interrupts() {
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const Handler found = action.sa_handler;
  if ((action.sa_flags & SA_SIGINFO) != 0 || found == SIG_DFL || found == SIG_IGN) return;
  // Only the first handler found is wrapped. A later one may itself call `count_interrupt`, and
  // wrapping it would recurse forever.
  Handler known = nullptr;
  if (!pythons_handler.compare_exchange_strong(known, found) && known != found) return;
  action.sa_handler = count_interrupt;
  sigaction(SIGINT, &action, nullptr);
}

// Raises KeyboardInterrupt in this thread, unless the script has its own SIGINT handler. Such a
// script may want its threads to finish their work.
void raise_interrupt_if_default() {
  const nb::gil_scoped_acquire acquired;
  const nb::module_ signal = nb::module_::import_("signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return;
  PyErr_SetNone(PyExc_KeyboardInterrupt);
  throw nb::python_error();
}

}  // namespace

Stopper::Stopper(std::string work)
    : work_(std::move(work)),
      interrupts_(interrupts),
      started_(Clock::now()),
      handled_signals_(started_) {}

void Stopper::restart_clock() { started_ = Clock::now(); }

void Stopper::check(Loc loc) {
  if (loc.line != 0) latest_ = loc;
  const auto now = Clock::now();
  const bool is_main = PyThread_get_thread_ident() == main_thread;
  const unsigned count = interrupts;
  const bool was_interrupted = count != interrupts_;
  interrupts_ = count;
  if (was_interrupted && !is_main) raise_interrupt_if_default();
  if (now - handled_signals_ >= kSignalInterval) {
    if (is_main) {
      const nb::gil_scoped_acquire acquired;
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    } else {
      count_interrupts();
    }
    handled_signals_ = Clock::now();
  }
  if (std::chrono::duration<double>(now.time_since_epoch()).count() > deadline_seconds)
    throw OutOfTime(latest_, "it ran past the time that its check may take");
  const double limit = limit_seconds;
  if (!work_.empty() && std::chrono::duration<double>(now - started_).count() > limit) {
    throw OutOfTime(latest_, cat("the ", work_, " was stopped on this line, at the time limit of ",
                                 limit, " s"));
  }
}

WithoutGil::~WithoutGil() {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    while (true) pause();
  }
}

void bind_stopper(nb::module_& module) {
  main_thread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] { main_thread = PyThread_get_thread_ident(); });

  module.def("count_interrupts", count_interrupts);
  module.def("set_time_limit", [](double seconds) { limit_seconds = seconds; });
  module.def("set_deadline",
             [](double seconds) { return std::exchange(deadline_seconds, seconds); });
  nb::class_<Stopper>(module, "Stopper")
      .def(nb::init<std::string>(), "work"_a = "")
      .def(
          "check",
          [](Stopper& self, std::string_view file, int line) { self.check(Loc::at(file, line)); },
          "file"_a = "", "line"_a = 0);
}

}  // namespace piton::bindings
