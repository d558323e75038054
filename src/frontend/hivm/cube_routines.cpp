// This file imports the routines that fill L1 and drain L0C, and finds the Cube's routine for a
// call.
#include "frontend/hivm/cube_routines.h"

#include <array>

#include "frontend/hivm/matrices.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;
using buffer::Transfer;
using mlir::Operation;

// Checks that the routine has the name and the number of operands that the importer expects.
void require_form(const Importer& in, const Operation& op, const std::string& name,
                  size_t operands) {
  if (op.string("callee") != name || op.operands.size() != operands)
    in.unsupported("it does not know this form of the routine");
}

// Returns a transfer of as much of a tile as the sizes of the memref in GM say.
Instr transfer_of(Importer& in, Op op, const Memref& gm, const buffer::Operand& tile) {
  Instr instr{op, {}, {in.gm_address(gm).operand, {}, {}, {}}};
  (op == Op::Load ? instr.out : instr.ins[Transfer::kValue]) = tile;
  instr.attrs = {.gm_dtype = gm.dtype, .origin = gm.origin};
  for (size_t axis = 0; axis < gm.rank(); ++axis) {
    const Scalar stride =
        in.untimed([&] { return in.mul(gm.strides[axis], in.index(byte_size(gm.dtype))); });
    instr.ins.insert(instr.ins.end(),
                     {stride.operand, in.index(0).operand, gm.sizes[axis].operand});
  }
  return instr;
}

// Returns a matrix in GM. The library takes its rows to be contiguous, whatever its stride says.
Memref matrix_in_gm(Importer& in, const Operation& op, size_t at) {
  Memref gm = operand_in(in, op, at, Space::GM);
  in.require_valid(gm.rank() == 2, "needs a matrix in GM");
  gm.strides[1] = in.index(1);
  return gm;
}

// The DMA engine fills the rest of each row's last block with zeros, and leaves other rows alone.
void import_nd2nz(Importer& in, const Operation& op, std::string_view callee) {
  const Memref gm = matrix_in_gm(in, op, 0);
  const Memref l1 = operand_in(in, op, 1, Space::L1);
  const bool is_bias = callee.starts_with("nd2nz_forbias_");
  require_form(in, op, cat(is_bias ? "nd2nz_forbias_" : "nd2nz_", library_name(l1.dtype)), 2);
  Instr load =
      transfer_of(in, Op::Load, gm, in.view(corner(as_matrix(in, l1), gm.sizes[0], gm.sizes[1])));
  load.ins[Transfer::kValue] = in.constant(l1.dtype, 0).operand;
  load.attrs.pads_blocks = true;
  in.emit(load, Pipe::MTE2);
}

// Returns how many matrices a memref of one axis covers, in a buffer of fractals.
int64_t whole_matrices(Importer& in, const Memref& flat) {
  const int64_t elements = element_count(in.matrix_shapes[flat.buffer]);
  const int64_t size = flat.rank() == 1 ? in.known(flat.sizes[0]).value_or(0) : 0;
  if (size <= 0 || size % elements != 0 || in.known(flat.strides[0]) != 1)
    in.unsupported("it writes part of a matrix in the order of its fractals");
  const auto rest = [&] { return in.binary(MathOp::RemS, flat.offset, in.index(elements)); };
  in.refuse_if(in.untimed([&] { return in.negate(in.equals(rest(), 0)); }),
               "it does not start at the start of a matrix");
  return size / elements;
}

// This copies a bias, or matrices that are already fractals in GM. The last operand is the pad mode
// of a masked load. The library has no value to pad with, so the rest of the tile stays as it is.
void import_plain_load(Importer& in, const Operation& op) {
  Memref gm = operand_in(in, op, 0, Space::GM);
  Memref l1 = operand_in(in, op, 1, Space::L1);
  require_form(in, op, cat("load_gm_to_cbuf_", l1.rank(), "d_", library_name(l1.dtype)), 3);
  in.require_valid(gm.rank() == l1.rank() && gm.rank() > 0, "mixes ranks");
  for (size_t axis = 0; axis + 1 < gm.rank(); ++axis) {
    if (in.known(gm.sizes[axis]) == 1) continue;
    in.refuse_if(in.untimed([&] {
      return in.negate(in.is_multiple(gm.strides[axis], in.per_block(gm.dtype)));
    }),
                 "its rows in GM are not a whole number of blocks apart");
  }
  for (size_t axis = 0; axis < gm.rank(); ++axis)
    in.require_same_size(gm.sizes[axis], l1.sizes[axis]);
  in.refuse_if(in.negate(in.equals(gm.strides.back(), 1)), "its rows in GM are not contiguous");
  const Shape matrix = in.matrix_shapes[l1.buffer];
  if (!matrix.empty()) {
    const int64_t width = in.chip.fractal_row_bytes / byte_size(l1.dtype);
    const Shape shape{whole_matrices(in, l1), matrix[1] / width, matrix[0], width};
    const auto indices = [&](const Shape& values) {
      std::vector<Scalar> scalars;
      for (const int64_t value : values) scalars.push_back(in.index(value));
      return scalars;
    };
    l1.sizes = indices(shape);
    l1.strides = indices({element_count(matrix), width, matrix[1], 1});
    gm.strides = indices(dense_strides(shape));
  }
  gm.sizes = l1.sizes;
  Instr load = transfer_of(in, Op::Load, gm, in.view(l1));
  load.attrs.is_fractal = !matrix.empty();
  in.emit(load, Pipe::MTE2);
}

// The instruction repeats a pattern of 16 bits. For f32, the library passes the value as an f16, so
// only zero comes out right. It extends the sign of a byte before it doubles that into a pattern,
// so every other byte of a negative fill would be one too low.
void import_fill(Importer& in, const Operation& op) {
  Scalar value = in.scalar(op, 0);
  Memref l1 = operand_in(in, op, 1, Space::L1);
  require_form(in, op, cat("set_l1_2d_", library_name(l1.dtype)), 2);
  in.require_valid(l1.rank() == 1 && value.operand.dtype == l1.dtype, "mixes types");
  if (!in.matrix_shapes[l1.buffer].empty()) whole_matrices(in, l1);
  if (l1.dtype == DType::I8) {
    in.refuse_if(in.negate(in.binary(MathOp::Ge, value, in.constant(DType::I8, 0))),
                 "the library cannot fill bytes with a negative value");
  }
  if (l1.dtype == DType::F32 && in.known(value) != 0) {
    l1.dtype = DType::F16;
    l1.offset = in.mul(l1.offset, in.index(2));
    l1.sizes[0] = in.mul(l1.sizes[0], in.index(2));
    value = in.math(MathOp::Cast, DType::F16, {value});
  }
  const buffer::Operand view = in.view(l1);
  const int64_t repeats = ceil_div(view.shape[0] * byte_size(l1.dtype), in.chip.repeat_bytes);
  in.emit({Op::Copy, view, {value.operand}}, Pipe::MTE2, {{"fill_l1", 1, repeats}});
}

// Returns whether FixPipe's mode of quantisation is the plain conversion between two types.
bool is_plain_conversion(int64_t mode, DType from, DType to) {
  constexpr int64_t kToHalf = 1;
  constexpr int64_t kToBfloat = 16;
  if (from == to) return mode == 0;
  return from == DType::F32 &&
         ((to == DType::F16 && mode == kToHalf) || (to == DType::BF16 && mode == kToBfloat));
}

// Turns a store into the atomic that the core's control register selects.
void make_atomic(const Importer& in, Instr& store) {
  using enum DType;
  constexpr std::array kTypes{Bool, F32, F16, I16, I32, I8, BF16, Bool};
  constexpr std::array kOps{MathOp::Add, MathOp::Max, MathOp::Min};
  const size_t kind = (in.control_bits >> 9U) & 3U;
  if (kTypes[(in.control_bits & kAtomicTypeBits) >> 6U] != store.attrs.gm_dtype ||
      kind >= kOps.size()) {
    in.unsupported("it does not know this kind of atomic");
  }
  store.op = Op::Atomic;
  store.attrs.math = kOps[kind];
}

// The operands are L0C, GM, the modes of quantisation and of ReLU, whether to split channels, and
// the unit flag. Release 2.1 adds the group of that flag.
void import_fixpipe(Importer& in, const Operation& op) {
  const Memref l0c = operand_in(in, op, 0, Space::L0C);
  if (in.memref(op, 1).space != Space::GM) {
    in.unsupported(
        "the vendor's compiler has given it a result that is not in GM. It is known to lose a "
        "dot's result that goes straight into an atomic, but not one that Vector works on first");
  }
  const Memref gm = matrix_in_gm(in, op, 1);
  require_form(
      in, op,
      cat("fixpipe_nz2nd_", library_name(l0c.dtype), "_to_", library_name(gm.dtype), "_4d_to_2d"),
      in.has_library_2_1() ? 7 : 6);
  if (!is_plain_conversion(in.known(in.scalar(op, 2)).value_or(-1), l0c.dtype, gm.dtype))
    in.unsupported("it quantises its result, with a scale that the program never sets");
  const int64_t relu = in.known(in.scalar(op, 3)).value_or(-1);
  if (relu != 0 && relu != 1) in.unsupported("it does not know this kind of ReLU");
  if (in.known(in.scalar(op, 4)) != 0) in.unsupported("it splits channels");

  // A store that converts takes a view of a fixed size, and its bounds cut that.
  Memref matrix = corner(as_matrix(in, l0c), gm.sizes[0], gm.sizes[1]);
  for (size_t axis = 0; axis < 2; ++axis) {
    matrix.sizes[axis] = in.index(std::max<int64_t>(matrix.sizes[axis].most, 1));
    const auto is_larger = [&] {
      return in.binary(MathOp::Gt, gm.sizes[axis], matrix.sizes[axis]);
    };
    in.refuse_if(in.untimed(is_larger), "it stores more than its matrix holds");
  }
  Instr store = transfer_of(in, Op::Store, gm, in.view(matrix));
  if (relu == 1) store.attrs.relu = Relu::KeepsNan;
  std::vector<buffer::Step> steps;
  if ((in.control_bits & kAtomicTypeBits) != 0) {
    make_atomic(in, store);
    steps = {{"atomic"}};
  }
  const Scalar unit_flag = in.scalar(op, 5);
  wait_for_unit_flag(in, unit_flag, Pipe::Cube, Pipe::FixPipe);
  in.emit(store, Pipe::FixPipe, steps).assigned.estimated = in.known(unit_flag) != 0;
}

}  // namespace

std::string_view library_name(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "bool";
    case DType::I8: return "int8_t";
    case DType::I16: return "int16_t";
    case DType::I32: return "int32_t";
    case DType::I64: return "int64_t";
    case DType::F16: return "half";
    case DType::BF16: return "bfloat16_t";
    case DType::F32: return "float";
  }
  return {};
}

Memref operand_in(const Importer& in, const Operation& op, size_t at, Space space) {
  Memref memref = in.memref(op, at);
  if (memref.space != space) {
    in.unsupported("the vendor's compiler has put an operand in ", name(memref.space),
                   " that belongs in ", name(space));
  }
  return memref;
}

void wait_for_unit_flag(Importer& in, const Scalar& mode, Pipe from, Pipe to) {
  in.untimed_branch(in.untimed([&] { return in.negate(in.equals(mode, 0)); }),
                    [&] { in.hand_over(from, to); });
}

bool import_cube_call(Importer& in, const Operation& op, std::string_view callee) {
  if (callee.starts_with("nd2nz_")) {
    import_nd2nz(in, op, callee);
  } else if (callee.starts_with("load_gm_to_cbuf_")) {
    import_plain_load(in, op);
  } else if (callee.starts_with("set_l1_2d_")) {
    import_fill(in, op);
  } else if (callee.starts_with("mma_tile_")) {
    import_mma_tile(in, op, callee);
  } else if (callee.starts_with("fixpipe_")) {
    import_fixpipe(in, op);
  } else {
    return false;
  }
  return true;
}

}  // namespace piton::hivm
