#include "check/program_order.h"

#include <algorithm>
#include <utility>

#include "support/error.h"

namespace piton::check {

bool share_lock(const buffer::Program& program, const buffer::Instr& one,
                const buffer::Instr& other) {
  const auto is_masked = [](const buffer::Instr& instr) {
    return instr.op == buffer::Op::Store && buffer::Transfer(instr).mask();
  };
  return program.locks_merges && (one.loc == other.loc || program.shares_merge_lock) &&
         ((one.attrs.only_to_merge && is_masked(other)) ||
          (other.attrs.only_to_merge && is_masked(one)));
}

void Signals::release(int64_t address, const VectorClock& clock) {
  constexpr size_t kMaxWords = 1 << 16;  // bounds the memory that clocks take
  if (through_word_.size() >= kMaxWords && !through_word_.contains(address))
    return release_all(clock);
  through_word_[address].join(clock);
  through_any_.join(clock);
}

void Signals::release_all(const VectorClock& clock) {
  through_all_.join(clock);
  through_any_.join(clock);
}

void Signals::acquire(int64_t address, VectorClock& clock) const {
  clock.join(through_all_);
  if (const auto word = through_word_.find(address); word != through_word_.end())
    clock.join(word->second);
}

ProgramOrder::ProgramOrder(const buffer::Program& program, int64_t blocks)
    : program_(program), programs_(std::ranges::any_of(program.code, acquires) ? blocks : 0) {
  for (const buffer::Instr& instr : program.code) {
    number_of_.push_back(static_cast<int>(transfers_.size()));
    if (instr.is_transfer()) transfers_.push_back(&instr);
  }
  while (transfers_.size() > size_t{1} << shift_) ++shift_;
}

AccessId ProgramOrder::access(int64_t block, const buffer::Instr& transfer) {
  if (!programs_.empty() && programs_[block].segment == History::kNoSegment) {
    programs_[block].segment = std::ssize(blocks_);
    blocks_.push_back(block);
  }
  const int64_t segment = programs_.empty() ? block : programs_[block].segment;
  const int64_t id = 1 + (segment << shift_) + number_of_[&transfer - program_.code.data()];
  if (id > kMaxAccessId)
    fail(Fault::Limit, transfer.loc, "the launch has too many programs to check for races");
  return static_cast<AccessId>(id);
}

const VectorClock& ProgramOrder::release(int64_t block) {
  History& own = programs_[block];
  if (own.segment != History::kNoSegment) {
    own.clock.raise(block, own.segment + 1);
    own.segment = History::kNoSegment;
  }
  return own.clock;
}

void ProgramOrder::finish(int64_t block) {
  if (!programs_.empty()) programs_[block].clock = {};
}

}  // namespace piton::check
