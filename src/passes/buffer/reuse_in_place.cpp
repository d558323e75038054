#include "passes/buffer/reuse_in_place.h"

#include <algorithm>

#include "passes/buffer/liveness.h"
#include "support/stop.h"

namespace piton::passes {

using namespace buffer;

void reuse_in_place(Program& program) {
  IdVector<BufferId, Life> lives = buffer_lives(program, true);
  IdVector<BufferId, BufferId> leader;
  for (const BufferId buffer : program.buffers.ids()) leader.push_back(buffer);
  const auto find = [&](BufferId buffer) {
    while (leader[buffer] != buffer) buffer = leader[buffer] = leader[leader[buffer]];
    return buffer;
  };
  const auto try_merge = [&](BufferId a, BufferId b) {
    const BufferId kept = std::min(find(a), find(b));
    const BufferId gone = std::max(find(a), find(b));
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
    return instr.op == Op::Copy && instr.attrs.fresh && instr.out.buffer == instr.ins[0].buffer;
  });
}

}  // namespace piton::passes
