// Prepares a launch that is only timed. It runs what steers the kernel and nothing else.
//
// Where the launch is steered by memory that it also writes, as with a work counter or a lock,
// those writes run too, and the tensors get their old contents back when this object goes.
#pragma once

#include "runtime/device.h"

namespace piton::runtime {

using ArgumentStorages = std::map<int, execute::Storage>;  // by parameter

ArgumentStorages argument_storages(const Kernel& kernel, std::span<const int64_t> args,
                                   execute::GlobalMemory& memory);

// Saves the storages behind some origins, and restores them when it goes.
class Snapshot {
 public:
  Snapshot(const buffer::Origins& origins, ArgumentStorages storages,
           execute::GlobalMemory& memory);
  Snapshot(const Snapshot&) = delete;
  Snapshot& operator=(const Snapshot&) = delete;
  ~Snapshot();

 private:
  std::map<std::byte*, std::vector<std::byte>> saved_;
};

class WithoutValues {
 public:
  WithoutValues(const Kernel& kernel, std::span<const int64_t> args, execute::GlobalMemory& memory);

  const execute::Executable& executable() const { return skeleton_->executable; }

 private:
  const Kernel::Skeleton* skeleton_;
  std::optional<Snapshot> before_;
};

}  // namespace piton::runtime
