// Prepares a launch that is only timed. It runs what steers the kernel and nothing else.
//
// Where the launch is steered by memory that it also writes, as with a work counter or a lock,
// those writes run too, and the tensors get their old contents back when this object goes.
#pragma once

#include "runtime/device.h"

namespace piton::runtime {

class WithoutValues {
 public:
  WithoutValues(const Kernel& kernel, std::span<const int64_t> args, execute::GlobalMemory& memory);
  WithoutValues(const WithoutValues&) = delete;
  WithoutValues& operator=(const WithoutValues&) = delete;
  ~WithoutValues();

  const execute::Executable& executable() const { return skeleton_->executable; }

 private:
  const Kernel::Skeleton* skeleton_;
  std::map<std::byte*, std::vector<std::byte>> saved_;
};

}  // namespace piton::runtime
