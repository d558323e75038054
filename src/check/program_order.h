// `ProgramOrder` is the happens-before relation between the accesses of a launch's programs, as
// their locks, counters and flags in GM create it.
//
// A program releases by writing a word that others acquire. Everything that it did before the
// release happens before whatever another program does after a later acquire of that word, and the
// relation is transitive. A program's releases divide its run into segments, and vector clocks
// record which segments are known to have ended.
//
// Only launches that run in a fixed order, on one thread, can acquire. In any other launch these
// objects never change, so they need no lock.
#pragma once

#include <unordered_map>
#include <vector>

#include "check/vector_clock.h"
#include "ir/buffer/program.h"

namespace piton::check {

// An `AccessId` packs the number of a segment with that of a transfer instruction. 0 means no
// access.
using AccessId = uint32_t;
inline constexpr AccessId kMaxAccessId = (AccessId{1} << 31) - 1;

// Returns whether the access lets its program observe what others have done, as a lock's does.
inline bool acquires(const buffer::Instr& instr) { return instr.attrs.sync != buffer::Sync::None; }

// Returns whether the two accesses are the read and the write of one store with a discrete mask,
// and that store is protected by a lock. The real compiler gives each such store its own lock.
bool share_lock(const buffer::Program& program, const buffer::Instr& one,
                const buffer::Instr& other);

// `Signals` holds the vector clocks that have been released through the words of one tensor.
class Signals {
 public:
  void release(int64_t address, const VectorClock& clock);
  void acquire(int64_t address, VectorClock& clock) const;
  // These treat an access as one to every word of the tensor. They are used for large tiles, for
  // which tracking each word would be too slow.
  void release_all(const VectorClock& clock);
  void acquire_all(VectorClock& clock) const { clock.join(through_any_); }

 private:
  std::unordered_map<int64_t, VectorClock> through_word_;
  VectorClock through_all_;  // the releases that count for every word
  VectorClock through_any_;  // all releases together
};

class ProgramOrder {
 public:
  ProgramOrder(const buffer::Program& program, int64_t blocks);

  // Returns the id of a transfer in the program's current segment.
  AccessId access(int64_t block, const buffer::Instr& transfer);
  // Ends the program's current segment, and returns the clock that it passes on to acquirers.
  const VectorClock& release(int64_t block);
  void acquire(int64_t block, const VectorClock& clock) { programs_[block].clock.join(clock); }
  void finish(int64_t block);

  const buffer::Program& program() const { return program_; }
  const buffer::Instr& instr_of(AccessId id) const {
    return *transfers_[(id - 1) & ((1U << shift_) - 1)];
  }
  int64_t block_of(AccessId id) const {
    return programs_.empty() ? segment_of(id) : blocks_[segment_of(id)];
  }
  // Returns whether `earlier` happens before `later`, which must be the access now being made.
  bool comes_before(AccessId earlier, AccessId later) const {
    const int64_t block = block_of(later);
    return block_of(earlier) == block ||
           (!programs_.empty() &&
            segment_of(earlier) < programs_[block].clock.at(block_of(earlier)));
  }

 private:
  // This is the state of one program. Segments are numbered across the launch, and a program's
  // entry in a clock is one more than the last of its segments that is known to have ended.
  struct History {
    static constexpr int64_t kNoSegment = -1;
    int64_t segment = kNoSegment;
    VectorClock clock;
  };

  int64_t segment_of(AccessId id) const { return (id - 1) >> shift_; }

  const buffer::Program& program_;
  std::vector<const buffer::Instr*> transfers_;
  std::vector<int> number_of_;  // each instruction's index in `transfers_`
  int shift_ = 0;               // how many low bits of an id hold that index
  // These two stay empty if the kernel never acquires. Each program is then a single segment.
  std::vector<History> programs_;
  std::vector<int64_t> blocks_;  // the block of each segment
};

}  // namespace piton::check
