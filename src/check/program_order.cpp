#include "check/program_order.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace piton::check {

using program::kNone;

ProgramOrder::ProgramOrder(const program::Program& program, int64_t blocks)
    : code_(program.code.data()),
      programs_(std::ranges::any_of(program.code, acquires) ? blocks : 0) {
  for (const program::Instr& instr : program.code) {
    number_of_.push_back(static_cast<int>(transfers_.size()));
    if (instr.is_transfer()) transfers_.push_back(&instr);
  }
  while (transfers_.size() > size_t{1} << shift_) ++shift_;
}

AccessId ProgramOrder::access(int64_t block, const program::Instr& transfer) {
  if (!programs_.empty() && programs_[block].stretch == kNone) {
    programs_[block].stretch = std::ssize(stretches_);
    stretches_.push_back({block});
  }
  const int64_t stretch = programs_.empty() ? block : programs_[block].stretch;
  const int64_t id = 1 + (stretch << shift_) + number_of_[&transfer - code_];
  if (id > kMaxAccessId)
    fail(Fault::Limit, transfer.loc, "the launch has too many programs to check for races");
  return static_cast<AccessId>(id);
}

void ProgramOrder::release(int64_t block) {
  if (!programs_.empty() && programs_[block].stretch != kNone)
    stretches_[std::exchange(programs_[block].stretch, kNone)].released = ++clock_;
}

}  // namespace piton::check
