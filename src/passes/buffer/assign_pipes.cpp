#include "passes/buffer/assign_pipes.h"

#include <map>
#include <tuple>

#include "passes/buffer/vector_steps.h"
#include "support/text.h"

namespace piton::passes {
namespace {

using namespace buffer;

void run_on(Instr& instr, Unit unit) {
  instr.assigned.pipe = unit.pipe;
  instr.assigned.cores = 1U << unit.core;
}

const char* scalar_step(const Instr& instr) {
  using enum MathOp;
  const MathOp op = instr.attrs.math;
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
    instr.assigned.steps = {{"scalar_gm_load"}};
    return;
  }
  const Space space = program.space_of(transfer.tile());
  const bool loads = instr.op == Op::Load;
  run_on(instr, chip.route(loads ? Space::GM : space, loads ? space : Space::GM, instr.loc).unit);
  if (instr.op == Op::Atomic) {
    const bool has_mode = instr.attrs.math == MathOp::Add || instr.attrs.math == MathOp::Min ||
                          instr.attrs.math == MathOp::Max;
    const bool in_dma = has_mode && instr.attrs.mode == AtomicKind::Combine &&
                        instr.attrs.gm_dtype != DType::I64 && !instr.out;
    instr.assigned.steps.push_back({in_dma ? "atomic" : "atomic_in_software"});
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
  if (trailing * byte_size(instr.attrs.gm_dtype) % chip.block_bytes == 0) {
    instr.assigned.steps.push_back({"gather_row"});
  } else {
    instr.assigned.steps.push_back({loads ? "gather_element" : "scatter_element", 1, per_piece});
    if (loads) instr.assigned.pipe = Pipe::Scalar;
    instr.attrs.reads_whole_rows = false;
  }
}

void assign_mmad(Instr& instr, const Chip& chip) {
  const Operand& a = instr.ins[0];
  const int64_t fractals = ceil_div(instr.out.shape[0], chip.fractal_rows) *
                           ceil_div(instr.out.shape[1], chip.fractal_rows) *
                           ceil_div(a.shape[1] * byte_size(a.dtype), chip.fractal_row_bytes);
  run_on(instr, chip.unit_of(Pipe::Cube));
  instr.assigned.steps = {{cat("mmad_", instr.attrs.hf32 ? "hf32" : name(a.dtype)), 1, fractals}};
}

void assign_on_ub(Program& program, Instr& instr, const Chip& chip) {
  Lowering lowering = vector_steps(instr, chip);
  run_on(instr, {chip.unit_of(Pipe::Vector).core, lowering.pipe});
  instr.assigned.steps = std::move(lowering.steps);
  instr.assigned.estimated = lowering.estimated;
  if (lowering.scratch_bytes == 0) return;

  const std::string_view user = instr.op == Op::Math ? name(instr.attrs.math) : name(instr.op);
  instr.assigned.scratch = program.buffers.add(
      {Space::UB, lowering.scratch_bytes, cat("temporary of ", user), instr.loc});
}

void assign_copy(Program& program, Instr& instr, const Chip& chip) {
  const Space to = program.space_of(instr.out);
  const Space from = instr.ins[0].is_view() ? program.space_of(instr.ins[0]) : to;
  if (to == Space::UB && from == Space::UB) return assign_on_ub(program, instr, chip);
  if (to == Space::L0C && (instr.ins[0].is_register() || from == Space::BT)) {
    run_on(instr, chip.unit_of(Pipe::Cube));
    instr.assigned.steps = {{"mmad_start"}};
  } else if (to == Space::L1 && instr.ins[0].is_register()) {
    run_on(instr, chip.route(Space::GM, to, instr.loc).unit);
    instr.assigned.steps = {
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
      const Flag& flag = program.flags[instr.attrs.flag];
      return run_on(instr, {flag.from.core, instr.attrs.set_by.value_or(flag.from.pipe)});
    }
    case Op::WaitFlag: return run_on(instr, program.flags[instr.attrs.flag].to);
    case Op::Rotate: return run_on(instr, {chip.unit_of(Pipe::Cube).core, Pipe::Scalar});
    case Op::Read:
      instr.assigned.steps = {{"scalar_ub_access"}};
      return run_on(instr, {chip.unit_of(Pipe::Vector).core, Pipe::Scalar});
    case Op::Print:
    case Op::Watch:
    case Op::Assert:
      instr.assigned.steps = {{instr.op == Op::Print ? "scalar_print" : "scalar_integer", 1,
                               element_count(instr.ins[0].shape)}};
      if (instr.ins[0].is_view()) run_on(instr, {chip.unit_of(Pipe::Vector).core, Pipe::Scalar});
      return;
    case Op::If:
    case Op::Else:
    case Op::EndLoop: instr.assigned.steps = {{"scalar_branch"}}; return;
    case Op::Loop:
    case Op::EndIf:
    case Op::Declare:
    case Op::Barrier: return;
    default:
      if (instr.out.is_view()) return assign_on_ub(program, instr, chip);
      instr.assigned.steps = {{scalar_step(instr)}};
  }
}

// A comparison of floats takes no scalar, so the scalar fills a tile. For a constant that is done
// once, at the start, and the tile then takes up room until its last use.
void splat_compared_scalars(Program& program) {
  std::map<std::tuple<DType, int64_t, Shape>, Operand> splats;
  std::vector<Instr> first;
  std::vector<Instr> code;
  for (Instr& instr : program.code) {
    const bool compares =
        instr.op == Op::Math && instr.out.is_view() &&
        (info(instr.attrs.math).result == MathResult::Bool || tests_nan(instr.attrs.math));
    for (Operand& in : instr.ins) {
      if (!compares || !in.is_register() || !is_float(in.dtype)) continue;
      const auto constant = program.constant(in);
      Operand own;
      Operand& tile = constant ? splats[{in.dtype, *constant, instr.out.shape}] : own;
      if (!tile) {
        tile = program.add_buffer(Space::UB, in.dtype, instr.out.shape, instr.loc);
        program.buffers[tile.buffer].what += " of one compared value";
        Instr& fill = (constant ? first : code).emplace_back(Instr{Op::Copy, tile, {in}});
        fill.loc = instr.loc;
        fill.attrs.fresh = true;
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
  FlagId flag;
  for (Instr& instr : program.code) {
    const bool waits =
        instr.op == Op::Math && instr.assigned.pipe == Pipe::Vector &&
        (tests_nan(instr.attrs.math) ||
         (instr.attrs.math == MathOp::Select && instr.ins[1].is_view() && instr.ins[2].is_view()));
    const bool waits_first = instr.attrs.math == MathOp::Select;
    const Loc loc = instr.loc;
    code.push_back(std::move(instr));
    if (!waits) continue;
    if (!flag) flag = program.flags.add({vector, {vector.core, Pipe::Scalar}});
    for (const Op op : {Op::SetFlag, Op::WaitFlag}) {
      Instr& added = *code.insert(code.end() - (waits_first ? 1 : 0), {op, {}, {}, {.flag = flag}});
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
    instr.attrs.pads &= !chip.compiler.padding_stalls;
  }
  add_select_waits(program, chip);
}

}  // namespace piton::passes
