// This file imports the routines that work within UB. Each runs on Vector if its operands are
// aligned, and otherwise as a loop on Scalar.
#include <algorithm>
#include <array>

#include "frontend/hivm/routines.h"
#include "passes/buffer/vector_steps.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;
using buffer::Operand;

// What a routine needs of a memref in order to use Vector.
enum class Needs : uint8_t {
  Start,  // it starts on a block
  Rows,   // so does each of its rows, and they are contiguous
};

bool has_aligned_rows(const Importer& in, const Operand& view) {
  if (view.strides.back() != 1 && element_count(view.shape) > 1) return false;
  for (size_t axis = 0; axis + 1 < view.shape.size(); ++axis) {
    const int64_t stride = view.strides[axis];
    if (view.shape[axis] > 1 && stride != 1 && stride % in.per_block(view.dtype) != 0) return false;
  }
  return true;
}

// Returns whether all of the call's memrefs are aligned. The instruction on them must be valid.
Scalar is_aligned(const Call& call, Needs needs) {
  Importer& in = call.in;
  Scalar all = in.truth(true);
  for (const Value& arg : call.args) {
    const auto* memref = std::get_if<Memref>(&arg);
    if (memref == nullptr) continue;
    if (needs == Needs::Rows && !has_aligned_rows(in, in.view(*memref))) return in.truth(false);
    all = in.binary(MathOp::And, all, in.is_multiple(memref->offset, in.per_block(memref->dtype)));
  }
  return all;
}

// Refuses operands that do not fit the instruction, before anything computes with their shapes.
void check_operands(Importer& in, const Instr& instr) {
  in.emit(instr, Pipe::Vector);
  in.program.code.pop_back();
}

// The steps of an instruction with run-time extents are those for its upper bounds.
void emit_lowered(const Call& call, const Instr& instr, passes::Lowering lowering) {
  Importer& in = call.in;
  const bool loops = lowering.pipe == Pipe::Scalar;
  if (loops) in.hand_over(Pipe::Vector, Pipe::Scalar);
  buffer::Assignment& assigned = in.emit(instr, lowering.pipe, std::move(lowering.steps)).assigned;
  assigned.estimated = lowering.estimated || !instr.out.extents.empty();
  if (!loops) assigned.scratch = call.scratch;
  if (loops) in.hand_over(Pipe::Scalar, Pipe::Vector);
}

passes::Lowering scalar_loop(const Instr& instr) {
  int64_t elements = element_count(instr.out.shape);
  for (const Operand& in : instr.ins) elements = std::max(elements, element_count(in.shape));
  return {Pipe::Scalar, {{"scalar_element", 1, elements}}};
}

passes::Lowering vector_path(const Call& call, const Instr& instr) {
  const bool has_named_steps =
      !call.routine.steps.empty() && (instr.op == Op::Math || instr.op == Op::Copy);
  return has_named_steps ? passes::named_vector_steps(instr, call.routine.steps, call.in.chip)
                         : passes::vector_steps(instr, call.in.chip);
}

void emit_paths(const Call& call, const Instr& instr, Needs needs) {
  check_operands(call.in, instr);
  call.in.branch(
      is_aligned(call, needs), [&] { emit_lowered(call, instr, vector_path(call, instr)); },
      [&] { emit_lowered(call, instr, scalar_loop(instr)); });
}

// Some routines have Scalar read or write UB on the way, and so make it and Vector wait in turn.
void visit_scalar(Importer& in) {
  in.hand_over(Pipe::Vector, Pipe::Scalar);
  in.hand_over(Pipe::Scalar, Pipe::Vector);
}

// Returns an input with the sizes of the output. It is broadcast along its axes of size 1.
Operand spread_over(Importer& in, const Value& input, const Memref& out) {
  if (!std::holds_alternative<Memref>(input)) return in.as_scalar(input).operand;
  Memref memref = std::get<Memref>(input);
  in.require_valid(memref.rank() == out.rank(), "mixes ranks");
  std::vector<size_t> repeated;
  for (size_t axis = 0; axis < out.rank(); ++axis) {
    if (in.known(memref.sizes[axis]) == 1 && in.known(out.sizes[axis]) != 1) {
      repeated.push_back(axis);
    } else {
      in.require_same_size(memref.sizes[axis], out.sizes[axis]);
    }
  }
  const Operand target = in.view(out);
  Operand view = in.view(memref);
  for (const size_t axis : repeated) {
    view.strides[axis] = 0;
    view.shape[axis] = target.shape[axis];
  }
  if (target.extents.empty()) view.shape = target.shape;
  view.extents = target.extents;
  if (!view.extents.empty()) {
    view.offset = 0;
    view.reg = memref.offset.operand.reg;
  }
  return view;
}

// Gives all the views of an instruction the lowest of their bounds on each run-time extent.
Instr with_common_bounds(Instr instr) {
  for (const Operand& in : instr.ins) {
    for (size_t axis = 0; axis < in.shape.size(); ++axis)
      instr.out.shape[axis] = std::min(instr.out.shape[axis], in.shape[axis]);
  }
  for (Operand& in : instr.ins) {
    if (in.is_view()) in.shape = instr.out.shape;
  }
  return instr;
}

// Returns the instruction whose inputs are the first operands of the call, and whose output is
// next.
Instr on_tiles(const Call& call, Op op, MathOp math, size_t inputs) {
  const Memref out = call.memref(inputs);
  Instr instr{op, call.in.view(out), {}, {.math = math}};
  for (size_t i = 0; i < inputs; ++i) instr.ins.push_back(spread_over(call.in, call.args[i], out));
  return with_common_bounds(instr);
}

Instr copy_between(Importer& in, const Value& from, const Memref& to) {
  Instr instr{Op::Copy, in.view(to), {spread_over(in, from, to)}};
  in.require_valid(instr.ins[0].dtype == to.dtype, "mixes types");
  return with_common_bounds(instr);
}

// A mask has one bit for each element, and most routines handle it as bytes.
void require_whole_bytes(const Call& call) {
  Importer& in = call.in;
  for (const Value& arg : call.args) {
    const auto* mask = std::get_if<Memref>(&arg);
    if (mask == nullptr || mask->dtype != DType::Bool) continue;
    Scalar fits = in.is_multiple(mask->offset, 8);
    for (size_t axis = 0; axis < mask->rank(); ++axis) {
      if (in.known(mask->sizes[axis]) == 1) continue;
      const Scalar& stride = mask->strides[axis];
      fits = in.binary(MathOp::And, fits,
                       axis + 1 == mask->rank() ? in.equals(stride, 1) : in.is_multiple(stride, 8));
    }
    in.refuse_if(in.negate(fits), "the rows of a mask do not start on whole bytes");
  }
}

// The bitwise routines take floats too, and treat them as integers of the same width.
void read_as_integers(Instr& instr) {
  if (!is_float(instr.out.dtype)) return;
  const DType dtype = instr.out.dtype == DType::F32 ? DType::I32 : DType::I16;
  for (Operand& in : instr.ins) {
    if (in.dtype == instr.out.dtype) in.dtype = dtype;
  }
  instr.out.dtype = dtype;
}

MathOp math_of(const Call& call) {
  const MathOp math = call.routine.math;
  if (!call.reads_unsigned) return math;
  if (math == MathOp::ShrS) return MathOp::ShrU;
  if (math == MathOp::Min) return MathOp::MinU;
  if (math == MathOp::Max) return MathOp::MaxU;
  if (info(math).domain == MathDomain::Ordered) call.in.unsupported("it is unsigned");
  return math;
}

// These are in the order of the library's numbers for them.
constexpr std::array kRoundings{buffer::Rounding::Even, buffer::Rounding::Away,
                                buffer::Rounding::Down, buffer::Rounding::Up,
                                buffer::Rounding::Zero, buffer::Rounding::Odd};
constexpr std::array kRoundingOps{MathOp::Rint, MathOp::Round, MathOp::Floor, MathOp::Ceil,
                                  MathOp::Trunc};

// Returns whether every value of a type has an exact counterpart in another.
bool holds_exactly(DType from, DType to) {
  return bits(to) > bits(from) && (is_float(to) || !is_float(from));
}

// Chooses the instruction for a conversion, which rounds as `mode` says, and saturates.
Instr conversion_of(const Call& call, int64_t mode) {
  using buffer::Rounding;
  Instr instr = on_tiles(call, Op::Math, call.reads_unsigned ? MathOp::CastU : MathOp::Cast, 1);
  const DType from = instr.ins[0].dtype;
  const DType to = instr.out.dtype;
  if (mode < 0 || mode >= std::ssize(kRoundings) || from == DType::Bool || to == DType::Bool)
    call.in.unsupported("it does not know this conversion");
  const Rounding rounding = kRoundings[mode];
  if (from == DType::F32 && to == from && rounding != Rounding::Odd) {
    instr.attrs.math = kRoundingOps[mode];
    return instr;
  }
  const bool is_plain_cast = holds_exactly(from, to) ||
                             (is_float(to) && rounding == Rounding::Even) ||
                             (to == DType::I64 && rounding == Rounding::Zero);
  if (is_plain_cast) return instr;
  if (!is_float(from)) call.in.unsupported("it saturates or rounds integers, in mode ", mode);
  instr.op = Op::Convert;
  instr.attrs = {
      .rounding = rounding,
      .to_encoding = call.writes_unsigned ? buffer::Encoding::Unsigned : buffer::Encoding::Plain};
  return instr;
}

Instr along_axis(const Call& call, Op op, size_t output) {
  Importer& in = call.in;
  if (call.memref(0).dtype == DType::Bool) in.unsupported("it works along an axis of a mask");
  return {op,
          in.view(call.memref(output)),
          {in.view(call.memref(0))},
          {.math = math_of(call), .axis = call.routine.variant}};
}

}  // namespace

void emit_elementwise(Call& call) {
  Instr instr = on_tiles(call, Op::Math, math_of(call), call.args.size() - 1);
  if (info(instr.attrs.math).domain == MathDomain::Bits) {
    read_as_integers(instr);
    require_whole_bytes(call);
  }
  emit_paths(call, instr, Needs::Rows);
}

void emit_not(Call& call) {
  Instr instr = on_tiles(call, Op::Math, MathOp::Xor, 1);
  read_as_integers(instr);
  instr.ins.push_back(call.in.constant(instr.out.dtype, -1).operand);
  require_whole_bytes(call);
  emit_paths(call, instr, Needs::Rows);
}

// Vector has no select for 64 bits. For one between two tiles, Scalar first writes the address of
// the mask to the temporary.
void emit_select(Call& call) {
  const Instr instr = on_tiles(call, Op::Math, MathOp::Select, 3);
  check_operands(call.in, instr);
  if (instr.out.dtype == DType::I64) return emit_lowered(call, instr, scalar_loop(instr));
  if (instr.ins[1].is_view() && instr.ins[2].is_view()) visit_scalar(call.in);
  emit_paths(call, instr, Needs::Rows);
}

// On Scalar, the library skips bf16, and rounds a float to a whole number on its way to another.
void emit_cast(Call& call) {
  Importer& in = call.in;
  const Instr instr = conversion_of(call, call.mode(2));
  check_operands(in, instr);
  const DType from = instr.ins[0].dtype;
  const DType to = instr.out.dtype;
  if (from == DType::BF16 || to == DType::BF16 || (from == DType::F32 && to == DType::F16)) {
    in.refuse_if(in.negate(is_aligned(call, Needs::Rows)),
                 "the library cannot convert these types unless they are aligned in UB");
  }
  emit_paths(call, instr, Needs::Rows);
}

// This narrows integers by dropping their high bits, or turns a mask into zeros and ones.
void emit_wrapping_cast(Call& call) {
  const Instr instr = on_tiles(call, Op::Math, call.routine.math, 1);
  const DType from = instr.ins[0].dtype;
  const DType to = instr.out.dtype;
  const bool is_known = call.routine.math == MathOp::CastU
                            ? from == DType::Bool && to != DType::BF16
                            : !is_float(from) && !is_float(to) && to != DType::Bool;
  if (!is_known) call.in.unsupported("it does not know this conversion");
  emit_paths(call, instr, Needs::Rows);
}

// The library ignores the last two operands, which would ask for padding.
void emit_copy(Call& call) {
  const Instr instr = copy_between(call.in, call.args[0], call.memref(1));
  require_whole_bytes(call);
  check_operands(call.in, instr);
  const bool is_one_run = instr.out.is_dense() && instr.ins[0].is_dense();
  emit_paths(call, instr, is_one_run ? Needs::Start : Needs::Rows);
}

void emit_broadcast(Call& call) {
  require_whole_bytes(call);
  emit_paths(call, copy_between(call.in, call.args[0], call.memref(1)), Needs::Start);
}

void emit_transpose(Call& call) {
  Memref source = call.memref(0);
  const size_t axis = call.routine.variant < 0 ? source.rank() - 1 : call.routine.variant;
  call.in.require_valid(axis < source.rank(), "has too few axes");
  if (source.dtype == DType::Bool) call.in.unsupported("it transposes a mask");
  std::swap(source.sizes[0], source.sizes[axis]);
  std::swap(source.strides[0], source.strides[axis]);
  emit_paths(call, copy_between(call.in, source, call.memref(1)), Needs::Rows);
}

void emit_deinterleave(Call& call) {
  Importer& in = call.in;
  Memref channel = call.memref(0);
  const Memref out = call.memref(1);
  if (channel.rank() != 1) in.unsupported("it has more than one axis");
  channel.offset =
      in.add(channel.offset, in.mul(channel.strides[0], in.index(call.routine.variant)));
  channel.strides[0] = in.mul(channel.strides[0], in.index(2));
  channel.sizes = out.sizes;
  emit_paths(call, copy_between(in, channel, out), Needs::Rows);
}

// This packs elements that a load has put into a block each.
void emit_compact(Call& call) {
  const Instr instr = copy_between(call.in, call.args[0], call.memref(1));
  const int64_t stride = instr.out.strides.back();
  if (stride != 1 && stride != instr.ins[0].strides.back() && instr.out.shape.back() > 1)
    call.in.unsupported("its output is not contiguous");
  emit_paths(call, instr, Needs::Start);
}

void emit_interleave(Call& call) {
  Importer& in = call.in;
  Memref channel = call.memref(2);
  if (channel.rank() != 1) in.unsupported("it has more than one axis");
  const Scalar stride = channel.strides[0];
  channel.strides[0] = in.mul(stride, in.index(2));
  channel.sizes = call.memref(0).sizes;
  emit_paths(call, copy_between(in, call.args[0], channel), Needs::Rows);
  in.barrier(Pipe::Vector);
  channel.offset = in.add(channel.offset, stride);
  emit_paths(call, copy_between(in, call.args[1], channel), Needs::Rows);
}

// Scalar writes the first block, and Vector doubles it. Scalar alone writes a row that is strided,
// and the library then also multiplies the first value by that stride.
void emit_arange(Call& call) {
  Importer& in = call.in;
  const Memref out = call.memref(0);
  const Instr instr{Op::Iota,
                    in.view(out),
                    {in.mul(call.scalar(1), out.strides[0]).operand, call.scalar(2).operand}};
  check_operands(in, instr);
  if (instr.out.strides[0] != 1 || out.dtype == DType::I64)
    return emit_lowered(call, instr, scalar_loop(instr));
  visit_scalar(in);
  emit_lowered(call, instr, vector_path(call, instr));
}

void emit_gather(Call& call) {
  Importer& in = call.in;
  if (call.memref(0).rank() != 1) in.unsupported("it has more than one axis");
  emit_paths(
      call,
      {Op::Gather, in.view(call.memref(2)), {in.view(call.memref(0)), in.view(call.memref(1))}},
      Needs::Rows);
}

// Vector has no instruction for this.
void emit_flip(Call& call) {
  Importer& in = call.in;
  Memref source = call.memref(0);
  if (source.rank() != 1 || source.dtype == DType::Bool)
    in.unsupported("it is not on a row of numbers");
  const Scalar last = in.add(source.sizes[0], in.index(-1));
  source.offset = in.add(source.offset, in.mul(last, source.strides[0]));
  source.strides[0] = in.mul(source.strides[0], in.index(-1));
  const Instr instr = copy_between(in, source, call.memref(1));
  check_operands(in, instr);
  emit_lowered(call, instr, scalar_loop(instr));
}

// The last operand says whether the largest element comes first.
void emit_sort(Call& call) {
  if (call.memref(0).rank() != 1) call.in.unsupported("it has more than one axis");
  Instr instr = along_axis(call, Op::Sort, 1);
  instr.attrs.math = call.mode(2) != 0 ? MathOp::Max : MathOp::Min;
  check_operands(call.in, instr);
  call.in.refuse_if(call.in.negate(is_aligned(call, Needs::Rows)),
                    "the library cannot sort a row that is not aligned in UB");
  emit_lowered(call, instr, vector_path(call, instr));
}

// The last operand is the op's identity, with which the library fills its temporary.
void emit_reduce(Call& call) {
  const Instr instr = along_axis(call, Op::Reduce, 1);
  emit_paths(call, instr, Needs::Start);
  // Scalar fetches the min or the max of a single row of floats from one of Vector's registers.
  if (instr.out.shape.size() == 1 && is_float(instr.out.dtype) && is_min_or_max(instr.attrs.math))
    visit_scalar(call.in);
}

// The indices come first, since the values may overwrite the input.
void emit_arg_reduce(Call& call) {
  emit_paths(call, along_axis(call, Op::ArgReduce, 2), Needs::Start);
  call.in.barrier(Pipe::Vector);
  emit_paths(call, along_axis(call, Op::Reduce, 1), Needs::Start);
}

void emit_scan(Call& call) { emit_paths(call, along_axis(call, Op::Scan, 1), Needs::Start); }

void emit_reverse_scan(Call& call) {
  Instr instr = along_axis(call, Op::Scan, 1);
  instr.attrs.reverse = true;
  emit_paths(call, instr, Needs::Start);
}

}  // namespace piton::hivm
