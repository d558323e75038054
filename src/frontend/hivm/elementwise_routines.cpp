// This file imports the elementwise routines, the comparisons and the selects. It follows the
// library's Vector/Elementwise and Vector/CmpSel.
#include <algorithm>

#include "frontend/hivm/operands.h"
#include "frontend/hivm/shared_steps.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;
using buffer::Operand;

// A repeat stride is a number of blocks, in 8 bits.
constexpr int64_t kLongestStrideInBlocks = 255;
// Scalar computes exp, log and the roots with about this many operations on floats.
constexpr int64_t kFloatOpsInFunction = 16;

bool is_broadcast(const Tile& in, const Tile& out, size_t axis) {
  return in.sizes[axis].known() == 1 && out.sizes[axis].known() != 1;
}

bool any_is_broadcast(const std::vector<Tile>& ins, const Tile& out, size_t axis) {
  return std::ranges::any_of(ins, [&](const Tile& in) { return is_broadcast(in, out, axis); });
}

// Fills a block for each row of an input that has one element in each.
void add_blocks_of_column(Plan& plan, const Tile& column) {
  const auto through_scalar = [&] {
    plan.scalar_accesses(1);
    plan.issue({"vdup", column.width()}, column.width() == 64 ? 2 : 1, 1);
  };
  if (column.rank() == 1 || column.sizes[0].known() == 1) {
    through_scalar();
  } else if (column.strides[0] != 1) {
    plan.loop(column.sizes[0], through_scalar);
  } else {
    add_block_for_each(plan, column.width(), column.sizes[0]);
  }
  plan.barrier();
}

// Vector has no xor, so the library computes `(a | b) & ~(a & b)`.
void add_xor(Plan& plan, const std::vector<Tile>& ins, const Tile& out) {
  add_elementwise(plan, "vand", ins, out);
  plan.barrier();
  add_elementwise(plan, "vnot", {out}, out);
  plan.barrier();
  add_elementwise(plan, "vor", ins, out);
  plan.barrier();
  add_elementwise(plan, "vand", {out, out}, out);
}

// Two tiles whose rows are one block each go through one instruction for all planes. Otherwise each
// plane is a matrix of its own.
void add_on_planes(Plan& plan, std::string_view name, const std::vector<Tile>& ins,
                   const Tile& out) {
  const bool can_merge = ins.size() == 2 && out.strides[1] == out.per_block() &&
                         !any_is_broadcast(ins, out, 0) && !any_is_broadcast(ins, out, 2);
  std::vector<Tile> planes;
  planes.reserve(ins.size());
  for (const Tile& in : ins) planes.push_back(in.without_axis(0));
  plan.when(
      can_merge ? (out.row() == out.per_block()) & (out.sizes[0] != 1) : 0,
      [&] {
        add_on_matrix(plan, {name, out.width()}, out.sizes[0], out.sizes[1] * out.per_block(), 0);
      },
      [&] {
        plan.loop(out.sizes[0], [&] { add_elementwise(plan, name, planes, out.without_axis(0)); });
      });
}

// Returns how many elements of each row Scalar computes: none, those before the first block, or
// all. The library tests the addresses of masks as if their elements were bytes. Before release
// 2.1, it tests no stride between rows if any input is broadcast.
Count elements_on_scalar(const Importer& in, const std::vector<Tile>& ins, const Tile& out) {
  const int64_t per_block = std::min(out.per_block(), kBlockBits / 8);
  std::vector<Tile> all = ins;
  all.push_back(out);
  bool broadcasts = false;
  for (size_t axis = 0; axis < out.rank(); ++axis) broadcasts |= any_is_broadcast(ins, out, axis);
  Count start_alike = 1;
  for (const Tile& tile : all) {
    if (tile.strides.back() != 1) return out.row();
    for (size_t axis = 0; axis < tile.rank(); ++axis) {
      const int64_t stride = tile.strides[axis];
      const bool is_tested = in.has_library_2_1() ? tile.sizes[axis].known() != 1 : !broadcasts;
      if (is_tested && stride != 1 && stride % per_block != 0) return out.row();
    }
    start_alike = start_alike & (tile.skew % per_block == out.skew % per_block);
  }
  return start_alike.choose(min(out.head() % per_block, out.row()), out.row());
}

void emit_with_fallback(const Call& call, const Instr& instr) {
  check_operands(call.in, instr);
  std::vector<Tile> ins = call.tiles();
  const Tile out = ins.back();
  ins.pop_back();
  const std::string_view name = call.routine.intrinsic;
  const Count head = elements_on_scalar(call.in, ins, out);
  Plan plan(call.in);
  plan.when(head > 0, [&] {
    plan.drain();
    plan.on_scalar("scalar_element", out.rows() * head);
    if (name == "vexp" || name == "vln" || name == "vsqrt" || name == "vrsqrt") {
      plan.on_scalar("scalar_float", out.rows() * head * kFloatOpsInFunction);
      plan.estimated = head.known().has_value();
    }
    plan.resume();
  });
  plan.when((head == 0) | (head < out.row()), [&] {
    add_elementwise(plan, name, ins, out.with_size(out.rank() - 1, out.row() - head));
  });
  call.emit(plan, instr);
}

// The bitwise routines take floats too, and treat them as integers of the same width.
void read_as_integers(const Call& call, Instr& instr) {
  for (const Value& arg : call.args) require_whole_bytes(call.in, arg);
  if (!is_float(instr.out.dtype)) return;
  const DType dtype = instr.out.dtype == DType::F32 ? DType::I32 : DType::I16;
  for (Operand& in : instr.ins) {
    if (in.dtype == instr.out.dtype) in.dtype = dtype;
  }
  instr.out.dtype = dtype;
}

// The mask of each instruction must start on a block, which limits its repeats.
void add_comparison(Plan& plan, Intrinsic what, const Count& elements) {
  const int64_t repeats_in_block = kBlockBits / what.per_repeat();
  const Count repeats = ceil_div(elements, what.per_repeat());
  plan.issue(what, ceil_div(repeats, kMostRepeats / repeats_in_block * repeats_in_block), repeats);
}

// Returns whether whole repeats of the call's inputs would reach beyond the end of UB.
Count would_leave_ub(const Call& call, const Tile& row) {
  Importer& in = call.in;
  const int64_t size = byte_size(row.dtype);
  Count leaves = 0;
  for (size_t at = 0; at < 2; ++at) {
    const auto* memref = std::get_if<Memref>(&call.args[at]);
    if (memref == nullptr) continue;
    const Count address(in, memref->address);
    const int64_t bytes = in.program.buffers[memref->buffer].bytes;
    const int64_t end_of_ub = in.chip.memory(Space::UB).bytes;
    if (!address.known() || address.most() + bytes + kRepeatBits / 8 <= end_of_ub) continue;
    const Count reach = Count(in, memref->offset) + round_up(row.row(), row.per_repeat());
    leaves = leaves | (address + reach * size > end_of_ub);
  }
  return leaves;
}

// For 64 bits, the condition may have a byte for each element. The library turns it into a mask
// with two bits for each, and selects between the halves of the elements.
void emit_select_by_bytes(const Call& call) {
  Importer& in = call.in;
  const Memref bytes = call.memref(0);
  const Memref out = call.memref(3);
  if (out.dtype != DType::I64) in.unsupported("its mask is packed into bytes");
  in.require_valid(call.scratch && !in.alternatives.contains(call.scratch), "needs a temporary");
  const buffer::Buffer temporary = in.program.buffers[call.scratch];
  Memref mask{Space::UB, DType::Bool, {}, in.program.buffers.add(temporary), {}, in.index(0)};
  mask.sizes = bytes.sizes;
  mask.strides = {in.index(1)};
  emit_extra_result(
      in, elementwise_instr(in, Op::Math, MathOp::Ne, {bytes, in.constant(DType::I8, 0)}, mask));
  const Instr instr =
      elementwise_instr(in, Op::Math, MathOp::Select, {mask, call.args[1], call.args[2]}, out);
  check_operands(in, instr);
  const Count elements = call.tile(3).row();
  Plan plan(in);
  const auto on_vector = [&] {
    for (const Intrinsic what : {Intrinsic{"vconv", 16}, {"vconv", 32}, {"vmuls", 32}}) {
      plan.stream(what, elements);
      plan.barrier();
    }
    add_comparison(plan, {"vcmps", 16}, elements * 2);
    add_select(plan, 32, elements * 2);
  };
  plan.when(call.is_aligned(), on_vector, [&] { plan.scalar_loop(elements); });
  call.emit(plan, instr);
}

}  // namespace

// An instruction repeats in one direction. The library chooses the longer one for the whole repeats
// of each row, and then goes down the rest of the rows.
void add_on_matrix(Plan& plan, Intrinsic what, const Count& rows, const Count& row,
                   int64_t stride) {
  const bool can_go_down = stride <= kLongestStrideInBlocks * what.per_block();
  const Count whole = row / what.per_repeat();
  const Count rest = row % what.per_repeat();
  const Count goes_down = can_go_down ? rows >= whole : 0;
  plan.loop(goes_down.choose(whole, rows * (whole > 0)),
            [&] { plan.repeats(what, goes_down.choose(rows, whole), what.per_repeat()); });
  plan.when(rest > 0, [&] {
    plan.loop(can_go_down ? 1 : rows, [&] { plan.repeats(what, can_go_down ? rows : 1, rest); });
  });
}

void add_elementwise(Plan& plan, std::string_view name, const std::vector<Tile>& ins,
                     const Tile& out) {
  if (out.rank() == 3) return add_on_planes(plan, name, ins, out);
  if (name == "vxor") return add_xor(plan, ins, out);
  // These two instructions take no scalar, so it fills a block that every repeat reads.
  if (ins.size() == 1 && (name == "vsub" || name == "vdiv")) {
    plan.issue({"vdup", out.width()}, 1, 1);
    plan.barrier();
  }
  int64_t stride = out.strides[0];
  for (const Tile& in : ins) {
    if (is_broadcast(in, out, out.rank() - 1)) {
      if (in.dtype != DType::Bool) add_blocks_of_column(plan, in);
    } else if (!is_broadcast(in, out, 0)) {
      stride = std::max(stride, in.strides[0]);
    }
  }
  if (out.rank() == 1) return plan.stream({name, out.width()}, out.row());
  add_on_matrix(plan, {name, out.width()}, out.rows(), out.row(), stride);
}

// Scalar first writes the address of the mask to the temporary, for Vector to read.
void add_select(Plan& plan, int64_t bits, const Count& elements) {
  plan.scalar_accesses(1);
  plan.load_mask();
  plan.stream({"vsel", bits}, elements);
}

void emit_elementwise(Call& call) {
  Instr instr = on_tiles(call, math_of(call), call.args.size() - 1);
  if (info(instr.attrs.math).domain == MathDomain::Bits) read_as_integers(call, instr);
  emit_with_fallback(call, instr);
}

void emit_not(Call& call) {
  Instr instr = on_tiles(call, MathOp::Xor, 1);
  read_as_integers(call, instr);
  instr.ins.push_back(call.in.constant(instr.out.dtype, -1).operand);
  emit_with_fallback(call, instr);
}

void emit_reciprocal(Call& call) {
  Instr instr = on_tiles(call, MathOp::Div, 1);
  const DType dtype = instr.out.dtype;
  call.in.require_valid(is_float(dtype), "needs floats");
  instr.ins.insert(instr.ins.begin(), call.in.constant(dtype, encode_float(1, dtype)).operand);
  emit_with_fallback(call, instr);
}

// Vector compares integers only for equality, so the library inverts the mask for `ne`.
void emit_comparison(Call& call) {
  const Instr instr = on_tiles(call, math_of(call), 2);
  check_operands(call.in, instr);
  const Tile row = call.tile(0);
  if (row.rank() != 1) call.in.unsupported("it has more than one axis");
  Plan plan(call.in);
  const auto on_vector = [&](const Count& elements) {
    add_comparison(plan, {call.routine.intrinsic, row.width()}, elements);
    if (instr.attrs.math != MathOp::Ne || is_float(row.dtype)) return;
    plan.barrier();
    plan.stream({"vnot", 1}, elements);
  };
  const auto with_tail_on_scalar = [&] {
    const Count tail = row.row() % row.per_repeat();
    plan.when(tail < row.row(), [&] {
      on_vector(row.row() - tail);
      plan.barrier();
    });
    plan.when(tail > 0, [&] { plan.scalar_loop(tail); });
  };
  plan.first_of({{!call.is_aligned(), [&] { plan.scalar_loop(row.row()); }},
                 {would_leave_ub(call, row), with_tail_on_scalar}},
                [&] { on_vector(row.row()); });
  call.emit(plan, instr);
}

// Vector has no select for 64 bits. A scalar operand fills a block.
void emit_select(Call& call) {
  if (call.memref(0).rank() != 1) call.in.unsupported("it has more than one axis");
  if (call.memref(0).dtype == DType::I8) return emit_select_by_bytes(call);
  const Instr instr = on_tiles(call, MathOp::Select, 3);
  check_operands(call.in, instr);
  const Tile out = call.tile(3);
  const auto scalars = std::ranges::count_if(instr.ins, &Operand::is_register);
  Plan plan(call.in);
  const auto on_vector = [&] {
    plan.issue({"vdup", out.width()}, scalars, scalars);
    add_select(plan, out.width(), out.row());
  };
  plan.when(out.width() == 64 ? 0 : call.is_aligned(), on_vector,
            [&] { plan.scalar_loop(out.row()); });
  call.emit(plan, instr);
}

}  // namespace piton::hivm
