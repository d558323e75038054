#include "passes/tile/fuse_dots.h"

#include <algorithm>

#include "ir/tile/dma.h"
#include "ir/tile/eliminate_dead_code.h"
#include "ir/tile/rewriter.h"

namespace piton::passes {
namespace {

using namespace tile;

class DotFuser : public Rewriter {
 public:
  DotFuser(const Function& function, const Chip& chip)
      : Rewriter(function),
        chip_(chip),
        uses_(count_uses(function)),
        bias_(function),
        sum_(function) {
    find_biases(function.body);
  }

 private:
  // Returns the loop and the index of its result, if `value` is a sum of dots that starts from
  // zero, and nothing else uses that sum or its partial sums.
  std::pair<const Op*, size_t> as_sum_of_dots(Value value) const {
    const Op* loop = source.def(value, Opcode::For);
    if (loop == nullptr || uses_[value] != 1) return {};
    const size_t slot = std::ranges::find(loop->results, value) - loop->results.begin();
    const Value arg = loop->carried()[slot];
    const Value next = loop->regions[0].yields[slot];
    const Op* dot = source.def(next, Opcode::Dot);
    const bool sums =
        dot != nullptr && dot->operands[2] == arg && uses_[arg] == 1 && uses_[next] == 1;
    if (!sums || source.constant(loop->inits()[slot]) != 0) return {};
    return {loop, slot};
  }

  void find_biases(const Block& block) {
    for (const Op* op : block.ops) {
      for (const Block& region : op->regions) find_biases(region);
      for (size_t side = 0; op->is(MathOp::Add) && side < 2; ++side) {
        const Value sum = op->operands[side];
        const Value row = bias_row(source, op->operands[1 - side]);
        const Op* loop = as_sum_of_dots(sum).first;
        if (loop == nullptr || !row || source.type(sum) != source.type(op->result())) continue;
        const auto at = std::ranges::find(block.ops, loop);
        if (at == block.ops.end() || std::find(block.ops.begin(), at, source.def(row)) == at)
          continue;
        bias_[sum] = row;
        sum_[op->result()] = sum;
      }
    }
  }

  Value emit_dot(const Op& dot, Value accumulator) {
    const Type& type = source.type(dot.result());
    const Values operands{get(dot.operands[0]), get(dot.operands[1]),
                          b.broadcast(accumulator, type.shape)};
    const int64_t bytes = element_count(type.shape) * byte_size(type.dtype);
    if (type.rank() == 2 || bytes <= chip_.memory(Space::L0C).bytes)
      return emit_like(dot, operands, type);

    const Value start = b.emit(Opcode::Undef, {}, type);
    return b.counted_loop(
        b.i32(0), b.i32(type.shape[0]), b.i32(1), {start}, [&](Value batch, const Values& whole) {
          const Values at{batch, b.i32(0), b.i32(0)};
          Values matrices;
          for (const Value operand : operands) {
            const Shape& shape = b.type(operand).shape;
            matrices.push_back(
                b.reshape(b.slice(operand, at, {1, shape[1], shape[2]}), {shape[1], shape[2]}));
          }
          const Value product = emit_like(dot, matrices, b.type(matrices[2]));
          return Values{
              b.insert(whole[0], b.reshape(product, {1, type.shape[1], type.shape[2]}), at)};
        })[0];
  }

  bool fuse_addition(const Op& add) {
    for (size_t side = 0; side < 2; ++side) {
      const Value product = add.operands[side];
      const Op* dot = source.def(product, Opcode::Dot);
      if (dot == nullptr || uses_[product] != 1 || source.constant(dot->operands[2]) != 0 ||
          source.type(product) != source.type(add.result())) {
        continue;
      }
      map(add.result(), emit_dot(*dot, get(add.operands[1 - side])));
      return true;
    }
    return false;
  }

  void start_from_biases(const Op& loop) {
    Values inits = get_all(loop.inits());
    for (size_t i = 0; i < inits.size(); ++i) {
      const Value row = bias_[loop.results[i]];
      if (!row) continue;
      const Type& type = b.type(inits[i]);
      inits[i] =
          b.broadcast(b.cast(b.reshape(get(row), {1, type.shape[1]}), type.dtype), type.shape);
    }
    copy_control(loop, inits);
  }

  void rewrite(const Op& op) override {
    if (op.opcode == Opcode::For) return start_from_biases(op);
    if (op.opcode == Opcode::Dot && op.operands[2])
      return map(op.result(), emit_dot(op, get(op.operands[2])));
    if (op.is(MathOp::Add) && sum_[op.result()]) return map(op.result(), get(sum_[op.result()]));
    if (!op.is(MathOp::Add) || !fuse_addition(op)) copy(op);
  }

  const Chip& chip_;
  ValueMap<int> uses_;
  ValueMap<Value> bias_;  // for a loop's result, the row that it now starts from
  ValueMap<Value> sum_;   // for an addition, the loop's result that now includes it
};

}  // namespace

Value bias_row(const Function& function, Value value) {
  const Type& matrix = function.type(value);
  value = function.unbroadcast(value);
  if (matrix.rank() != 2 || function.type(value).shape != Shape{1, matrix.shape[1]}) return {};
  for (const Op* op = function.def(value); op != nullptr; op = function.def(value)) {
    if (op->opcode == Opcode::DmaLoad) return Dma::of(function, *op).is_regular() ? value : Value{};
    const bool widens = op->is(MathOp::Cast) &&
                        function.type(op->operands[0]).dtype == DType::F16 &&
                        function.type(value).dtype == DType::F32;
    if (!widens && op->opcode != Opcode::Reshape) break;
    value = op->operands[0];
  }
  return {};
}

Function fuse_dots(const Function& function, const Chip& chip) {
  // The pass runs twice. The first run turns `acc += dot(a, b)` into `acc = dot(a, b, acc)`, which
  // is the form in which the second finds a loop that can start from a bias.
  const Function once = DotFuser(function, chip).run();
  return DotFuser(eliminate_dead_code(once), chip).run();
}

}  // namespace piton::passes
