#include "passes/buffer/reuse_in_place.h"

#include <algorithm>

#include "passes/buffer/liveness.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

// A union-find over the buffers. The root of a set is its lowest id, and has its size and its live
// range.
class MergedBuffers {
 public:
  explicit MergedBuffers(Program& program)
      : program_(program), ranges_(live_ranges(program, true)) {
    for (const BufferId buffer : program.buffers.ids()) parents_.push_back(buffer);
  }

  BufferId root_of(BufferId buffer) {
    while (parents_[buffer] != buffer) {
      parents_[buffer] = parents_[parents_[buffer]];
      buffer = parents_[buffer];
    }
    return buffer;
  }

  // Returns whether the two are one buffer afterwards.
  bool try_merge(BufferId one, BufferId other) {
    const BufferId kept = std::min(root_of(one), root_of(other));
    const BufferId gone = std::max(root_of(one), root_of(other));
    if (kept == gone) return true;
    if (ranges_[kept].overlaps(ranges_[gone])) return false;
    // Merging would make a multibuffered buffer's rotations move the other's value too.
    if (program_.buffers[kept].copies > 1 || program_.buffers[gone].copies > 1) return false;
    ranges_[kept].merge(ranges_[gone]);
    int64_t& bytes = program_.buffers[kept].bytes;
    bytes = std::max(bytes, program_.buffers[gone].bytes);
    parents_[gone] = kept;
    return true;
  }

 private:
  Program& program_;
  LiveRanges ranges_;
  IdVector<BufferId, BufferId> parents_;
};

}  // namespace

void reuse_in_place(Program& program) {
  MergedBuffers merged(program);
  for (const Op op : {Op::Copy, Op::Math}) {
    for (const Instr& instr : program.code) {
      if (instr.op != op) continue;
      stop_point(instr.loc);
      for (const Operand& input : instr.ins) {
        if (can_overwrite(program, instr, input) &&
            merged.try_merge(input.buffer, instr.out.buffer))
          break;
      }
    }
  }
  for (Instr& instr : program.code) {
    if (instr.out.is_view()) instr.out.buffer = merged.root_of(instr.out.buffer);
    for (Operand& input : instr.ins) {
      if (input.is_view()) input.buffer = merged.root_of(input.buffer);
    }
  }
  std::erase_if(program.code, [](const Instr& instr) {
    return instr.op == Op::Copy && instr.attrs.fresh && instr.out.buffer == instr.ins[0].buffer;
  });
}

}  // namespace piton::passes
