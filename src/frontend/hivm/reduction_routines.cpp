// This file imports the reductions. reduction_steps.cpp has their steps.
#include "frontend/hivm/operands.h"
#include "frontend/hivm/reduction_steps.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;

// The last operand is the op's identity, with which the library fills its temporary.
void emit_reduction(const Call& call, bool by_blocks) {
  const Instr instr = along_axis(call, Op::Reduce, call.memref(0), call.memref(1));
  const Tile from = call.tile(0);
  const Tile to = call.tile(1);
  call.in.require_valid(from.rank() <= 3 && (is_float(from.dtype) || !by_blocks),
                        "has an operand of the wrong rank or type");
  const bool is_last = call.routine.variant + 1 == std::ssize(from.sizes);
  Plan plan(call.in);
  Reduction reduction(plan, call.routine.math, by_blocks);
  reduction.drains_first = !by_blocks && !call.in.has_library_2_1();
  if (from.rank() == 1) {
    const int64_t bytes = call.scratch ? call.in.program.buffers[call.scratch].bytes : 0;
    reduction.r(from, to, bytes / byte_size(from.dtype));
  } else if (from.rank() == 2) {
    is_last ? reduction.ar(from, to) : reduction.ra(from, to);
  } else if (is_last) {
    reduction.aar(from, to);
  } else {
    call.routine.variant == 0 ? reduction.raa(from, to) : reduction.ara(from, to);
  }
  call.emit(plan, instr);
}

// The operands are the tile, perhaps an index for each of its elements, and the two results. Scalar
// looks the positions up among such indices at the end.
//
// The instruction that reduces along a row finds the first of equal elements. So only the routine
// that goes down the columns can take the last.
void emit_reduction_with_index(const Call& call, bool asks_for_last) {
  Importer& in = call.in;
  const size_t results = call.routine.operands.starts_with("uuuu") ? 2 : 1;
  const Memref source = call.memref(0);
  const Instr values = along_axis(call, Op::Reduce, source, call.memref(results));
  Instr positions = along_axis(call, Op::ArgReduce, source, call.memref(results + 1));
  const Tile from = call.tile(0);
  const Tile indices = call.tile(results + 1);
  in.require_valid(from.rank() <= 2, "has an operand of the wrong rank");
  const bool goes_down = from.rank() == 2 && call.routine.variant == 0;
  positions.attrs.takes_last = asks_for_last && goes_down;
  if (positions.attrs.takes_last && !from.sizes[0].known())
    in.unsupported("it has a run-time size");
  Plan plan(in);
  Reduction reduction(plan, call.routine.math, false);
  if (from.rank() == 1) {
    reduction.r_with_index(from);
  } else if (goes_down) {
    reduction.ra_with_index(from, call.tile(results), indices);
  } else {
    reduction.ar_with_index(from, call.tile(results), indices);
  }
  // The indices come first, since the values may overwrite the input.
  emit_extra_result(in, positions);
  if (results == 2) {
    plan.scalar_loop(indices.elements());
    emit_extra_result(in, {Op::Gather,
                           positions.out,
                           {in.view(call.memref(1)), positions.out},
                           {.axis = call.routine.variant}});
  }
  call.emit(plan, values);
}

}  // namespace

void emit_reduce(Call& call) { emit_reduction(call, false); }

void emit_reduce_by_blocks(Call& call) { emit_reduction(call, true); }

void emit_first_index(Call& call) { emit_reduction_with_index(call, false); }

void emit_last_index(Call& call) { emit_reduction_with_index(call, true); }

}  // namespace piton::hivm
