// This file imports the power of 32-bit integers. It follows the library's Vector/Pow.
//
// The library squares the bases until it has used up the bits of every exponent, so its time
// depends on the values. The imported program has the same loop, and like the library overwrites
// the bases.
#include "frontend/hivm/operands.h"
#include "frontend/hivm/reduction_steps.h"
#include "frontend/hivm/shared_steps.h"

namespace piton::hivm {
namespace {

class IntegerPower {
 public:
  explicit IntegerPower(const Call& call)
      : call_(call),
        in_(call.in),
        base_(call.memref(0)),
        result_(call.memref(2)),
        row_(call.tile(2).row()),
        bits_left_(temporary(0)),
        factor_(temporary(1)) {}

  void emit() {
    add_steps([&](Plan& plan) {
      add_in_turn(plan, {"vdup", "vcmps", "vdup"});
      add_select(plan, 32, row_);
      add_in_turn(plan, {"vconv", "vcmps", "vdup", "vmul"});
      add_select(plan, 32, row_);
      plan.barrier();
      add_in_turn(plan, {"vcmps", "vand", "vdup"});
    });
    start();
    in_.loop([&] { return use_one_bit(); });
    add_steps([&](Plan& plan) {
      add_in_turn(plan, {"vconv", "vdup", "vdiv", "vconv"});
      add_select(plan, 32, row_);
    });
  }

 private:
  Memref temporary(int64_t number) const {
    Memref row = result_;
    row.buffer = call_.scratch;
    row.offset = in_.index(number * round_up(row_.most(), in_.per_block(DType::I32)));
    row.strides = {in_.index(1)};
    return row;
  }

  Scalar number(int64_t value) const { return in_.constant(DType::I32, value); }

  void compute(const Memref& out, MathOp op, const Values& ins) const {
    emit_extra_result(in_, elementwise_instr(in_, buffer::Op::Math, op, ins, out));
  }

  void add_in_turn(Plan& plan, std::initializer_list<std::string_view> names) const {
    for (const std::string_view name : names) {
      plan.stream({name, 32}, row_);
      plan.barrier();
    }
  }

  void add_steps(const std::function<void(Plan&)>& on_vector) const {
    Plan plan(in_);
    plan.when(call_.is_aligned(), [&] { on_vector(plan); });
    call_.emit(plan, {buffer::Op::Work});
  }

  // A negative power is 0 unless the base is 1 or -1, so any other base becomes 0 for it.
  void start() const {
    const Value& exponent = call_.args[1];
    compute(factor_, MathOp::Abs, {base_});
    compute(factor_, MathOp::MinU, {factor_, number(2)});
    compute(factor_, MathOp::ShrU, {factor_, number(1)});
    compute(bits_left_, MathOp::ShrU, {exponent, number(31)});
    compute(factor_, MathOp::And, {factor_, bits_left_});
    compute(factor_, MathOp::Sub, {factor_, number(1)});
    compute(bits_left_, MathOp::Abs, {exponent});
    compute(base_, MathOp::And, {base_, factor_});
    emit_extra_result(in_, copy_between(in_, number(1), result_));
  }

  // Multiplies by `1 + bit * (base - 1)`. Returns whether any exponent has more bits.
  Scalar use_one_bit() const {
    compute(factor_, MathOp::And, {bits_left_, number(1)});
    compute(base_, MathOp::Sub, {base_, number(1)});
    compute(factor_, MathOp::Mul, {factor_, base_});
    compute(factor_, MathOp::Add, {factor_, number(1)});
    compute(result_, MathOp::Mul, {result_, factor_});
    compute(base_, MathOp::Add, {base_, number(1)});
    compute(base_, MathOp::Mul, {base_, base_});
    compute(bits_left_, MathOp::ShrU, {bits_left_, number(1)});
    Memref any = factor_;
    any.sizes = {in_.index(1)};
    emit_extra_result(
        in_, {buffer::Op::Reduce, in_.view(any), {in_.view(bits_left_)}, {.math = MathOp::Or}});
    Plan plan(in_);
    const auto on_vector = [&] {
      add_in_turn(plan, {"vmul", "vand", "vcmps", "vmul"});
      add_select(plan, 32, row_);
      add_in_turn(plan, {"vshift"});
      Reduction sum(plan, MathOp::Add, false);
      sum.drains_first = !in_.has_library_2_1();
      sum.r(Tile::line(DType::I32, row_), Tile::of(in_, any), 0);
    };
    plan.when(call_.is_aligned(), on_vector, [&] { plan.scalar_loop(row_); });
    call_.emit(plan, {buffer::Op::Work});
    const Scalar left = in_.variable(DType::I32);
    in_.hand_over(Pipe::Vector, Pipe::Scalar);
    in_.emit({buffer::Op::Read, left.operand, {in_.view(any)}}, Pipe::Scalar,
             {{"scalar_ub_access"}});
    in_.hand_over(Pipe::Scalar, Pipe::Vector);
    return in_.binary(MathOp::Ne, left, number(0));
  }

  const Call& call_;
  Importer& in_;
  Memref base_;
  Memref result_;
  Count row_;
  Memref bits_left_;
  Memref factor_;
};

}  // namespace

void emit_power(Call& call) {
  call.in.require_valid(
      call.memref(2).dtype == DType::I32 && call.memref(2).rank() == 1 && call.scratch,
      "needs a row of i32, and a temporary");
  IntegerPower(call).emit();
}

}  // namespace piton::hivm
