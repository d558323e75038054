// This file imports the lock that the vendor's compiler puts around a read-modify-write of GM.
//
// The lock is a counter in GM, which holds the number of the block whose turn it is. A kernel's
// first lock is Piton's `$barrier_counter`, which also starts at 0 in each launch.
#include "frontend/hivm/routines.h"

namespace piton::hivm {
namespace {

using buffer::Op;

Scalar block_number() { return {{DType::I32, buffer::program_id_register(buffer::kBlockAxis)}}; }

buffer::Operand counter_of(const Call& call) {
  const Memref lock = call.memref(0);
  if (lock.address.operand.reg != buffer::kBarrierCounter || call.in.known(lock.offset) != 0)
    call.in.unsupported("its lock is not the launcher's");
  call.in.program.registers[buffer::kBarrierCounter].dtype = DType::I64;
  return lock.address.operand;
}

}  // namespace

void emit_lock(Call& call) {
  Importer& in = call.in;
  const buffer::Operand counter = counter_of(call);
  in.loop([&] {
    const Scalar turn = in.variable(DType::I32);
    in.emit({Op::Load,
             turn.operand,
             {counter, {}, {}, {}},
             {.gm_dtype = DType::I32, .sync = buffer::Sync::Waits, .is_volatile = true}},
            Pipe::Scalar, {{"scalar_gm_load"}});
    return in.binary(MathOp::Ne, turn, block_number());
  });
}

void emit_unlock(Call& call) {
  Importer& in = call.in;
  const buffer::Operand counter = counter_of(call);
  in.barrier(Pipe::Scalar);
  const Scalar next = in.add(block_number(), in.constant(DType::I32, 1));
  in.emit({Op::Store, {}, {counter, next.operand, {}, {}}, {.gm_dtype = DType::I32}}, Pipe::Scalar,
          {{"scalar_gm_load"}});
}

}  // namespace piton::hivm
