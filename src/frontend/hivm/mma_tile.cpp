// This file imports the routine `mma_tile`.
//
// The routine cuts K into parts that fit half of L0A and of L0B. It loads each part into one half
// while the Cube multiplies the other. It also waits for and sets some of the compiler's flags,
// whose events are among its operands, where -1 stands for none.
#include <algorithm>
#include <array>

#include "frontend/hivm/cube_routines.h"
#include "frontend/hivm/matrices.h"

namespace piton::hivm {
namespace {

using buffer::Op;
using buffer::Operand;

// The Cube needs a barrier between two products into one result that has fewer fractals than this.
constexpr int64_t kFractalsWithoutBarrier = 10;

class MatrixProduct {
 public:
  MatrixProduct(Importer& in, const mlir::Operation& op, std::string_view callee) : in_(in) {
    size_t next = 0;
    a_ = as_matrix(in, operand_in(in, op, next++, Space::L1));
    b_ = as_matrix(in, operand_in(in, op, next++, Space::L1));
    clears_ = in.scalar(op, next++);
    for (Scalar* size : {&m_, &k_, &n_}) *size = in.position(op, next++);
    if (callee.starts_with("mma_tile_with_")) bias_ = operand_in(in, op, next++, Space::L1);
    c_ = as_matrix(in, operand_in(in, op, next++, Space::L0C));
    if (in.has_library_2_1()) {
      const auto* cell = std::get_if<Cell>(&in.value(op, next++));
      if (cell == nullptr) in.unsupported("it has no record of the half that it used last");
      last_half_ = *cell;
    }
    for (Scalar* event : {&a_is_ready_, &b_is_ready_, &a_is_free_, &b_is_free_, &iteration_})
      *event = in.position(op, next++);
    for (Scalar& event : half_events_) event = in.position(op, next++);
    unit_flag_ = in.scalar(op, next++);
    if (last_half_) ++next;  // the group of the unit flag
    if (next != op.operands.size()) in.unsupported("it does not know this form of the routine");
    read_name(callee);
    choose_part_length();
  }

  void emit() {
    const auto has = [&](const Scalar& size) { return in_.binary(MathOp::Gt, size, in_.index(0)); };
    const Scalar has_work =
        in_.binary(MathOp::And, in_.binary(MathOp::And, has(m_), has(k_)), has(n_));
    in_.branch(has_work, [&] { emit_parts(); }, [&] { only_pass_flags_on(); });
  }

 private:
  void read_name(std::string_view rest) {
    const auto accept = [&](std::string_view word) {
      const bool is_next = rest.starts_with(word);
      if (is_next) rest.remove_prefix(word.size());
      return is_next;
    };
    const std::string bias = bias_ ? cat("with_", library_name(bias_->dtype), "_bias_") : "";
    const bool has_types =
        accept(cat("mma_tile_", bias, library_name(a_.dtype), "_to_", library_name(c_.dtype)));
    if (accept("_ta")) a_ = transposed(a_);
    const bool transposes_b = accept("_tb");
    if (transposes_b) b_ = transposed(b_);
    hf32_ = accept("_hf32");
    if (!has_types || !rest.empty()) in_.unsupported("it does not know this form of the routine");
    column_unit_ = transposes_b ? in_.chip.fractal_rows : alignment();
  }

  int64_t fixed(const Scalar& size) const {
    const int64_t value = in_.known(size).value_or(0);
    if (value <= 0) in_.unsupported("the size of an operand is known only at run time");
    return value;
  }

  int64_t alignment() const {
    return std::max(in_.chip.fractal_rows, in_.chip.fractal_row_bytes / byte_size(a_.dtype));
  }

  // If not even the shortest part fits half of the memories, the routine uses the whole of them.
  void choose_part_length() {
    const int64_t side = round_up(std::max(fixed(a_.sizes[0]), fixed(b_.sizes[1])), alignment());
    const int64_t bytes =
        std::min(in_.chip.memory(Space::L0A).bytes, in_.chip.memory(Space::L0B).bytes);
    const auto length_in = [&](int64_t room) {
      return room / byte_size(a_.dtype) / side / alignment() * alignment();
    };
    half_bytes_ = length_in(bytes / 2) > 0 ? bytes / 2 : 0;
    part_length_ = length_in(half_bytes_ > 0 ? half_bytes_ : bytes);
    if (part_length_ == 0) in_.unsupported("its tiles are too wide for L0A and L0B, so it traps");
  }

  void only_pass_flags_on() {
    in_.flag(Op::WaitFlag, Pipe::MTE2, Pipe::MTE1, a_is_ready_);
    in_.flag(Op::WaitFlag, Pipe::MTE2, Pipe::MTE1, b_is_ready_);
    in_.flag(Op::SetFlag, Pipe::MTE1, Pipe::MTE2, a_is_free_);
    in_.flag(Op::SetFlag, Pipe::MTE1, Pipe::MTE2, b_is_free_);
  }

  // Sets or waits for the event of each half for which the compiler has given none.
  void own_half_flags(Op op) {
    for (int64_t half = 0; half < 2; ++half) {
      in_.branch(in_.equals(half_events_[half], -1),
                 [&] { in_.flag(op, Pipe::Cube, Pipe::MTE1, half); });
    }
  }

  // The Cube computes all the rows of the result, whatever `m` is, and whole fractals of columns.
  // The columns beyond those keep what L0C held.
  void cut_to_size() {
    const int64_t depth = std::min(fixed(a_.sizes[1]), fixed(b_.sizes[0]));
    in_.refuse_if(in_.untimed([&] { return in_.binary(MathOp::Gt, k_, in_.index(depth)); }),
                  bias_ ? "its K is larger than its operands. The vendor's compiler is known to "
                          "drop the transpose of an operand when it folds a bias into a dot"
                        : "its K is larger than its operands");
    k_.most = std::min(k_.most, depth);
    const Scalar rows = in_.index(std::min(fixed(a_.sizes[0]), fixed(c_.sizes[0])));
    const Scalar columns = in_.untimed([&] {
      const Scalar whole = in_.mul(blocks_of(n_, column_unit_), in_.index(column_unit_));
      const int64_t most = std::min(fixed(b_.sizes[1]), fixed(c_.sizes[1]));
      return in_.binary(MathOp::Min, whole, in_.index(most));
    });
    a_ = corner(a_, rows, k_);
    b_ = corner(b_, k_, columns);
    c_ = corner(c_, rows, columns);
  }

  Scalar blocks_of(const Scalar& size, int64_t unit) {
    return in_.binary(MathOp::DivS, in_.add(size, in_.index(unit - 1)), in_.index(unit));
  }

  void emit_parts() {
    cut_to_size();
    own_half_flags(Op::SetFlag);
    // In release 2.1, a part that takes the whole of the memories also waits for the second half.
    const bool takes_both = last_half_ && half_bytes_ == 0;
    if (takes_both) in_.flag(Op::WaitFlag, Pipe::Cube, Pipe::MTE1, 1);
    for (int64_t start = 0; start < k_.most; start += part_length_) {
      const auto in_either_half = [&] {
        if (half_bytes_ == 0) return emit_part(start, 0);
        in_.branch(
            takes_first_half(start), [&] { emit_part(start, 0); }, [&] { emit_part(start, 1); });
      };
      in_.branch(start == 0 ? in_.truth(true) : reaches(start), in_either_half);
    }
    if (takes_both) in_.flag(Op::SetFlag, Pipe::Cube, Pipe::MTE1, 1);
    own_half_flags(Op::WaitFlag);
    if (last_half_ && bias_) in_.hand_over(Pipe::Cube, Pipe::MTE1);
  }

  // Returns whether the part that starts here goes into the first half of the memories.
  Scalar takes_first_half(int64_t start) {
    if (last_half_) {
      const Scalar last = in_.read(*last_half_);
      in_.assign(last_half_->variable, in_.untimed([&] {
        return in_.math(MathOp::CastU, last.operand.dtype, {in_.equals(last, 0)});
      }));
      return in_.binary(MathOp::Ne, last, in_.constant(last.operand.dtype, 0));
    }
    const Scalar first_part = in_.untimed([&] {
      const Scalar earlier = in_.select(in_.equals(iteration_, -1), in_.index(0), iteration_);
      return in_.mul(earlier, blocks_of(k_, part_length_));
    });
    return in_.is_multiple(in_.add(first_part, in_.index(start / part_length_)), 2);
  }

  // Returns whether K has a part that starts here.
  Scalar reaches(int64_t start) {
    return start >= k_.most ? in_.truth(false) : in_.binary(MathOp::Gt, k_, in_.index(start));
  }

  // Returns a dense view, with the sizes of `like`, of the buffer at an address of L0A, L0B or BT.
  Memref library_buffer(Space space, int64_t address, Memref like) {
    const Shape shape{like.sizes[0].most, like.sizes[1].most};
    const int64_t bytes = space == Space::BT
                              ? round_up(shape[1] * byte_size(like.dtype), in_.chip.block_bytes)
                              : fractal_bytes(in_.chip, like.dtype, shape, space == Space::L0B);
    buffer::BufferId& id = in_.library_buffers[{space, address}];
    if (!id) id = in_.program.add_buffer(space, like.dtype, shape, in_.loc).buffer;
    buffer::Buffer& buffer = in_.program.buffers[id];
    buffer.bytes = std::max(buffer.bytes, bytes);
    buffer.addresses = {address};
    like.space = space;
    like.buffer = id;
    like.offset = in_.index(0);
    like.strides = {in_.index(shape[1]), in_.index(1)};
    return like;
  }

  // Copies the part of a factor that begins at `start` on its axis of K, and returns the copy.
  Operand load_part(Memref factor, size_t axis, int64_t start, const Scalar& length, Space space,
                    int64_t half) {
    factor.offset = in_.add(factor.offset, in_.mul(in_.index(start), factor.strides[axis]));
    factor.sizes[axis] = length;
    Operand loaded = in_.view(library_buffer(space, half * half_bytes_, factor));
    in_.emit({Op::Copy, loaded, {in_.view(factor)}}, Pipe::MTE1);
    return loaded;
  }

  // Copies the bias to its table, and returns that, repeated for each row of the result.
  Memref load_bias(Memref row) {
    in_.require_valid(row.rank() > 0, "needs a row as its bias");
    Memref table = row;
    table.dtype = c_.dtype;
    table.sizes = {in_.index(1), in_.index(c_.sizes[1].most)};
    table = library_buffer(Space::BT, 0, table);
    // The bias may be shorter than a fractal. Nothing stores the columns beyond it.
    const int64_t held = in_.program.buffers[row.buffer].bytes / byte_size(row.dtype);
    Memref filled = table;
    row.sizes = filled.sizes = {in_.index(1), in_.index(std::min(c_.sizes[1].most, held))};
    row.strides = table.strides;
    in_.untimed_branch(
        clears_, [&] { in_.emit({Op::Copy, in_.view(filled), {in_.view(row)}}, Pipe::MTE1); });
    table.sizes[0] = c_.sizes[0];
    table.strides[0] = in_.index(0);
    return table;
  }

  void emit_part(int64_t start, int64_t half) {
    const bool is_first = start == 0;
    const Scalar is_last = in_.negate(reaches(start + part_length_));
    Scalar length =
        in_.binary(MathOp::Min, in_.add(k_, in_.index(-start)), in_.index(part_length_));
    length.most = std::min(part_length_, k_.most - start);
    const Scalar given = last_half_ && half_bytes_ == 0 ? in_.index(0) : half_events_[half];
    const Scalar event = in_.select(in_.equals(given, -1), in_.index(half), given);
    const auto release = [&](const Scalar& is_free) {
      if (in_.known(is_free) == -1) return;
      in_.untimed_branch(is_last, [&] { in_.flag(Op::SetFlag, Pipe::MTE1, Pipe::MTE2, is_free); });
    };

    in_.flag(Op::WaitFlag, Pipe::Cube, Pipe::MTE1, event);
    if (is_first) in_.flag(Op::WaitFlag, Pipe::MTE2, Pipe::MTE1, a_is_ready_);
    const Operand a = load_part(a_, 1, start, length, Space::L0A, half);
    release(a_is_free_);
    if (is_first) in_.flag(Op::WaitFlag, Pipe::MTE2, Pipe::MTE1, b_is_ready_);
    const Operand b = load_part(b_, 0, start, length, Space::L0B, half);
    release(b_is_free_);
    std::optional<Memref> table;
    if (bias_ && is_first) table = load_bias(*bias_);
    if (last_half_) {
      in_.hand_over(Pipe::MTE1, Pipe::Cube);
    } else {
      in_.flag(Op::SetFlag, Pipe::MTE1, Pipe::Cube, event);
      in_.flag(Op::WaitFlag, Pipe::MTE1, Pipe::Cube, event);
    }

    if (is_first) wait_for_unit_flag(in_, unit_flag_, Pipe::FixPipe, Pipe::Cube);
    if (table) in_.untimed_branch(clears_, [&] { start_from_bias(*table); });
    in_.untimed_branch(
        is_first && !table ? clears_ : in_.truth(false), [&] { multiply(a, b, length, false); },
        [&] { multiply(a, b, length, true); });
    const int64_t fewest_columns = ceil_div(kFractalsWithoutBarrier * in_.chip.fractal_rows,
                                            ceil_div(c_.sizes[0].most, in_.chip.fractal_rows));
    in_.branch(in_.binary(MathOp::Lt, n_, in_.index(fewest_columns)),
               [&] { in_.barrier(Pipe::Cube); });
    in_.flag(Op::SetFlag, Pipe::Cube, Pipe::MTE1, event);
  }

  void start_from_bias(Memref table) {
    table.sizes = c_.sizes;
    in_.emit({Op::Copy, in_.view(c_), {in_.view(table)}}, Pipe::Cube, {{"mmad_start"}});
  }

  void multiply(const Operand& a, const Operand& b, const Scalar& length, bool accumulates) {
    const int64_t side = in_.chip.fractal_rows;
    const Scalar fractals = in_.untimed([&] {
      const Scalar depth = blocks_of(length, in_.chip.fractal_row_bytes / byte_size(a.dtype));
      return in_.mul(in_.mul(blocks_of(c_.sizes[0], side), blocks_of(c_.sizes[1], side)), depth);
    });
    buffer::Step step{cat("mmad_", hf32_ ? "hf32" : name(a.dtype))};
    if (const auto count = in_.known(fractals)) {
      step.units = *count;
    } else {
      step.units_in = fractals.operand.reg;
    }
    const Operand c = in_.view(c_);
    in_.emit({Op::Mmad, c, {a, b, accumulates ? c : Operand{}}, {.hf32 = hf32_}}, Pipe::Cube,
             {step});
  }

  Importer& in_;
  Memref a_;  // M by K
  Memref b_;  // K by N
  Memref c_;
  std::optional<Memref> bias_;
  Scalar clears_;  // whether the result starts from zero or the bias, and not from what it holds
  Scalar m_;
  Scalar k_;
  Scalar n_;
  // These are events between MTE2 and MTE1, before and after the routine reads L1.
  Scalar a_is_ready_;
  Scalar b_is_ready_;
  Scalar a_is_free_;
  Scalar b_is_free_;
  Scalar iteration_;  // of the loops around the call, so that the halves alternate across calls
  std::optional<Cell> last_half_;      // From release 2.1 on, this does that job.
  std::array<Scalar, 2> half_events_;  // between the Cube and MTE1, for each half
  Scalar unit_flag_;
  bool hf32_ = false;
  int64_t column_unit_ = 0;  // N is rounded up to a multiple of this
  int64_t half_bytes_ = 0;   // 0 if a part takes the whole of L0A and L0B
  int64_t part_length_ = 0;
};

}  // namespace

void import_mma_tile(Importer& in, const mlir::Operation& op, std::string_view callee) {
  MatrixProduct(in, op, callee).emit();
}

}  // namespace piton::hivm
