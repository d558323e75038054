// The routines of the vendor's library, which HIVM calls for all work on tiles. routines.cpp has
// their table. The functions here emit the instructions for one kind of routine each.
//
// A routine chooses its path as it runs, by the alignment and the strides of its operands. These
// functions choose in the same way: at once if they can, and otherwise as the program runs. Each
// makes the instruction for the routine's values (operands.h), and a plan of its steps (plan.h).
#pragma once

#include "frontend/hivm/importer.h"
#include "frontend/hivm/tile.h"

namespace piton::hivm {

struct Call;

struct Routine {
  // The routine's name, with T for each type and N for a rank, as in `vadd_N_T`.
  std::string_view name;
  // This has a letter for each operand: `u` for a memref in UB, `g` for one in GM, `s` for a
  // scalar, and `t` for a temporary, which may be absent if it comes last. A final `*` stands for a
  // scalar for each axis.
  std::string_view operands;
  void (*emit)(Call& call);
  MathOp math = MathOp::Cast;
  std::string_view intrinsic = {};  // by its name in the chip file, unless `emit` knows it
  int64_t variant = 0;              // an axis, a channel or a form, as `emit` defines it
};

// A broadcast has a routine for rows that are whole blocks apart, one for others, and one for both.
enum BroadcastForm : uint8_t { kAligned, kUnaligned, kEither };

struct Call {
  Importer& in;
  const Routine& routine;
  std::string_view name;
  Values args = {};  // without the temporary
  buffer::BufferId scratch = {};
  // These say whether the first and the last type in the routine's name are unsigned.
  bool reads_unsigned = false;
  bool writes_unsigned = false;

  Memref memref(size_t at) const { return in.as_memref(args[at]); }
  Scalar scalar(size_t at) const { return in.as_scalar(args[at]); }
  // Returns an operand that selects a mode, and so must be a constant.
  int64_t mode(size_t at) const;

  Tile tile(size_t at) const { return Tile::of(in, memref(at)); }
  std::vector<Tile> tiles() const;
  // Returns whether all the memrefs are aligned.
  Count is_aligned() const;
  void emit(Plan& plan, const buffer::Instr& values) const { plan.emit(values, name, scratch); }
};

void emit_load(Call& call);
void emit_store(Call& call);

void emit_elementwise(Call& call);
void emit_not(Call& call);
void emit_reciprocal(Call& call);
void emit_comparison(Call& call);
void emit_select(Call& call);
void emit_power(Call& call);

void emit_cast(Call& call);
void emit_mask_cast(Call& call);
void emit_wrapping_cast(Call& call);  // with a `variant` of 1, it copies its input first

void emit_fill(Call& call);
void emit_element_broadcast(Call& call);
void emit_first_axis_broadcast(Call& call);  // `variant` is a `BroadcastForm`, as for the last axis
void emit_middle_axis_broadcast(Call& call);
void emit_last_axis_broadcast(Call& call);

void emit_copy(Call& call);
void emit_scalar_copy(Call& call);
void emit_transpose(Call& call);      // swaps the first axis and the last
void emit_row_transpose(Call& call);  // swaps the first two of three axes
void emit_deinterleave(Call& call);   // takes the channel `variant` of two
void emit_compact(Call& call);
void emit_interleave(Call& call);
void emit_gather(Call& call);
void emit_flip(Call& call);

void emit_arange(Call& call);
void emit_sort(Call& call);
void emit_row_scan(Call& call);
void emit_scan(Call& call);  // along the axis `variant`, like all that follow
void emit_reverse_scan(Call& call);

void emit_reduce(Call& call);
void emit_reduce_by_blocks(Call& call);
void emit_first_index(Call& call);
void emit_last_index(Call& call);

}  // namespace piton::hivm
