#include "passes/buffer/multibuffer.h"

#include <algorithm>
#include <map>

#include "ir/buffer/nesting.h"
#include "passes/buffer/liveness.h"

namespace piton::passes {
namespace {

using namespace buffer;

const Operand& on_chip_side(const Program& program, const Instr& transfer) {
  if (transfer.is_transfer()) return Transfer(transfer).tile();
  return is_on_chip(program.space_of(transfer.out)) ? transfer.out : transfer.ins[0];
}

// Returns the innermost block that holds all of a live range.
BlockId block_around(const Nesting& nesting, const LiveRange& range) {
  BlockId block = nesting.block_of(position_at(range.spans().front().first));
  while (nesting[block].end <= position_at(range.spans().back().last))
    block = nesting[block].parent;
  return block;
}

// Returns, for each buffer, the cores that move it by DMA to or from GM.
IdVector<BufferId, unsigned> find_movers(const Program& program, const Options& options) {
  IdVector<BufferId, unsigned> movers(program.buffers.size());
  for (const Instr& instr : program.code) {
    if (!program.touches_gm(instr) || instr.assigned.pipe == Pipe::Scalar) continue;
    const Operand& tile = on_chip_side(program, instr);
    if (program.space_of(tile) != Space::L0C || options.multibuffer_l0c)
      movers[tile.buffer] |= instr.assigned.cores;
  }
  // A core that writes a doubled buffer of another core has to rotate it too.
  for (const Instr& instr : program.code) {
    if (instr.attrs.remote_core && movers[instr.out.buffer] != 0)
      movers[instr.out.buffer] |= instr.assigned.cores;
  }
  return movers;
}

}  // namespace

bool multibuffers_ub(const Program& program, const Toolchain& toolchain, const Options& options) {
  const bool uses_cube = std::ranges::count(program.code, Op::Mmad, &Instr::op) > 0;
  return options.multibuffer &&
         options.multibuffer_ub.value_or(!(toolchain.single_buffers_mixed_ub && uses_cube));
}

void multibuffer(Program& program, const Toolchain& toolchain, const Options& options) {
  if (!options.multibuffer) return;
  const bool includes_ub = multibuffers_ub(program, toolchain, options);
  const IdVector<BufferId, unsigned> movers = find_movers(program, options);
  const LiveRanges ranges = live_ranges(program);
  const Nesting nesting(program.code);

  std::multimap<int, Instr> rotations;  // by the position of the marker that they follow
  for (const BufferId buffer : ranges.ids()) {
    if (movers[buffer] == 0 || program.buffers[buffer].copies > 1) continue;
    const Space space = program.buffers[buffer].space;
    if ((space == Space::UB && !includes_ub) || (space == Space::L1 && !options.multibuffer_l1))
      continue;
    const Block& block = nesting[block_around(nesting, ranges[buffer])];
    if (!block.outermost_loop) continue;
    program.buffers[buffer].copies = 2;
    Instr rotate{Op::Rotate, Operand::of_buffer(buffer)};
    rotate.loc = program.buffers[buffer].loc;
    rotate.assigned.cores = movers[buffer];
    rotations.emplace(block.opener(), rotate);
  }

  std::vector<Instr> code;
  for (int at = 0; at < std::ssize(program.code); ++at) {
    code.push_back(std::move(program.code[at]));
    for (auto [next, end] = rotations.equal_range(at); next != end; ++next)
      code.push_back(next->second);
  }
  program.code = std::move(code);
}

}  // namespace piton::passes
