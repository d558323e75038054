// This file imports the locks that the vendor's compiler puts around a read-modify-write of GM.
//
// An ordered lock is a counter in GM, which holds the number of the core whose turn it is. An
// unordered one serves the cores as they arrive.
#include "frontend/hivm/counters.h"
#include "frontend/hivm/importer.h"

namespace piton::hivm {
namespace {

// The ordered locks are before this offset among the counters. At it is a counter that stays 0, and
// after that are the other locks.
constexpr int64_t kUnorderedLocks = buffer::kSharedCounterBytes / 2;
constexpr int64_t kMostUnorderedLocks = 63;

// Returns the offset in bytes of a routine's lock, in the launcher's memory for locks.
int64_t offset_of_lock(Importer& in, const mlir::Operation& op) {
  const Memref lock = in.memref(op, 0);
  const int64_t index = in.known(lock.offset).value_or(-1);
  if (lock.address.operand.reg != buffer::kBarrierCounter || index < 0 || index > INT32_MAX)
    in.unsupported("its lock is not the launcher's");
  return index * byte_size(lock.dtype);
}

Scalar turn_of_core(Importer& in, bool counts_sub_cores) {
  Scalar block{{DType::I32, buffer::program_id_register(buffer::kBlockAxis)}};
  if (!counts_sub_cores) return block;
  const Scalar cores = in.constant(DType::I32, in.program.cores[in.core].instances);
  return in.add(in.mul(block, cores), {{DType::I32, buffer::kSubCore}});
}

// The library's unordered lock is Lamport's bakery, in which a core reads a word of every other
// core's to choose its ticket, and two more to learn that its turn has come. Here the tickets and
// the turn are two counters, and those reads only take time. On average, half of the second kind
// are left when the lock is released.
void take_unordered_lock(Importer& in, int64_t tickets, bool counts_sub_cores) {
  const Scalar blocks{{DType::I32, buffer::num_programs_register(buffer::kBlockAxis)}};
  const Scalar others = in.untimed([&] {
    const int64_t in_block = counts_sub_cores ? in.program.cores[in.core].instances : 1;
    const Scalar cores = in.mul(in.math(MathOp::Cast, DType::I64, {blocks}), in.index(in_block));
    return in.add(cores, in.index(-1));
  });
  const auto read_the_others = [&] {
    const buffer::Step reads{
        .name = "scalar_gm_load", .count_in = others.operand.reg, .units_in = others.operand.reg};
    in.emit({.op = buffer::Op::Work, .text = "sync_block_lock_unordered"}, Pipe::Scalar, {reads})
        .assigned.estimated = true;
    in.barrier(Pipe::Scalar);
  };
  read_the_others();
  const Scalar ticket = load_counter(in, in.index(tickets));
  store_counter(in, in.index(tickets), in.add(ticket, in.constant(DType::I32, 1)));
  spin_while(in, in.index(tickets + kCounterBytes), MathOp::Ne, ticket);
  read_the_others();
}

// The executor runs other blocks only at a loop that polls. Without one, a block could take a lock
// many times before the next has started, and the simulator would keep that order.
void let_others_run(Importer& in) {
  const Scalar is_first = in.variable(DType::Bool);
  in.assign(is_first, in.truth(true));
  in.loop([&] {
    load_counter(in, in.index(kUnorderedLocks));
    Scalar again = in.read({is_first});
    in.assign(is_first, in.truth(false));
    return again;
  });
}

// To release a lock, the library clears the core's ticket. So a core may do that without having it.
void import_unordered(Importer& in, int64_t lock, std::string_view callee, bool counts_sub_cores) {
  const auto unused = std::ssize(in.unordered_locks);
  const int64_t number = in.unordered_locks.try_emplace(lock, unused).first->second;
  if (number >= kMostUnorderedLocks) in.unsupported("the kernel has too many locks");
  const int64_t tickets = kUnorderedLocks + (2 * number + 1) * kCounterBytes;
  const Scalar held = in.read(in.held_locks);
  const Scalar bit = in.index(int64_t{1} << number);
  const auto record = [&](MathOp op) {
    in.assign(in.held_locks.variable, in.untimed([&] { return in.binary(op, held, bit); }));
  };
  if (callee == "sync_block_lock") {
    take_unordered_lock(in, tickets, counts_sub_cores);
    return record(MathOp::Or);
  }
  in.barrier(Pipe::Scalar);
  const auto is_held = [&] {
    return in.binary(MathOp::Eq, in.binary(MathOp::And, held, bit), bit);
  };
  in.untimed_branch(in.untimed(is_held), [&] {
    const Scalar turn = in.index(tickets + kCounterBytes);
    store_counter(in, turn, in.add(load_counter(in, turn), in.constant(DType::I32, 1)));
    record(MathOp::Xor);
    let_others_run(in);
  });
}

}  // namespace

bool import_lock_call(Importer& in, const mlir::Operation& op, std::string_view callee) {
  const auto strip = [&](std::string_view suffix) {
    const bool has_it = callee.ends_with(suffix);
    if (has_it) callee.remove_suffix(suffix.size());
    return has_it;
  };
  const bool counts_sub_cores = strip("_with_subblock");
  const bool is_unordered = strip("_unordered");
  if (callee != "sync_block_lock" && callee != "sync_block_unlock" && callee != "free_lock_var")
    return false;
  in.program.vector_cores_take_turns |= is_unordered || counts_sub_cores;
  if (is_unordered) {
    import_unordered(in, offset_of_lock(in, op), callee, counts_sub_cores);
    return true;
  }
  if (offset_of_lock(in, op) >= kUnorderedLocks) in.unsupported("the kernel has too many locks");
  const Scalar offset = in.index(offset_of_lock(in, op));
  const Scalar turn = turn_of_core(in, counts_sub_cores);
  const auto lock = [&] { spin_while(in, offset, MathOp::Ne, turn); };
  const auto unlock = [&] {
    in.barrier(Pipe::Scalar);
    store_counter(in, offset, in.add(turn, in.constant(DType::I32, 1)));
  };
  if (callee == "sync_block_lock") {
    lock();
  } else if (callee == "sync_block_unlock") {
    unlock();
  } else {
    // A core that has not taken the lock must still pass its turn on.
    in.barrier(Pipe::Scalar);
    in.branch(in.binary(MathOp::Le, load_counter(in, offset), turn), [&] {
      lock();
      unlock();
    });
  }
  return true;
}

}  // namespace piton::hivm
