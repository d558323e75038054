// `TransferBounds` checks the addresses of one execution of a transfer, and reports those that are
// out of bounds.
//
// An address must lie in the memory of the argument that it derives from, or in any live storage if
// that argument is not known. An out-of-bounds load is recorded for a warning. So is a store if
// the launch drops such stores, and otherwise it is an error. Under `--check`, lanes that the
// source masks off are checked too wherever a chip would access them.
#pragma once

#include <algorithm>
#include <array>
#include <string>

#include "execute/transfer_plan.h"

namespace piton::execute {

class TransferBounds {
 public:
  TransferBounds(const TransferPlan& plan, const Machine& machine)
      : plan_(plan), machine_(machine) {
    if (origin()) storage_ = &machine.storage_of(origin());
  }

  // Returns the argument's memory, or else the storage that `contains` last found. It may be null.
  const Storage* storage() const { return storage_; }

  // Returns whether the transfer may access a range of bytes. If so, `storage` holds that range.
  bool contains(int64_t address, int64_t length) {
    if (storage_ != nullptr && storage_->holds(address, length)) return true;
    if (origin()) return false;
    const std::vector<Storage>& storages = machine_.launch->storages;
    const auto after = std::ranges::upper_bound(storages, address, {}, &Storage::host);
    if (after == storages.begin()) return false;
    storage_ = &*(after - 1);
    return storage_->holds(address, length);
  }

  // Allows accesses to the whole storage of the argument, and not only to the part that it spans.
  void widen_to_storage() {
    if (origin()) storage_ = whole_storage();
  }

  // Reports an out-of-bounds lane that the kernel asked for.
  void report_unmasked(int64_t address);
  // Checks a masked-off lane that a chip would access.
  void check_masked_off(int64_t address);
  // Checks a lane of an atomic whose scalar mask is false. A chip ignores such a mask, and would
  // apply `value`.
  void check_masked_atomic(int64_t address, const std::byte* value);
  // Checks both ends of each row of a gather, for which a chip ignores the regular axes' bounds.
  void check_whole_rows();

 private:
  using Position = std::array<int64_t, kMaxRank>;

  ParamId origin() const { return plan_.instr->attrs.origin; }
  // Returns the whole storage of the argument, or null if the argument is not known.
  const Storage* whole_storage() const {
    return origin() ? &machine_.launch->masked_bounds[origin()] : nullptr;
  }

  void check_rows_from(size_t axis, Offsets at, Position& position);
  void check_discarded(int64_t address, OutOfBounds::Kind kind);
  void record(int64_t address, const Storage* bounds, OutOfBounds::Kind kind);
  std::string describe(int64_t address, const Storage* bounds) const;

  const TransferPlan& plan_;
  const Machine& machine_;
  const Storage* storage_ = nullptr;
  std::array<bool, OutOfBounds::kKinds> has_recorded_{};  // by kind
};

}  // namespace piton::execute
