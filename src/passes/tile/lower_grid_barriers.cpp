#include "passes/tile/lower_grid_barriers.h"

#include "ir/tile/dma.h"
#include "ir/tile/rewriter.h"
#include "passes/tile/sides.h"
#include "support/error.h"

namespace piton::passes {
namespace {

using namespace tile;

class GridBarrierLowerer : public Rewriter {
 public:
  GridBarrierLowerer(const Function& function, int vector_cores)
      : Rewriter(function), has_cube_(sides_of(function, function.body).cube) {
    walk(function.body, [&](const Op& op) {
      if (op.opcode == Opcode::SubCore) vector_cores_ = vector_cores;
    });
  }

 private:
  // Makes the other side of the block wait until this side has finished its writes to GM.
  void signal(Side from) {
    const Pipe pipe = from == Side::Cube ? Pipe::FixPipe : Pipe::MTE3;
    b.emit({Opcode::SetFlag, {}, {.from = from, .id = kGridBarrierFlag, .pipe = pipe}}, {});
    b.emit({Opcode::WaitFlag, {}, {.from = from, .id = kGridBarrierFlag}}, {});
  }

  void wait_for_other_blocks() {
    const Value counter = b.emit(Opcode::BarrierCounter, {}, {DType::I64});
    const Dma arrival{
        counter, b.broadcast(b.i32(1), {1}), {}, {}, {{b.i64(4), b.i64(0), b.i64(1)}}};
    const Value ticket = b.first_element(
        b.emit(Opcode::DmaAtomic, arrival.pack(), {DType::I32, {1}}, {.math = MathOp::Add}));
    const Value cores = b.mul(b.emit(Opcode::NumPrograms, {}, {DType::I32}, {.axis = kBlockAxis}),
                              b.i32(vector_cores_));
    const Value everyone = b.add(b.sub(ticket, b.math(MathOp::RemS, {ticket, cores})), cores);
    b.control({Opcode::Loop}, 0, [&](size_t, Block& spin) {
      const Value arrived =
          b.emit(Opcode::DmaLoad, Dma{counter}.pack(), {DType::I32}, {.is_volatile = true});
      spin.condition = b.math(MathOp::Lt, {arrived, everyone});
    });
  }

  void rewrite(const Op& op) override {
    if (op.opcode != Opcode::GridBarrier) return copy(op);
    using enum BarrierScope;
    const BarrierScope scope = op.attrs.scope;
    if (scope == OwnVectorCores && !has_cube_)
      fail(Fault::Unsupported, op.loc, "all_sub_vector needs a kernel that also uses the Cube");
    if (scope == AllCubeCores && !has_cube_) return;
    b.emit({Opcode::Barrier}, {});
    if (scope == OwnVectorCores) {
      signal(Side::Vector);
      signal(Side::Cube);
      return;
    }
    const bool with_cube = has_cube_ && scope != AllVectorCores;
    if (with_cube) signal(Side::Cube);
    wait_for_other_blocks();
    if (with_cube) signal(Side::Vector);
  }

  bool has_cube_;
  int vector_cores_ = 1;
};

}  // namespace

Function lower_grid_barriers(const Function& function, int vector_cores_per_block) {
  return GridBarrierLowerer(function, vector_cores_per_block).run();
}

}  // namespace piton::passes
