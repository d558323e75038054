// Numbers a launch's accesses, and says which of them locks, counters and flags put in order.
//
// An access comes before whatever follows any acquire that comes after its program's next release.
// Which word each went through is not asked, so a chain of hand-overs is never taken for a race.
// Only launches that run in one fixed order can acquire, so only they change this object.
#pragma once

#include <vector>

#include "program/program.h"

namespace piton::check {

// A transfer, as one program runs it between two of its releases. None is 0.
using AccessId = uint32_t;
inline constexpr AccessId kMaxAccessId = (AccessId{1} << 31) - 1;

// It tells its program what others have done, which is how locks and flags are made.
inline bool acquires(const program::Instr& instr) {
  return instr.gm.is_volatile || (instr.op == program::Op::Atomic && instr.out);
}

class ProgramOrder {
 public:
  ProgramOrder(const program::Program& program, int64_t blocks);

  AccessId access(int64_t block, const program::Instr& transfer);
  void release(int64_t block);
  void acquire(int64_t block) { programs_[block].acquired = ++clock_; }

  const program::Instr& instr_of(AccessId id) const {
    return *transfers_[(id - 1) & ((1U << shift_) - 1)];
  }
  int64_t block_of(AccessId id) const {
    return programs_.empty() ? stretch_of(id) : stretches_[stretch_of(id)].block;
  }
  bool comes_before(AccessId earlier, AccessId later) const {
    const int64_t block = block_of(later);
    return block_of(earlier) == block ||
           (!programs_.empty() &&
            stretches_[stretch_of(earlier)].released < programs_[block].acquired);
  }

 private:
  static constexpr int64_t kNever = INT64_MAX;
  struct Stretch {
    int64_t block;
    int64_t released = kNever;
  };
  struct History {
    int64_t stretch = program::kNone;
    int64_t acquired = 0;
  };

  int64_t stretch_of(AccessId id) const { return (id - 1) >> shift_; }

  const program::Instr* code_;
  std::vector<const program::Instr*> transfers_;
  std::vector<int> number_of_;  // each instruction's place in `transfers_`
  int shift_ = 0;
  // Both stay empty where nothing acquires; a program is then one stretch.
  std::vector<History> programs_;
  std::vector<Stretch> stretches_;
  int64_t clock_ = 0;
};

}  // namespace piton::check
