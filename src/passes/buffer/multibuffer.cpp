#include "passes/buffer/multibuffer.h"

#include <map>

#include "passes/buffer/liveness.h"

namespace piton::passes {
namespace {

using namespace buffer;

constexpr int kTopLevel = -1;

// For each buffer, the cores that move it to or from GM.
IdVector<BufferId, unsigned> find_movers(const Program& program, const Options& options) {
  IdVector<BufferId, unsigned> movers(program.buffers.size());
  for (const Instr& instr : program.code) {
    if (!program.touches_gm(instr) || instr.assigned.pipe == Pipe::Scalar) continue;
    const bool fills = instr.op == Op::Copy && is_on_chip(program.space_of(instr.out));
    const Operand& tile = instr.is_transfer() ? Transfer(instr).tile()
                          : fills             ? instr.out
                                              : instr.ins[0];
    if (program.space_of(tile) != Space::L0C || options.multibuffer_l0c)
      movers[tile.buffer] |= instr.assigned.cores;
  }
  return movers;
}

}  // namespace

void multibuffer(Program& program, const Options& options) {
  if (!options.multibuffer) return;
  const IdVector<BufferId, unsigned> movers = find_movers(program, options);
  const IdVector<BufferId, Life> lives = buffer_lives(program, false);
  const auto count = static_cast<int>(program.code.size());

  // Each instruction's block, named by the marker that opens it, and where each block ends.
  std::vector<int> block_of(count);
  std::vector<int> end_of(count);
  std::vector<int> open{kTopLevel};
  for (int at = 0; at < count; ++at) {
    const Op op = program.code[at].op;
    if (op == Op::Else || op == Op::EndIf || op == Op::EndLoop) {
      end_of[open.back()] = at;
      open.pop_back();
    }
    block_of[at] = open.back();
    if (op == Op::If || op == Op::Else || op == Op::Loop) open.push_back(at);
  }

  std::multimap<int, Instr> rotations;
  for (const BufferId buffer : lives.ids()) {
    if (movers[buffer] == 0) continue;
    int block = block_of[lives[buffer].spans().front().first / 2];
    while (block != kTopLevel && end_of[block] <= lives[buffer].spans().back().last / 2)
      block = block_of[block];
    int loop = block;
    while (loop != kTopLevel && program.code[loop].op != Op::Loop) loop = block_of[loop];
    if (loop == kTopLevel) continue;
    program.buffers[buffer].copies = 2;
    Instr rotate{Op::Rotate, Operand::of_buffer(buffer)};
    rotate.loc = program.buffers[buffer].loc;
    rotate.assigned.cores = movers[buffer];
    rotations.emplace(block, rotate);
  }

  std::vector<Instr> code;
  for (int at = 0; at < count; ++at) {
    code.push_back(std::move(program.code[at]));
    for (auto [next, end] = rotations.equal_range(at); next != end; ++next)
      code.push_back(next->second);
  }
  program.code = std::move(code);
}

}  // namespace piton::passes
