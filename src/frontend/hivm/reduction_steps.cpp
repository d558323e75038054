#include "frontend/hivm/reduction_steps.h"

#include <algorithm>
#include <bit>

#include "frontend/hivm/shared_steps.h"

namespace piton::hivm {
namespace {

// Returns the base-2 logarithm, rounded down.
Count floor_log2(const Count& value) {
  Count log = 0;
  for (int64_t power = 2; power <= value.most(); power *= 2) log = log + (value >= power);
  return log;
}

Tile as_one_row(const Tile& row) {
  return Tile::matrix(row.dtype, 1, row.row(), round_up(row.row().most(), row.per_block()));
}

}  // namespace

std::string_view Reduction::pairwise() const {
  switch (op_) {
    case MathOp::Add: return "vadd";
    case MathOp::Mul: return "vmul";
    case MathOp::Min: return "vmin";
    case MathOp::Max: return "vmax";
    case MathOp::And: return "vand";
    case MathOp::Or: return "vor";
    default: return "vxor";
  }
}

Count Reduction::sums_short_rows(const Tile& from, const Tile& to) const {
  const bool may = op_ == MathOp::Add && is_float(from.dtype) && to.strides[0] == 1 &&
                   from.strides[0] <= from.per_block();
  return may ? from.row() == from.strides[0] : 0;
}

// Waits for the last step, and combines two tiles like this one.
void Reduction::combine(const Tile& tile) {
  plan_.barrier();
  add_elementwise(plan_, pairwise(), {tile, tile}, tile);
}

// Is like `combine`, for any number of repeats. Each instruction waits for the one before.
void Reduction::combine_repeats(const Tile& like, const Count& repeats) {
  const Count count = ceil_div(repeats, kMostRepeats);
  const auto add = [&](std::string_view name) {
    plan_.barrier(count);
    plan_.issue({name, like.width()}, count, repeats);
  };
  if (op_ != MathOp::Xor) return add(pairwise());
  for (const std::string_view name : {"vand", "vnot", "vor", "vand"}) add(name);
}

// Combines each repeat of a row with one repeat of the temporary.
void Reduction::fold_into_one_repeat(const Tile& row) {
  combine_repeats(row, row.row() / row.per_repeat());
  combine_repeats(row, row.row() % row.per_repeat() > 0);
}

// Combines the halves of each row until `target` elements are left. What lies beyond the largest
// power of two is folded in after the first step.
void Reduction::halve_rows(const Tile& from, int64_t target) {
  const Count power = from.row().floor_power_of_two();
  const Count first = max(power / 2, target);
  const Count rest = from.row() - power;
  const auto of_length = [&](const Count& length) { return from.with_size(1, length); };
  plan_.when(
      power > target, [&] { combine(of_length(first)); },
      [&] {
        plan_.barrier();
        add_elementwise(plan_, "vmax", {from, from}, of_length(first));
      });
  plan_.when(rest > 0, [&] { combine(of_length(min(rest, first))); });
  plan_.when(rest > first, [&] { combine(of_length(rest - first)); });
  for (int64_t half = first.most() / 2; half >= target; half /= 2) {
    plan_.when(first > half,
               [&] { combine(Tile::matrix(from.dtype, from.rows(), half, first.most())); });
  }
}

// Is like `halve_rows`, down the columns, until one row is left.
void Reduction::halve_columns(const Tile& from) {
  const Count power = from.rows().floor_power_of_two();
  const Count first = power / 2;
  const Count rest = from.rows() - power;
  const auto of_height = [&](const Count& rows) { return from.with_size(0, rows); };
  plan_.when(
      first > 0,
      [&] {
        const Tile half = of_height(first);
        add_elementwise(plan_, pairwise(), {half, half}, half);
      },
      [&] { add_elementwise(plan_, "vmax", {from, from}, from); });
  plan_.when(rest > 0, [&] { combine(of_height(min(rest, first))); });
  plan_.when(rest > first, [&] { combine(of_height(rest - first)); });
  for (int64_t half = first.most() / 2; half > 0; half /= 2)
    plan_.when(first > half, [&] { combine(of_height(half)); });
}

// Reduces rows of at most one repeat. An instruction writes its results side by side, so an output
// that is not dense takes one for each row.
void Reduction::reduce_each_repeat(const Tile& from, bool is_dense, int64_t results) {
  const Intrinsic what{op_ == MathOp::Add ? "vcadd" : "vcmax", from.width()};
  const Count rows = is_dense ? from.rows() : 1;
  const Count count = ceil_div(rows, kMostRepeats);
  plan_.loop(is_dense ? 1 : from.rows(), [&] {
    plan_.barrier(count);
    plan_.issue(what, count * results, rows * results);
  });
}

// One instruction leaves the result in a register, which Scalar then stores.
void Reduction::reduce_through_register(const Tile& row) {
  plan_.stream({op_ == MathOp::Add ? "vcadd" : "vcmax", row.width()}, row.row());
  plan_.scalar_accesses(1);
}

// Reduces each block to one element until a row fits a repeat. Returns the length of that row.
Count Reduction::reduce_blocks(const Tile& from, const Count& padded_row) {
  const Intrinsic what{op_ == MathOp::Add ? "vcgadd" : "vcgmax", from.width()};
  Count left = from.row();
  for (int64_t divisor = 1; padded_row.most() > what.per_repeat() * divisor;
       divisor *= what.per_block()) {
    const Count goes_on = padded_row > what.per_repeat() * divisor;
    plan_.when(goes_on, [&] {
      plan_.barrier();
      plan_.stream(what, from.rows() * (padded_row / divisor));
    });
    left = goes_on.choose(ceil_div(left, what.per_block()), left);
  }
  plan_.barrier();
  return left;
}

void Reduction::floats_by_halves(const Tile& from, const Tile& to) {
  const auto short_rows = [&] {
    const int64_t row = from.strides[0];
    if (row == from.per_block()) return plan_.stream({"vcgadd", from.width()}, from.elements());
    for (int64_t left = row; left > 1; left /= 2) {
      plan_.stream({"vcpadd", from.width()}, from.rows() * left);
      if (row > 2) plan_.barrier();
    }
  };
  plan_.when(sums_short_rows(from, to), short_rows, [&] {
    plan_.when(from.row() > from.per_repeat(), [&] { halve_rows(from, from.per_repeat()); });
    plan_.barrier();
    reduce_each_repeat(from, to.strides[0] == 1);
  });
}

// Rows with gaps between them are reduced one by one. Otherwise the library first fills the rows
// that the blocks' results will make.
void Reduction::floats_by_blocks(const Tile& from, const Tile& to) {
  const int64_t stride = from.strides[0];
  const auto one_by_one = [&] {
    const int64_t scratch = round_up(stride / from.per_block(), from.per_block());
    plan_.loop(from.rows(), [&] { aligned_row(from.without_axis(0), to, scratch); });
  };
  plan_.first_of({{from.row() <= from.per_repeat(), [&] { floats_by_halves(from, to); }},
                  {from.row() != stride, one_by_one}},
                 [&] {
                   int64_t left = stride;
                   while (left > from.per_repeat()) left = ceil_div(left, from.per_block());
                   add_fill(plan_, Tile::matrix(from.dtype, from.rows(), left, left));
                   reduce_blocks(from, stride);
                   reduce_each_repeat(from, to.strides[0] == 1);
                 });
}

void Reduction::fold_rows_into_one_repeat(const Tile& from) {
  const int64_t lanes = from.per_repeat();
  const Count whole = from.row() / lanes;
  const Count rest = from.row() % lanes;
  if (op_ == MathOp::Or) {
    add_copy(plan_, from.with_size(1, lanes), Tile::matrix(from.dtype, from.rows(), lanes, lanes));
  } else {
    plan_.stream({"vdup", from.width()}, from.rows() * lanes);
  }
  const auto down_the_rows = [&] {
    plan_.loop(whole, [&] { combine(from.with_size(1, lanes)); });
    plan_.when(rest > 0, [&] { combine(from.with_size(1, rest)); });
  };
  plan_.when(op_ == MathOp::Xor ? 1 : from.rows() > whole, down_the_rows,
             [&] { plan_.loop(from.rows(), [&] { fold_into_one_repeat(from); }); });
}

// Vector brings each row down to one block. It cannot address half a block, so for each further
// step Scalar copies the upper halves to blocks of their own. `result_elements` are then left.
void Reduction::without_instruction(const Tile& from, int64_t result_elements) {
  const Count rows = from.rows();
  const int64_t lanes = from.per_repeat();
  const auto long_rows = [&] {
    fold_rows_into_one_repeat(from);
    halve_rows(Tile::matrix(from.dtype, rows, lanes, lanes), from.per_block());
  };
  plan_.first_of({{from.row() > lanes, long_rows},
                  {from.row() > from.per_block(), [&] { halve_rows(from, from.per_block()); }}},
                 [&] {
                   plan_.stream({"vdup", from.width()}, rows * from.per_block());
                   combine(from);
                 });
  for (int64_t half = from.per_block() / 2; half >= result_elements; half /= 2) {
    plan_.scalar_loop(rows * half);
    combine_repeats(from, rows / kBlocksInRepeat);
    combine_repeats(from, rows % kBlocksInRepeat > 0);
  }
}

// The bitwise instructions take 16-bit elements. Scalar pads a row of bytes to whole ones first,
// and combines the last two bytes.
void Reduction::aligned_rows(const Tile& from, const Tile& to) {
  if (has_instruction(from.dtype)) return floats_by_halves(from, to);
  const Tile words = is_bitwise() ? from.viewed_as(DType::I16) : from;
  const int64_t result_elements = ceil_div(from.width(), words.width());
  if (from.width() == 8) {
    plan_.when(from.row() % 2, [&] { plan_.scalar_accesses(from.rows()); });
    plan_.when(from.row() > 2, [&] { without_instruction(words, 1); });
  } else {
    without_instruction(words, result_elements);
  }
  plan_.scalar_loop(from.rows() * result_elements);
}

void Reduction::aligned_row(const Tile& row, const Tile& to, const Count& scratch) {
  if (by_blocks_) {
    const Count is_long = row.row() > row.per_repeat();
    plan_.when(is_long, [&] { add_fill(plan_, Tile::line(row.dtype, scratch)); });
    const Count left = reduce_blocks(row, round_up(row.row(), row.per_block()));
    return reduce_through_register(row.with_size(0, left));
  }
  if (!has_instruction(row.dtype) || op_ == MathOp::Add)
    return ar(as_one_row(row), {to.dtype, {1, 1}, {to.strides[0], 1}, to.skew});
  plan_.when(row.row() > row.per_repeat(), [&] {
    plan_.issue({"vdup", row.width()}, 1, 1);
    plan_.barrier();
    fold_into_one_repeat(row);
    plan_.barrier();
  });
  reduce_through_register(row.with_size(0, min(row.row(), row.per_repeat())));
}

// Scalar reduces the first `head` columns, and `rest` adds the steps for the others.
void Reduction::after_head(const Tile& from, const Count& head,
                           const std::function<void(const Tile&)>& rest) {
  plan_.when(head > 0, [&] { plan_.scalar_loop(from.rows() * head); });
  plan_.when(head < from.row(), [&] { rest(from.with_size(from.rank() - 1, from.row() - head)); });
}

// If a row does not start on a block, Scalar reduces the elements before the next one. It goes
// through all of a sum or a product again, so that the result does not depend on the alignment.
void Reduction::r(const Tile& from, const Tile& to, const Count& scratch) {
  const Count head = from.strides[0] == 1 ? min(from.head(), from.row()) : from.row();
  plan_.when(head < from.row(),
             [&] { aligned_row(Tile::line(from.dtype, from.row() - head), to, scratch); });
  plan_.when(head > 0,
             [&] { plan_.scalar_loop(depends_on_order() && !by_blocks_ ? from.row() : head); });
}

void Reduction::ar(const Tile& from, const Tile& to) {
  if (drains_first) plan_.drain();
  const bool is_power_of_two = std::has_single_bit(static_cast<uint64_t>(from.strides[0]));
  Count has_rows = from.is_aligned_along(0) ? 1 : 0;
  if (from.width() == 8) has_rows = has_rows | (from.row() < 2);
  const Count is_aligned =
      from.starts_aligned() &
      sums_short_rows(from, to).choose(is_power_of_two ? to.starts_aligned() : 0, has_rows);
  plan_.when(
      is_aligned, [&] { by_blocks_ ? floats_by_blocks(from, to) : aligned_rows(from, to); },
      [&] { plan_.scalar_loop(from.elements()); });
}

// If the planes are as far apart in both tiles, they make one matrix, gaps included.
void Reduction::aar(const Tile& from, const Tile& to) {
  const auto rows_in_plane = [](const Tile& tile) {
    const Shape& strides = tile.strides;
    return strides[2] == 1 && strides[1] > 0 && strides[0] > 0 && strides[0] % strides[1] == 0
               ? strides[0] / strides[1]
               : 0;
  };
  if (const int64_t rows = rows_in_plane(from); rows > 0 && rows == rows_in_plane(to))
    return ar(from.without_axis(0).with_size(0, from.sizes[0] * rows), to.without_axis(0));
  const auto along = [&](size_t axis) {
    plan_.loop(from.sizes[axis], [&] { ar(from.without_axis(axis), to.without_axis(axis)); });
  };
  Count along_first = to.strides[0] != 1 ? from.sizes[0] <= from.sizes[1] : 0;
  if (to.strides[1] == 1) along_first = 1;
  plan_.when(along_first, [&] { along(0); }, [&] { along(1); });
}

void Reduction::ra(const Tile& from, const Tile& to) {
  const Count starts_alike =
      depends_on_order() ? from.starts_aligned() & to.starts_aligned() : from.skew == to.skew;
  const Count has_columns = from.has_aligned_strides() && to.strides[1] == 1 ? starts_alike : 0;
  after_head(from, has_columns.choose(min(from.head(), from.row()), from.row()),
             [&](const Tile& rest) { halve_columns(rest); });
}

// The first plane is copied, and each further one is combined with it.
void Reduction::raa(const Tile& from, const Tile& to) {
  const bool has_strides = from.has_aligned_strides() && to.without_axis(0).has_aligned_strides();
  const Count has_columns = has_strides ? from.skew == to.skew : 0;
  after_head(from, has_columns.choose(min(from.head(), from.row()), from.row()),
             [&](const Tile& rest) {
               const Tile plane = rest.without_axis(0);
               add_elementwise(plan_, "vor", {plane, plane}, plane);
               plan_.loop(rest.sizes[0] - 1, [&] { combine(plane); });
             });
}

// With few planes, each is reduced on its own. With many, each step works on one row of them all.
void Reduction::ara(const Tile& from, const Tile& to) {
  const Count& length = from.sizes[1];
  const Count rounds = floor_log2(length);
  const Count rest = length - length.floor_power_of_two();
  const bool has_strides = from.has_aligned_strides() && to.without_axis(1).has_aligned_strides();
  const auto across_planes = [&] {
    const Tile slice = from.without_axis(1);
    plan_.when(length == 1, [&] { add_elementwise(plan_, "vor", {slice, slice}, slice); });
    plan_.loop(length - 1, [&] { add_elementwise(plan_, pairwise(), {slice, slice}, slice); });
    plan_.barrier(rounds + rest + ((rest > 0) & (rounds > 1)));
  };
  plan_.when(
      has_strides ? (rounds + rest <= from.sizes[0]) & from.starts_aligned() & to.starts_aligned()
                  : 0,
      across_planes,
      [&] { plan_.loop(from.sizes[0], [&] { ra(from.without_axis(0), to.without_axis(0)); }); });
}

// Scalar stores the value and the index from a register.
void Reduction::r_with_index(const Tile& from) {
  const auto on_vector = [&] {
    plan_.stream({"vcmax", from.width()}, from.row());
    plan_.scalar_accesses(2);
  };
  plan_.when(from.strides[0] == 1 ? from.starts_aligned() : 0, on_vector,
             [&] { plan_.scalar_loop(from.row()); });
}

void Reduction::ar_with_index(const Tile& from, const Tile& values, const Tile& indices) {
  const bool is_dense = values.strides[0] == 1 && indices.strides[0] == 1;
  const Count is_column = is_dense && from.strides[0] == 1
                              ? (from.row() == 1) & from.starts_aligned() &
                                    values.starts_aligned() & indices.starts_aligned()
                              : 0;
  const auto copy_column = [&] {
    const Tile column = Tile::line(from.dtype, from.rows());
    add_aligned_copy(plan_, column, column);
    plan_.stream({"vdup", 32}, from.rows());
  };
  const auto one_by_one = [&] {
    plan_.loop(from.rows(), [&] { r_with_index(Tile::line(from.dtype, from.row())); });
  };
  plan_.first_of({{is_column, copy_column},
                  {from.is_aligned_along(0) ? !from.starts_aligned() : 1,
                   [&] { plan_.scalar_loop(from.elements()); }},
                  {from.row() > from.per_repeat(), one_by_one}},
                 [&] { reduce_each_repeat(from, is_dense, 2); });
}

// Each row is compared with the best so far, and a select then updates the indices.
void Reduction::ra_with_index(const Tile& from, const Tile& values, const Tile& indices) {
  const Count& row = from.row();
  const auto on_vector = [&] {
    plan_.scalar_accesses(1);
    plan_.load_mask();
    add_move(plan_, from.width(), 1, row);
    plan_.barrier();
    plan_.stream({"vdup", 32}, row);
    plan_.loop(from.rows() - 1, [&] {
      plan_.barrier(3);
      plan_.stream({"vcmp", from.width()}, row);
      plan_.stream({pairwise(), from.width()}, row);
      plan_.stream({"vdup", 32}, row);
      plan_.stream({"vsel", 32}, row);
    });
  };
  const bool has_strides =
      from.has_aligned_strides() && values.strides[1] == 1 && indices.strides[1] == 1;
  plan_.when(
      has_strides ? from.starts_aligned() & values.starts_aligned() & indices.starts_aligned() : 0,
      on_vector, [&] { plan_.scalar_loop(from.elements()); });
}

}  // namespace piton::hivm
