#include "passes/buffer/splat_scalars.h"

#include <map>
#include <tuple>

#include "passes/buffer/vector_steps.h"

namespace piton::passes {
namespace {

using namespace buffer;

bool compares_tiles(const Instr& instr) {
  return instr.op == Op::Math && instr.out.is_view() &&
         (info(instr.attrs.math).result == MathResult::Bool || tests_nan(instr.attrs.math));
}

// Appends a copy that fills a new tile with an input of `user`, and returns that tile.
Operand splat(Program& program, const Operand& scalar, const Instr& user,
              std::vector<Instr>& code) {
  Operand tile = program.add_buffer(Space::UB, scalar.dtype, user.out.shape, user.loc);
  program.buffers[tile.buffer].what += " of one compared value";
  code.push_back(
      {.op = Op::Copy, .out = tile, .ins = {scalar}, .attrs = {.fresh = true}, .loc = user.loc});
  return tile;
}

}  // namespace

void splat_scalars(Program& program) {
  std::map<std::tuple<DType, int64_t, Shape>, Operand> constant_tiles;
  std::vector<Instr> prologue;
  std::vector<Instr> code;
  code.reserve(program.code.size());
  for (Instr& instr : program.code) {
    for (Operand& in : instr.ins) {
      if (!compares_tiles(instr) || !in.is_register() || !is_float(in.dtype)) continue;
      if (const std::optional<int64_t> constant = program.constant(in)) {
        Operand& tile = constant_tiles[{in.dtype, *constant, instr.out.shape}];
        if (!tile) tile = splat(program, in, instr, prologue);
        in = tile;
      } else {
        in = splat(program, in, instr, code);
      }
    }
    code.push_back(std::move(instr));
  }
  code.insert(code.begin(), prologue.begin(), prologue.end());
  program.code = std::move(code);
}

}  // namespace piton::passes
