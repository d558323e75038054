// Numbers a launch's accesses, and says which of them locks, counters and flags put in order.
//
// A program releases by writing a word that others acquire. What it did before then precedes what
// any program does after a later acquire of that word, and so on through any chain of hand-overs.
// Only launches that run in one fixed order can acquire, so only they change these objects.
#pragma once

#include <unordered_map>
#include <vector>

#include "check/vector_clock.h"
#include "ir/buffer/program.h"

namespace piton::check {

// A transfer, as one program runs it between two of its releases. None is 0.
using AccessId = uint32_t;
inline constexpr AccessId kMaxAccessId = (AccessId{1} << 31) - 1;

// It tells its program what others have done, which is how locks and flags are made.
inline bool acquires(const buffer::Instr& instr) { return instr.attrs.sync != buffer::Sync::None; }

// Whether a read that merges and another access belong to one store, which holds a lock. The real
// compiler gives each such store a lock of its own.
bool share_lock(const buffer::Program& program, const buffer::Instr& one,
                const buffer::Instr& other);

// What has been released through the words of one tensor.
class Signals {
 public:
  void release(int64_t address, const VectorClock& clock);
  void acquire(int64_t address, VectorClock& clock) const;
  // A large tile stands for every word of its tensor, since following each would be too slow.
  void release_all(const VectorClock& clock);
  void acquire_all(VectorClock& clock) const { clock.join(through_any_); }

 private:
  std::unordered_map<int64_t, VectorClock> through_word_;
  VectorClock through_all_;
  VectorClock through_any_;
};

class ProgramOrder {
 public:
  ProgramOrder(const buffer::Program& program, int64_t blocks);

  AccessId access(int64_t block, const buffer::Instr& transfer);
  // Ends the program's current stretch of accesses, and returns all that it can hand on.
  const VectorClock& release(int64_t block);
  void acquire(int64_t block, const VectorClock& clock) { programs_[block].clock.join(clock); }
  void finish(int64_t block);

  const buffer::Program& program() const { return program_; }
  const buffer::Instr& instr_of(AccessId id) const {
    return *transfers_[(id - 1) & ((1U << shift_) - 1)];
  }
  int64_t block_of(AccessId id) const {
    return programs_.empty() ? stretch_of(id) : blocks_[stretch_of(id)];
  }
  // `later` is the access that is being made.
  bool comes_before(AccessId earlier, AccessId later) const {
    const int64_t block = block_of(later);
    return block_of(earlier) == block ||
           (!programs_.empty() &&
            stretch_of(earlier) < programs_[block].clock.at(block_of(earlier)));
  }

 private:
  // A program's entry in a clock is one more than the last of its stretches that is known to have
  // ended.
  struct History {
    static constexpr int64_t kNoStretch = -1;
    int64_t stretch = kNoStretch;
    VectorClock clock;
  };

  int64_t stretch_of(AccessId id) const { return (id - 1) >> shift_; }

  const buffer::Program& program_;
  std::vector<const buffer::Instr*> transfers_;
  std::vector<int> number_of_;  // each instruction's place in `transfers_`
  int shift_ = 0;
  // Both stay empty where nothing acquires; a program is then one stretch.
  std::vector<History> programs_;
  std::vector<int64_t> blocks_;  // of each stretch
};

}  // namespace piton::check
