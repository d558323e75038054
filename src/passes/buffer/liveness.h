// When each buffer holds something that is still needed. Instruction i reads at time 2i and writes
// at time 2i + 1.
#pragma once

#include <vector>

#include "ir/buffer/program.h"

namespace piton::passes {

class Life {
 public:
  struct Span {
    int first;
    int last;
  };

  void add(Span span);
  void merge(const Life& other);
  bool overlaps(const Life& other) const;
  bool contains(int time) const { return overlaps(Life({time, time})); }
  bool empty() const { return spans_.empty(); }
  const std::vector<Span>& spans() const { return spans_; }

  Life() = default;
  explicit Life(Span span) : spans_{span} {}

 private:
  std::vector<Span> spans_;  // in order
};

// With `in_place`, an input that the instruction could overwrite as it goes dies when it is read.
// Otherwise inputs live until the output is written.
IdVector<buffer::BufferId, Life> buffer_lives(const buffer::Program& program, bool in_place);

bool can_overwrite(const buffer::Program& program, const buffer::Instr& instr,
                   const buffer::Operand& input);

// Visits each buffer that an instruction reads or writes, its scratch included.
template <class Visit>
void for_each_buffer(const buffer::Instr& instr, const Visit& visit) {
  if (instr.op == buffer::Op::Rotate) return;
  if (instr.out.is_view()) visit(instr.out.buffer);
  if (instr.assigned.scratch) visit(instr.assigned.scratch);
  for (const buffer::Operand& in : instr.ins) {
    if (in.is_view()) visit(in.buffer);
  }
}

}  // namespace piton::passes
