#include "passes/tile/lower_grid_barriers.h"

#include "ir/tile/dma.h"
#include "ir/tile/rewriter.h"
#include "passes/tile/sides.h"
#include "support/error.h"

namespace piton::passes {
namespace {

using namespace tile;

constexpr int64_t kFlagId = -1;  // no author's

class MeetingLowerer : public Rewriter {
 public:
  MeetingLowerer(const Function& function, int vector_cores)
      : Rewriter(function), has_cube_(sides_of(function, function.body).cube) {
    walk(function.body, [&](const Op& op) {
      if (op.opcode == Opcode::SubCore) vector_cores_ = vector_cores;
    });
  }

 private:
  void hand_over(bool from_cube) {
    const Pipe pipe = from_cube ? Pipe::FixPipe : Pipe::MTE3;
    for (const Opcode opcode : {Opcode::SetFlag, Opcode::WaitFlag})
      b.emit({opcode, {}, {from_cube ? 1 : 0, kFlagId, static_cast<int64_t>(pipe)}}, {});
  }

  void wait_for_other_blocks() {
    const Value counter = b.emit(Opcode::MeetingCounter, {}, {DType::I64});
    const Dma arrival{
        counter, b.broadcast(b.i32(1), {1}), {}, {}, {{b.i64(4), b.i64(0), b.i64(1)}}};
    const Value ticket = b.first_element(
        b.emit(Opcode::DmaAtomic, arrival.pack(), {DType::I32, {1}},
               {static_cast<int64_t>(MathOp::Add), static_cast<int64_t>(AtomicKind::Combine)}));
    const Value cores =
        b.mul(b.emit(Opcode::NumPrograms, {}, {DType::I32}, {kBlockAxis}), b.i32(vector_cores_));
    const Value everyone = b.add(b.sub(ticket, b.math(MathOp::RemS, {ticket, cores})), cores);
    b.control({Opcode::Loop}, 0, [&](size_t, Block& spin) {
      const Value arrived = b.emit(Opcode::DmaLoad, Dma{counter}.pack(), {DType::I32}, {1, 0});
      spin.condition = b.math(MathOp::Lt, {arrived, everyone});
    });
  }

  void rewrite(const Op& op) override {
    if (op.opcode != Opcode::Meet) return copy(op);
    const int64_t who = op.attrs[0];
    if (who == kOwnVectorCores && !has_cube_)
      fail(Fault::Unsupported, op.loc, "all_sub_vector needs a kernel that also uses the Cube");
    if (who == kAllCubeCores && !has_cube_) return;
    b.emit({Opcode::Barrier}, {});
    if (who == kOwnVectorCores) return hand_over(false), hand_over(true);
    const bool with_cube = has_cube_ && who != kAllVectorCores;
    if (with_cube) hand_over(true);
    wait_for_other_blocks();
    if (with_cube) hand_over(false);
  }

  bool has_cube_;
  int vector_cores_ = 1;
};

}  // namespace

Function lower_meetings(const Function& function, int vector_cores_per_block) {
  return MeetingLowerer(function, vector_cores_per_block).run();
}

}  // namespace piton::passes
