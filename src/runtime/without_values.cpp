#include "runtime/without_values.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace piton::runtime {

using buffer::kNone;
using execute::Storage;

// A storage is placed when it is first found, so this keeps the order of a full run.
ArgumentStorages argument_storages(const Kernel& kernel, std::span<const int64_t> args,
                                   execute::GlobalMemory& memory) {
  ArgumentStorages storages;
  for (int i = 0; i < std::min(std::ssize(args), std::ssize(kernel.program.params)); ++i) {
    const auto storage = kernel.program.params[i].is_pointer ? memory.find(args[i]) : std::nullopt;
    if (storage) storages[i] = *storage;
  }
  return storages;
}

Snapshot::Snapshot(const buffer::Origins& origins, ArgumentStorages storages,
                   execute::GlobalMemory& memory) {
  for (const int origin : origins) {
    for (const Storage& storage : origin == kNone ? memory.all() : std::vector{storages[origin]}) {
      auto* const bytes = reinterpret_cast<std::byte*>(storage.host);  // NOLINT(*-int-to-ptr)
      saved_.try_emplace(bytes, bytes, bytes + storage.bytes);
    }
  }
}

Snapshot::~Snapshot() {
  for (const auto& [place, bytes] : saved_) std::ranges::copy(bytes, place);
}

WithoutValues::WithoutValues(const Kernel& kernel, std::span<const int64_t> args,
                             execute::GlobalMemory& memory)
    : skeleton_(&kernel.skeleton()) {
  ArgumentStorages storages = argument_storages(kernel, args, memory);
  const auto is_touched = [&](int written) {
    return std::ranges::any_of(skeleton_->touched, [&](int other) {
      return written == kNone || other == kNone || storages[written].host == storages[other].host;
    });
  };
  buffer::Origins observed;
  for (size_t known = SIZE_MAX; std::exchange(known, observed.size()) != observed.size();) {
    skeleton_ = &kernel.skeleton(observed);
    std::ranges::copy_if(kernel.effects.writes, std::inserter(observed, observed.end()),
                         is_touched);
  }
  before_.emplace(observed, std::move(storages), memory);
}

}  // namespace piton::runtime
