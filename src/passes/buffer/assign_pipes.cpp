#include "passes/buffer/assign_pipes.h"

#include <map>
#include <tuple>

#include "passes/buffer/vector_steps.h"
#include "support/text.h"

namespace piton::passes {
namespace {

using namespace buffer;

void run_on(Instr& instr, Unit unit) {
  instr.pipe = unit.pipe;
  instr.cores = 1U << unit.core;
}

const char* scalar_step(const Instr& instr) {
  using enum MathOp;
  const MathOp op = instr.math;
  if (op == Div || op == DivS || op == DivU || op == RemS || op == RemU || op == Sqrt)
    return "scalar_divide";
  if (!is_float(instr.ins.back().dtype) && !is_float(instr.out.dtype)) return "scalar_integer";
  const bool is_native =
      info(op).domain != MathDomain::Float || op == MinNum || op == MaxNum || op == Fma;
  return is_native ? "scalar_float" : "scalar_function";
}

void assign_transfer(const Program& program, Instr& instr, const Chip& chip) {
  const Transfer transfer(instr);
  if (!transfer.tile().is_view()) {
    instr.steps = {{"scalar_gm_load"}};
    return;
  }
  const Space space = program.space_of(transfer.tile());
  const bool loads = instr.op == Op::Load;
  run_on(instr, chip.route(loads ? Space::GM : space, loads ? space : Space::GM, instr.loc).unit);
  if (instr.op == Op::Atomic) {
    const bool has_mode =
        instr.math == MathOp::Add || instr.math == MathOp::Min || instr.math == MathOp::Max;
    const bool in_dma = has_mode && instr.attrs[0] == static_cast<int64_t>(AtomicKind::Combine) &&
                        instr.gm.dtype != DType::I64 && !instr.out;
    instr.steps.push_back({in_dma ? "atomic" : "atomic_in_software"});
  }
  // The chip loops over the irregular axes, and moves the rest by DMA if it makes whole blocks.
  int64_t per_piece = 1;
  int64_t trailing = 1;
  bool is_irregular = false;
  for (size_t axis = 0; axis < transfer.rank(); ++axis) {
    const int64_t extent = transfer.tile().shape[axis];
    is_irregular |= transfer.is_irregular(axis);
    trailing = transfer.is_irregular(axis) ? 1 : trailing * extent;
    per_piece *= transfer.is_irregular(axis) ? 1 : extent;
  }
  if (!is_irregular) return;
  if (trailing * byte_size(instr.gm.dtype) % chip.block_bytes == 0) {
    instr.steps.push_back({"gather_row"});
  } else {
    instr.steps.push_back({loads ? "gather_element" : "scatter_element", 1, per_piece});
    if (loads) instr.pipe = Pipe::Scalar;
    instr.gm.reads_whole_rows = false;
  }
}

void assign_mmad(Instr& instr, const Chip& chip) {
  const Operand& a = instr.ins[0];
  const int64_t fractals = ceil_div(instr.out.shape[0], chip.fractal_rows) *
                           ceil_div(instr.out.shape[1], chip.fractal_rows) *
                           ceil_div(a.shape[1] * byte_size(a.dtype), chip.fractal_row_bytes);
  run_on(instr, chip.unit_of(Pipe::Cube));
  instr.steps = {{cat("mmad_", instr.attrs[0] != 0 ? "hf32" : name(a.dtype)), 1, fractals}};
}

void assign_on_ub(Program& program, Instr& instr, const Chip& chip) {
  Lowering lowering = vector_steps(instr, chip);
  run_on(instr, {chip.unit_of(Pipe::Vector).core, lowering.pipe});
  instr.steps = std::move(lowering.steps);
  instr.estimated = lowering.estimated;
  if (lowering.scratch_bytes == 0) return;
  instr.scratch = static_cast<int>(program.buffers.size());
  const std::string_view user = instr.op == Op::Math ? name(instr.math) : name(instr.op);
  program.buffers.push_back(
      {Space::UB, lowering.scratch_bytes, cat("temporary of ", user), instr.loc});
}

void assign_copy(Program& program, Instr& instr, const Chip& chip) {
  const Space to = program.space_of(instr.out);
  const Space from = instr.ins[0].is_view() ? program.space_of(instr.ins[0]) : to;
  if (to == Space::UB && from == Space::UB) return assign_on_ub(program, instr, chip);
  if (to == Space::L0C && (instr.ins[0].is_register() || from == Space::BT)) {
    run_on(instr, chip.unit_of(Pipe::Cube));
    instr.steps = {{"mmad_start"}};
  } else if (to == Space::L1 && instr.ins[0].is_register()) {
    run_on(instr, chip.route(Space::GM, to, instr.loc).unit);
    instr.steps = {
        {"fill_l1", 1, ceil_div(program.buffers[instr.out.buffer].bytes, chip.repeat_bytes)}};
  } else {
    run_on(instr, chip.route(from, to, instr.loc).unit);
  }
}

void assign(Program& program, Instr& instr, const Chip& chip) {
  switch (instr.op) {
    case Op::Load:
    case Op::Store:
    case Op::Atomic: return assign_transfer(program, instr, chip);
    case Op::Copy: return assign_copy(program, instr, chip);
    case Op::Mmad: return assign_mmad(instr, chip);
    case Op::SetFlag: {
      // The author's own flags may be set from another pipe each time.
      const Flag& flag = program.flags[instr.attrs[0]];
      return run_on(instr, flag.crosses_cores() ? Unit{flag.from.core, instr.pipe} : flag.from);
    }
    case Op::WaitFlag: return run_on(instr, program.flags[instr.attrs[0]].to);
    case Op::Rotate: return run_on(instr, {chip.unit_of(Pipe::Cube).core, Pipe::Scalar});
    case Op::Read:
      instr.steps = {{"scalar_ub_access"}};
      return run_on(instr, {chip.unit_of(Pipe::Vector).core, Pipe::Scalar});
    case Op::Print:
    case Op::Watch:
    case Op::Assert:
      instr.steps = {{instr.op == Op::Print ? "scalar_print" : "scalar_integer", 1,
                      element_count(instr.ins[0].shape)}};
      if (instr.ins[0].is_view()) run_on(instr, {chip.unit_of(Pipe::Vector).core, Pipe::Scalar});
      return;
    case Op::If:
    case Op::Else:
    case Op::EndLoop: instr.steps = {{"scalar_branch"}}; return;
    case Op::Loop:
    case Op::EndIf:
    case Op::Declare:
    case Op::Barrier: return;
    default:
      if (instr.out.is_view()) return assign_on_ub(program, instr, chip);
      instr.steps = {{scalar_step(instr)}};
  }
}

// A comparison of floats takes no scalar, so the scalar fills a tile. For a constant that is done
// once, at the start, and the tile then takes up room until its last use.
void splat_compared_scalars(Program& program) {
  std::map<std::tuple<DType, int64_t, Shape>, Operand> splats;
  std::vector<Instr> first;
  std::vector<Instr> code;
  for (Instr& instr : program.code) {
    const bool compares = instr.op == Op::Math && instr.out.is_view() &&
                          (info(instr.math).result == MathResult::Bool || tests_nan(instr.math));
    for (Operand& in : instr.ins) {
      if (!compares || !in.is_register() || !is_float(in.dtype)) continue;
      const auto constant = program.constant(in);
      Operand own;
      Operand& tile = constant ? splats[{in.dtype, *constant, instr.out.shape}] : own;
      if (!tile) {
        tile = program.add_buffer(Space::UB, in.dtype, instr.out.shape, instr.loc);
        program.buffers[tile.buffer].what += " of one compared value";
        Instr& fill = (constant ? first : code).emplace_back(Instr{Op::Copy, tile, {in}, {0}});
        fill.loc = instr.loc;
        fill.fresh = true;
      }
      in = tile;
    }
    code.push_back(std::move(instr));
  }
  code.insert(code.begin(), first.begin(), first.end());
  program.code = std::move(code);
}

// In a select between tiles Scalar waits for Vector, and so cannot issue later loads early. The NaN
// tests end in one; there the wait follows the whole sequence, of which it is nearly the last part.
void add_select_waits(Program& program, const Chip& chip) {
  const Unit vector = chip.unit_of(Pipe::Vector);
  std::vector<Instr> code;
  int flag = kNone;
  for (Instr& instr : program.code) {
    const bool waits =
        instr.op == Op::Math && instr.pipe == Pipe::Vector &&
        (tests_nan(instr.math) ||
         (instr.math == MathOp::Select && instr.ins[1].is_view() && instr.ins[2].is_view()));
    const bool waits_first = instr.math == MathOp::Select;
    const Loc loc = instr.loc;
    code.push_back(std::move(instr));
    if (!waits) continue;
    if (flag == kNone) flag = program.add_flag({vector, {vector.core, Pipe::Scalar}});
    for (const Op op : {Op::SetFlag, Op::WaitFlag}) {
      Instr& added = *code.insert(code.end() - (waits_first ? 1 : 0), {op, {}, {}, {flag}});
      added.loc = loc;
      assign(program, added, chip);
    }
  }
  program.code = std::move(code);
}

}  // namespace

void assign_pipes(Program& program, const Chip& chip) {
  splat_compared_scalars(program);
  for (Instr& instr : program.code) {
    assign(program, instr, chip);
    instr.pads &= !chip.compiler.padding_stalls;
  }
  add_select_waits(program, chip);
}

}  // namespace piton::passes
