// This file imports the routines that move tiles between GM and UB.
//
// The DMA engine moves rows that are contiguous on both sides, and that start on a block of UB. If
// the elements in UB are a whole number of blocks apart, each is a row of its own. Scalar moves
// anything else, one element at a time.
#include <array>

#include "frontend/hivm/routines.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;
using buffer::Transfer;

// Returns a transfer between two memrefs of one shape. The first `skipped` elements of each row in
// UB have no counterpart in GM.
Instr make_transfer(Importer& in, Op op, Memref gm, const Memref& ub, const Scalar& skipped) {
  const buffer::Operand tile = in.view(ub);
  gm.offset = in.binary(MathOp::Sub, gm.offset, in.mul(skipped, gm.strides.back()));
  Instr instr{op, {}, {in.gm_address(gm).operand, {}, {}, {}}};
  (op == Op::Load ? instr.out : instr.ins[Transfer::kValue]) = tile;
  instr.attrs = {.gm_dtype = gm.dtype, .origin = gm.origin};
  for (size_t axis = 0; axis < ub.rank(); ++axis) {
    const Scalar stride = in.mul(gm.strides[axis], in.index(byte_size(gm.dtype)));
    const Scalar begin = axis + 1 == ub.rank() ? skipped : in.index(0);
    instr.ins.insert(instr.ins.end(), {stride.operand, begin.operand, ub.sizes[axis].operand});
  }
  return instr;
}

void require_same_shape(Importer& in, const Memref& gm, const Memref& ub) {
  in.require_valid(ub.dtype == gm.dtype, "mixes types");
  for (size_t axis = 0; axis < ub.rank(); ++axis)
    in.require_same_size(gm.sizes[axis], ub.sizes[axis]);
}

// Returns the memref with a last axis of one element.
Memref as_rows_of_one(Importer& in, Memref memref) {
  memref.sizes.push_back(in.index(1));
  memref.strides.push_back(in.index(1));
  return memref;
}

// Returns whether the library's DMA takes the strides in UB.
bool has_dma_strides(const Importer& in, const buffer::Operand& tile) {
  for (size_t axis = 0; axis < tile.shape.size(); ++axis) {
    const int64_t stride = tile.strides[axis];
    const bool is_unit = tile.shape[axis] == 1 && tile.shape.size() > 1;
    if (stride % in.per_block(tile.dtype) != 0 && stride != 1 && !is_unit) return false;
  }
  return true;
}

// The library would give such rows to the DMA engine, which starts each on a new block.
void refuse_packed_rows(const Importer& in, const buffer::Operand& tile) {
  for (size_t axis = 0; axis + 1 < tile.shape.size(); ++axis) {
    if (tile.strides[axis] == 1 && tile.shape[axis] > 1 && tile.strides.back() == 1)
      in.unsupported("its rows in UB are one element apart");
  }
}

// Returns whether the rows are contiguous in GM, or have only one element.
Scalar has_gm_rows(Importer& in, const Memref& gm) {
  if (in.known(gm.sizes.back()) == 1) return in.truth(true);
  return in.equals(gm.strides.back(), 1);
}

// Makes Scalar wait for a DMA pipe before some work, and the pipe wait for Scalar after it.
void on_scalar(Importer& in, Pipe pipe, const Builder::Action& work) {
  in.hand_over(pipe, Pipe::Scalar);
  if (work) work();
  in.hand_over(Pipe::Scalar, pipe);
}

// Scalar moves the start of each row up to the first block. That is timed as part of the DMA.
void wait_for_unaligned_start(Importer& in, Pipe pipe, const Scalar& is_aligned) {
  in.branch(in.negate(is_aligned), [&] { on_scalar(in, pipe, {}); });
}

void emit_by_element(Importer& in, const Instr& instr) {
  const bool loads = instr.op == Op::Load;
  on_scalar(in, loads ? Pipe::MTE2 : Pipe::MTE3, [&] {
    buffer::Assignment& assigned = in.emit(instr, loads ? Pipe::Scalar : Pipe::MTE3).assigned;
    assigned.steps = {{loads ? "gather_element" : "scatter_element", 1,
                       element_count(Transfer(instr).tile().shape)}};
    assigned.estimated = true;
  });
}

// Returns the value with which a load pads its rows.
Scalar padding_of(Call& call, DType dtype) {
  constexpr int64_t kWithZero = 0;
  constexpr int64_t kWithValue = 2;
  if (call.mode(2) == kWithZero) return call.in.constant(dtype, 0);
  if (call.mode(2) != kWithValue) call.in.unsupported("it does not know pad mode ", call.mode(2));
  return call.scalar(3);
}

}  // namespace

// The operands are GM, UB, the pad mode, the pad value, and how many elements before each row in UB
// to pad. The DMA engine also pads the rest of the block in which a row ends.
void emit_load(Call& call) {
  Importer& in = call.in;
  const Memref gm = call.memref(0);
  Memref ub = call.memref(1);
  require_same_shape(in, gm, ub);
  const Scalar padding = padding_of(call, ub.dtype);
  const Scalar left = call.scalar(4);
  in.require_valid(left.operand.dtype == DType::I64, "needs an index");
  if (in.known(left) != 0) {
    const Scalar is_empty = in.equals(ub.sizes.back(), 0);
    ub.offset = in.binary(MathOp::Sub, ub.offset, in.mul(left, ub.strides.back()));
    ub.sizes.back() = in.select(is_empty, in.index(0), in.add(ub.sizes.back(), left));
  }
  const auto padded = [&](Instr instr, bool pads_blocks) {
    if (pads_blocks || in.known(left) != 0) instr.ins[Transfer::kValue] = padding.operand;
    instr.attrs.pads_blocks = pads_blocks;
    return instr;
  };
  const Instr load = make_transfer(in, Op::Load, gm, ub, left);
  const auto by_element = [&] { emit_by_element(in, padded(load, false)); };
  if (!has_dma_strides(in, load.out)) return by_element();
  refuse_packed_rows(in, load.out);
  const Scalar is_aligned = in.is_multiple(ub.offset, in.per_block(ub.dtype));
  if (load.out.strides.back() == 1) {
    const auto by_rows = [&] {
      wait_for_unaligned_start(in, Pipe::MTE2, is_aligned);
      in.emit(padded(load, true), Pipe::MTE2);
    };
    return in.branch(has_gm_rows(in, gm), by_rows, by_element);
  }
  const auto by_blocks = [&] {
    if (in.known(left) != 0) {
      in.emit(padded(load, false), Pipe::MTE2);
      return;
    }
    const Memref rows = as_rows_of_one(in, ub);
    in.emit(padded(make_transfer(in, Op::Load, as_rows_of_one(in, gm), rows, left), true),
            Pipe::MTE2);
  };
  in.branch(is_aligned, by_blocks, by_element);
}

// The operands are UB, GM, and the op of an atomic.
void emit_store(Call& call) {
  constexpr std::array kAtomics{MathOp::Add, MathOp::Max, MathOp::Min};
  Importer& in = call.in;
  const Memref ub = call.memref(0);
  const Memref gm = call.memref(1);
  const int64_t atomic = call.mode(2);
  require_same_shape(in, gm, ub);
  Instr store = make_transfer(in, Op::Store, gm, ub, in.index(0));
  const buffer::Operand tile = Transfer(store).tile();
  const bool has_rows = tile.strides.back() == 1;
  const Scalar is_aligned = in.is_multiple(ub.offset, in.per_block(ub.dtype));
  Scalar by_dma = in.truth(false);
  if (has_dma_strides(in, tile)) {
    refuse_packed_rows(in, tile);
    by_dma = has_rows ? has_gm_rows(in, gm) : is_aligned;
  }
  if (atomic == 0) {
    const auto by_rows = [&] {
      if (has_rows) wait_for_unaligned_start(in, Pipe::MTE3, is_aligned);
      in.emit(store, Pipe::MTE3);
    };
    return in.branch(by_dma, by_rows, [&] { emit_by_element(in, store); });
  }
  if (atomic < 0 || atomic > std::ssize(kAtomics) || call.reads_unsigned || bits(ub.dtype) > 32)
    in.unsupported("it does not know this kind of atomic");
  in.refuse_if(in.negate(in.binary(MathOp::And, by_dma, is_aligned)),
               "the library has no atomic for a tile that is not aligned in UB");
  store.op = Op::Atomic;
  store.attrs.math = kAtomics[atomic - 1];
  in.barrier(Pipe::MTE3);
  in.emit(store, Pipe::MTE3, {{"atomic"}});
  in.barrier(Pipe::MTE3);
}

}  // namespace piton::hivm
