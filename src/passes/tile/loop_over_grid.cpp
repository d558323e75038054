#include "passes/tile/loop_over_grid.h"

#include "ir/tile/rewriter.h"

namespace piton::passes {
namespace {

using namespace tile;

class GridLooper : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  Value ask(Opcode what, int64_t axis) { return b.emit(what, {}, {DType::I32}, {.axis = axis}); }

  // Returns the product of the grid's sizes on the axes from `first` on.
  Value programs_from(int64_t first) {
    Value count = b.i32(1);
    for (int64_t axis = first; axis < kBlockAxis; ++axis)
      count = b.mul(count, ask(Opcode::NumPrograms, axis));
    return count;
  }

  void rewrite_body() override {
    const Values bounds{ask(Opcode::ProgramId, kBlockAxis), programs_from(0),
                        ask(Opcode::NumPrograms, kBlockAxis)};
    b.control({Opcode::For, bounds, {.kind = LoopKind::Parallel}}, 0, [&](size_t, Block& body) {
      program_ = body.args[0];
      rewrite_ops(source.body);
    });
  }

  void rewrite(const Op& op) override {
    if (op.opcode != Opcode::ProgramId) return copy(op);
    const int64_t axis = op.attrs.axis;
    const Value scaled = b.math(MathOp::DivS, {program_, programs_from(axis + 1)});
    map(op.result(),
        axis == 0 ? scaled : b.math(MathOp::RemS, {scaled, ask(Opcode::NumPrograms, axis)}));
  }

  Value program_;
};

}  // namespace

Function loop_over_grid(const Function& function) { return GridLooper(function).run(); }

}  // namespace piton::passes
