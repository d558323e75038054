#include "passes/buffer/reuse_in_place.h"

#include <algorithm>

#include "passes/buffer/liveness.h"
#include "support/stop.h"

namespace piton::passes {

using namespace buffer;

void reuse_in_place(Program& program) {
  std::vector<Life> lives = buffer_lives(program, true);
  std::vector<int> leader(program.buffers.size());
  std::iota(leader.begin(), leader.end(), 0);
  const auto find = [&](int buffer) {
    while (leader[buffer] != buffer) buffer = leader[buffer] = leader[leader[buffer]];
    return buffer;
  };
  const auto try_merge = [&](int a, int b) {
    const int kept = std::min(find(a), find(b));
    const int gone = std::max(find(a), find(b));
    if (kept == gone) return true;
    if (lives[kept].overlaps(lives[gone])) return false;
    lives[kept].merge(lives[gone]);
    program.buffers[kept].bytes =
        std::max(program.buffers[kept].bytes, program.buffers[gone].bytes);
    leader[gone] = kept;
    return true;
  };
  for (const Op op : {Op::Copy, Op::Math}) {
    for (const Instr& instr : program.code) {
      if (instr.op != op) continue;
      stop_point(instr.loc);
      for (const Operand& input : instr.ins) {
        if (can_overwrite(program, instr, input) && try_merge(input.buffer, instr.out.buffer))
          break;
      }
    }
  }
  for (Instr& instr : program.code) {
    if (instr.out.is_view()) instr.out.buffer = find(instr.out.buffer);
    for (Operand& input : instr.ins) {
      if (input.is_view()) input.buffer = find(input.buffer);
    }
  }
  std::erase_if(program.code, [](const Instr& instr) {
    return instr.op == Op::Copy && instr.fresh && instr.out.buffer == instr.ins[0].buffer;
  });
}

}  // namespace piton::passes
