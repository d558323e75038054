// `Reduction` adds the steps of the library's reductions to a plan. It follows Vector/Reduction.
//
// The library names a reduction by its axes: `r` is the one that is reduced, and each `a` stays.
#pragma once

#include "frontend/hivm/tile.h"

namespace piton::hivm {

class Reduction {
 public:
  // With `by_blocks`, the routine reduces a long row of floats a block at a time, and not by
  // halves.
  Reduction(Plan& plan, MathOp op, bool by_blocks) : plan_(plan), op_(op), by_blocks_(by_blocks) {}

  bool drains_first = false;  // Scalar waits for Vector before each reduction of rows.

  // The form that goes by blocks fills its whole temporary, which has `scratch` elements.
  void r(const Tile& from, const Tile& to, const Count& scratch);
  void ar(const Tile& from, const Tile& to);
  void aar(const Tile& from, const Tile& to);
  void ra(const Tile& from, const Tile& to);
  void raa(const Tile& from, const Tile& to);
  void ara(const Tile& from, const Tile& to);

  // These find the index of the min or the max too.
  void r_with_index(const Tile& from);
  void ar_with_index(const Tile& from, const Tile& values, const Tile& indices);
  void ra_with_index(const Tile& from, const Tile& values, const Tile& indices);

 private:
  bool is_bitwise() const { return info(op_).domain == MathDomain::Bits; }
  bool depends_on_order() const { return op_ == MathOp::Add || op_ == MathOp::Mul; }
  // Returns whether Vector has an instruction that reduces a repeat of the type.
  bool has_instruction(DType dtype) const { return is_float(dtype) && op_ != MathOp::Mul; }
  std::string_view pairwise() const;
  // Returns whether the matrix has dense rows of at most a block, which are summed in one go.
  Count sums_short_rows(const Tile& from, const Tile& to) const;

  void combine(const Tile& tile);
  void combine_repeats(const Tile& like, const Count& repeats);
  void fold_into_one_repeat(const Tile& row);
  void halve_rows(const Tile& from, int64_t target);
  void halve_columns(const Tile& from);
  void reduce_each_repeat(const Tile& from, bool is_dense, int64_t results = 1);
  void reduce_through_register(const Tile& row);
  Count reduce_blocks(const Tile& from, const Count& padded_row);
  void floats_by_halves(const Tile& from, const Tile& to);
  void floats_by_blocks(const Tile& from, const Tile& to);
  void fold_rows_into_one_repeat(const Tile& from);
  void without_instruction(const Tile& from, int64_t result_elements);
  void aligned_rows(const Tile& from, const Tile& to);
  void aligned_row(const Tile& row, const Tile& to, const Count& scratch);
  void after_head(const Tile& from, const Count& head,
                  const std::function<void(const Tile&)>& rest);

  Plan& plan_;
  MathOp op_;
  bool by_blocks_;
};

}  // namespace piton::hivm
