#include "execute/transfer_bounds.h"

#include <utility>

#include "execute/strided.h"
#include "support/error.h"

namespace piton::execute {

using namespace buffer;

void TransferBounds::report_unmasked(int64_t address) {
  const Instr& instr = *plan_.instr;
  const Storage* bounds = origin() ? storage_ : nullptr;
  if (instr.op != Op::Load && !instr.attrs.may_stray && !machine_.launch->drops_stray_stores)
    fail(Fault::Memory, instr.loc, describe(address, bounds));
  record(address, bounds, OutOfBounds::Kind::Unmasked);
}

void TransferBounds::check_masked_off(int64_t address) {
  check_discarded(address, plan_.axes.empty() ? OutOfBounds::Kind::MaskedScalar
                                              : OutOfBounds::Kind::MaskedLane);
}

void TransferBounds::check_masked_atomic(int64_t address, const std::byte* value) {
  const auto& attrs = plan_.instr->attrs;
  const bool zero_is_identity =
      attrs.mode == AtomicKind::Combine &&
      (attrs.math == MathOp::Add || attrs.math == MathOp::Or || attrs.math == MathOp::Xor);
  // An atomic that changes nothing is harmless inside the storage. Any other is always reported.
  if (zero_is_identity && read_integer(value, plan_.size) == 0) {
    check_discarded(address, OutOfBounds::Kind::MaskedAtomic);
  } else {
    record(address, whole_storage(), OutOfBounds::Kind::MaskedAtomic);
  }
}

void TransferBounds::check_whole_rows() {
  Position position{};
  check_rows_from(0, {machine_.reg(plan_.base_reg)}, position);
}

// Visits every position within the bounds of an irregular axis, and both ends of a regular one.
void TransferBounds::check_rows_from(size_t axis, Offsets at, Position& position) {
  if (axis == plan_.axes.size()) {
    for (const TermPlan& term : plan_.terms) {
      const std::byte* index = machine_.at(term.place);
      for (size_t i = 0; i < axis; ++i) index += position[i] * term.strides[i];
      at = at.plus({machine_.reg(term.scale_reg)}, read_integer(index, term.size));
    }
    check_discarded(at.gm, OutOfBounds::Kind::RestOfRow);
    return;
  }
  const AxisPlan& planned = plan_.axes[axis];
  const auto visit = [&](int64_t i) {
    position[axis] = i;
    check_rows_from(axis + 1, at.plus({machine_.reg(planned.stride_reg)}, i), position);
  };
  if (!planned.is_irregular) {
    visit(0);
    visit(planned.extent - 1);
    return;
  }
  const int64_t end = std::min(machine_.reg(planned.end_reg), planned.extent);
  for (int64_t i = std::max<int64_t>(machine_.reg(planned.begin_reg), 0); i < end; ++i) visit(i);
}

// Checks a lane whose value is discarded. Such a lane may lie anywhere in the argument's storage.
void TransferBounds::check_discarded(int64_t address, OutOfBounds::Kind kind) {
  const Storage* bounds = whole_storage();
  const bool is_inside =
      bounds != nullptr ? bounds->holds(address, plan_.size) : contains(address, plan_.size);
  if (!is_inside) record(address, bounds, kind);
}

// Adds an access to the launch's list, which keeps one for each source line and kind. That is the
// first access of the lowest block, so the list does not depend on the threads.
void TransferBounds::record(int64_t address, const Storage* bounds, OutOfBounds::Kind kind) {
  if (std::exchange(has_recorded_[static_cast<size_t>(kind)], true)) return;
  const Instr& instr = *plan_.instr;
  const bool is_store = instr.op != Op::Load || instr.attrs.only_to_merge;
  const std::scoped_lock lock(machine_.launch->mutex);
  std::vector<OutOfBounds>& accesses = machine_.launch->out_of_bounds;
  const auto known = std::ranges::find_if(accesses, [&](const OutOfBounds& access) {
    return access.loc == instr.loc && access.is_store == is_store && access.kind == kind;
  });
  if (known != accesses.end() && known->block <= machine_.block) return;
  OutOfBounds access{machine_.block, instr.loc, is_store, kind, describe(address, bounds)};
  if (known == accesses.end()) {
    accesses.push_back(std::move(access));
  } else {
    *known = std::move(access);
  }
}

// `bounds` is the memory of the access's argument, or null if the argument is not known.
std::string TransferBounds::describe(int64_t address, const Storage* bounds) const {
  const Instr& instr = *plan_.instr;
  const LaunchState& launch = *machine_.launch;
  std::string_view verb = " loads ";
  if (instr.op == Op::Atomic) {
    verb = " updates ";
  } else if (instr.op == Op::Store || instr.attrs.only_to_merge) {
    verb = " stores to ";
  }
  const std::string who = cat("program ", machine_.program_id(), verb);
  if (bounds == nullptr) {
    const bool is_held = storage_ != nullptr && storage_->holds(address, plan_.size);
    return who +
           (is_held ? "a tensor that is not an argument" : "an address that is in no npu tensor");
  }
  const Offsets pointer{machine_.reg(param_register(origin()))};
  const auto element = [&](int64_t at) { return Offsets{at}.plus(pointer, -1).gm / plan_.size; };
  std::string access = cat(who, launch.program->params[origin()].name, '[', element(address), ']');
  if (bounds->holds(address, plan_.size)) return access;
  if (bounds->bytes == 0) return cat(access, ", but that tensor is empty");
  return cat(access, ", outside its tensor's memory (offsets ", element(bounds->host), " to ",
             element(bounds->host + bounds->bytes) - 1, ')');
}

}  // namespace piton::execute
