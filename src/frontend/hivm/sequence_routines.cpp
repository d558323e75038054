// This file imports `arange`, the scans and the sort. It follows the library's Vector/Arange,
// Cumulative and Sort.
#include "frontend/hivm/operands.h"
#include "frontend/hivm/shared_steps.h"

namespace piton::hivm {
namespace {

using buffer::Instr;
using buffer::Op;

// The sorting instruction orders runs of this many elements, each with its index in 8 bytes.
constexpr int64_t kSortedRun = 32;
constexpr int64_t kMergedLists = 4;

// Scalar writes the first block, and each addition then doubles what has been written. Vector
// cannot add 64-bit integers.
void add_arange(Plan& plan, const Tile& row) {
  plan.scalar_accesses(min(row.row(), row.per_block()));
  for (int64_t done = row.per_block(); done < row.row().most(); done *= 2) {
    const Count more = min(row.row() - done, done);
    plan.when(more > 0, [&] {
      if (done > row.per_block()) plan.barrier();
      if (row.width() == 64) return plan.scalar_loop(more);
      plan.stream({"vadds", row.width()}, more);
    });
  }
}

// Emits a loop over the first axis of a tile, down to its rows. `steps` has one for each axis.
void emit_rows_of_arange(Importer& in, const Memref& out, const Scalar& start,
                         std::span<const Scalar> steps) {
  if (out.rank() == 1) {
    const Count row = Tile::of(in, out).row();
    if (!row.known()) in.unsupported("it has several axes, and a run-time size");
    in.emit({Op::Iota, in.view(out), {start.operand, steps[0].operand}}, Pipe::Scalar,
            {{"scalar_ub_access", 1, row.most()}, {"scalar_branch", 1, row.most()}});
    return;
  }
  if (in.known(out.sizes[0]).value_or(0) < 1)
    in.unsupported("it has several axes, and a run-time size");
  const Scalar at = in.variable(DType::I64);
  in.assign(at, in.index(0));
  in.loop([&] {
    Memref part = out;
    part.offset = in.add(out.offset, in.mul(at, out.strides[0]));
    part.sizes.erase(part.sizes.begin());
    part.strides.erase(part.strides.begin());
    emit_rows_of_arange(in, part, in.add(start, in.mul(at, steps[0])), steps.subspan(1));
    const Scalar next = in.add(at, in.index(1));
    in.assign(at, next);
    return in.binary(MathOp::Lt, next, out.sizes[0]);
  });
}

// Each round merges four lists at a time. What is left over is merged into one list at the end.
void add_merges(Plan& plan, int64_t length) {
  int64_t left_over = 0;
  for (int64_t list = kSortedRun;; list *= kMergedLists) {
    const int64_t merges = length / list / kMergedLists;
    const int64_t more = length / list % kMergedLists * list;
    if (merges > 0) {
      plan.barrier();
      plan.issue({"vmerge", 32}, 1, merges * kMergedLists * list / kSortedRun);
    }
    plan.barrier();
    if (more > list || (more > 0 && left_over > 0)) {
      plan.issue({"vmerge", 32}, 1, (more + left_over) / kSortedRun);
    } else if (more + left_over > 0) {
      add_move(plan, 64, 1, more + left_over);
    }
    left_over += more;
    if (merges == 0 || (merges == 1 && left_over == 0)) return;
  }
}

// Vector puts the largest first. For the other order, an addition flips the signs before and after.
void add_sort(Plan& plan, const Tile& row, bool ascends) {
  const int64_t length = round_up(row.row().most(), kSortedRun);
  add_arange(plan, Tile::line(DType::I32, length));
  plan.scalar_accesses(length - row.row());
  if (ascends) plan.stream({"vadds", row.width()}, length);
  plan.barrier();
  plan.repeats({"vsort32", 32}, length / kSortedRun, kSortedRun);
  plan.barrier();
  add_merges(plan, length);
  plan.barrier();
  plan.stream({"vreduce", 64}, length);
  if (!ascends) return;
  plan.barrier();
  plan.stream({"vadds", row.width()}, row.row());
}

// The first row is copied, and each further one is combined with the result before it.
void emit_scan_in_direction(const Call& call, bool reverse) {
  Instr instr = along_axis(call, Op::Scan, call.memref(0), call.memref(1));
  instr.attrs.reverse = reverse;
  const auto axis = static_cast<size_t>(call.routine.variant);
  const Tile from = call.tile(0);
  call.in.require_valid(from.rank() == axis + 2, "has an operand of the wrong rank");
  require(call, call.is_aligned() | (from.sizes[axis] <= 1),
          "the library cannot scan rows that are not aligned in UB");
  const Tile read = from.without_axis(axis);
  const Tile written = call.tile(1).without_axis(axis);
  Plan plan(call.in);
  if (axis == 0) {
    add_copy(plan, read, written);
  } else {
    add_move(plan, written.width(), written.rows(), written.row());
  }
  plan.barrier();
  plan.loop(from.sizes[axis] - 1, [&] {
    add_elementwise(plan, call.routine.intrinsic, {written, read}, written);
    plan.barrier();
  });
  call.emit(plan, instr);
}

}  // namespace

// The operands are the tile, its first value, and a step for each axis.
//
// Scalar alone writes a row that is strided, and the library then also multiplies the first value
// by that stride. Scalar also writes a tile of several axes, with no flags. If the tile counts on
// from row to row, the library has first written it as one row, which makes Scalar wait for Vector.
void emit_arange(Call& call) {
  Importer& in = call.in;
  const Memref out = call.memref(0);
  const Tile tile = call.tile(0);
  std::vector<Scalar> steps;
  for (size_t at = 1; at < call.args.size(); ++at) {
    in.require_valid(call.scalar(at).operand.dtype == DType::I64, "needs an index");
    if (at > 1) steps.push_back(call.scalar(at));
  }
  Plan plan(in);
  if (out.rank() > 1) {
    const Scalar row = in.mul(out.sizes.back(), steps.back());
    const Count counts_on =
        Count::of_condition(in, in.binary(MathOp::Eq, steps[out.rank() - 2], row));
    plan.when(counts_on, [&] { add_arange(plan, Tile::line(out.dtype, tile.elements())); });
    call.emit(plan, {Op::Work});
    return emit_rows_of_arange(in, out, call.scalar(1), steps);
  }
  const Instr instr{
      Op::Iota, in.view(out), {in.mul(call.scalar(1), out.strides[0]).operand, steps[0].operand}};
  check_operands(in, instr);
  if (tile.strides[0] == 1) {
    add_arange(plan, tile);
  } else {
    plan.scalar_accesses(tile.row());
  }
  call.emit(plan, instr);
}

// Scalar scans groups of the row in its registers, as trees. It then adds the total before each
// group to its elements, and does so again for each span of groups. It ignores the strides.
void emit_row_scan(Call& call) {
  constexpr int64_t kGroup = 32;
  constexpr int64_t kAdditionsInGroup = 80;
  constexpr int64_t kSpan = 1024;
  Memref from = call.memref(0);
  Memref to = call.memref(1);
  if (from.rank() != 1) call.in.unsupported("it has more than one axis");
  from.strides = to.strides = {call.in.index(1)};
  const Count row = call.tile(0).row();
  Plan plan(call.in);
  plan.drain();
  plan.on_scalar("scalar_float", ceil_div(row, kGroup) * kAdditionsInGroup);
  plan.on_scalar("scalar_element", row + max(row - kGroup, 0) + max(row - kSpan, 0));
  plan.resume();
  plan.estimated = true;
  call.emit(plan, along_axis(call, Op::Scan, from, to));
}

void emit_scan(Call& call) { emit_scan_in_direction(call, false); }

void emit_reverse_scan(Call& call) { emit_scan_in_direction(call, true); }

// The last operand says whether the largest element comes first.
void emit_sort(Call& call) {
  if (call.memref(0).rank() != 1) call.in.unsupported("it has more than one axis");
  const Tile row = call.tile(0);
  const bool ascends = call.mode(2) == 0;
  if (row.row().known().value_or(0) < 1) call.in.unsupported("it has a run-time size");
  Instr instr = along_axis(call, Op::Sort, call.memref(0), call.memref(1));
  instr.attrs.math = ascends ? MathOp::Min : MathOp::Max;
  require(call, call.is_aligned(), "the library cannot sort a row that is not aligned in UB");
  Plan plan(call.in);
  if (row.row().most() == 1) {
    add_copy(plan, row, call.tile(1));
  } else {
    add_sort(plan, row, ascends);
  }
  call.emit(plan, instr);
}

}  // namespace piton::hivm
