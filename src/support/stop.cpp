#include "support/stop.h"

#include <utility>

namespace piton {
namespace {

thread_local const StopCheck* current_check = nullptr;

struct OwnerStopped : std::exception {};

}  // namespace

void stop_point(Loc loc) {
  if (current_check != nullptr) (*current_check)(loc);
}

StopCheck::StopCheck(std::function<void(Loc)> check)
    : check_(std::move(check)), outer_(std::exchange(current_check, this)) {}

StopCheck::~StopCheck() { current_check = outer_; }

TeamStop::TeamStop() : owners_check_(current_check) {}

StopCheck TeamStop::join() {
  return StopCheck([this](Loc loc) { check(loc); });
}

void TeamStop::rethrow() const {
  if (cause_) std::rethrow_exception(cause_);
}

void TeamStop::check(Loc loc) {
  {
    const std::scoped_lock lock(mutex_);
    if (cause_) throw OwnerStopped();
    if (loc.line != 0) latest_ = loc;
    loc = latest_;
  }
  if (owners_check_ == nullptr || std::this_thread::get_id() != owner_) return;
  try {
    (*owners_check_)(loc);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    cause_ = std::current_exception();
    throw;
  }
}

}  // namespace piton
