// These two classes tie the layers together. A `Kernel` is a compiled program that has been
// prepared once for the executor and for the simulator, and a `Device` launches kernels.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "execute/launch.h"
#include "ir/buffer/address_slice.h"
#include "runtime/l2_contents.h"
#include "simulate/simulator.h"

namespace piton::runtime {

struct Kernel {
  // `timed` is built before `executable`, so that an instruction without a cost fails first.
  Kernel(buffer::Program compiled, std::shared_ptr<const Chip> target, const simd::Kernels& kernels)
      : chip(std::move(target)),
        program(std::move(compiled)),
        timed(program, *chip),
        executable(program, kernels),
        effects(buffer::effects_of(program)),
        kernels_(kernels) {}
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() = default;

  // This is the kernel reduced to its address slice: the instructions that addresses, masks and
  // branches depend on. `touched` holds the tensors whose contents the slice reads or writes.
  struct Slice {
    execute::Executable executable;
    buffer::Origins touched;
  };

  // Returns the address slice, which is built on first use. It also keeps the stores to the
  // tensors in `observed` (see ir/buffer/address_slice.h), and what a watcher follows.
  const Slice& address_slice(const buffer::Origins& observed = {},
                             execute::Follows follows = execute::Follows::Nothing) const;
  // Returns the executable for a launch with this watcher, which may be null. Flags within a core
  // are normally left out of the executable, but some watchers need to see them.
  const execute::Executable& executable_for(const execute::Watcher* watcher) const;

  std::shared_ptr<const Chip> chip;
  buffer::Program program;
  simulate::TimedProgram timed;
  execute::Executable executable;
  buffer::Effects effects;

 private:
  const simd::Kernels& kernels_;
  mutable std::map<std::pair<buffer::Origins, execute::Follows>, Slice> slices_;
  mutable std::map<execute::Follows, execute::Executable> followed_;
};

// This says what L2 holds when a launch starts.
enum class L2Start {
  Carry,  // what earlier simulated launches left
  Cold,   // the dirty lines of a flush, which each miss has to write back
  Warm,   // the launch's own tensors, as far as they fit
};

// How much of the device's state a simulated launch changes. Every mode gives the same timing.
enum class LaunchMode {
  Full,        // The launch writes its tensors and changes L2, as on a chip.
  TimingOnly,  // The launch changes L2, but no tensor.
  DryRun,      // The launch changes nothing.
};

// A device owns the addresses of tensors and the contents of L2. It is not thread-safe, so the
// caller must run one launch at a time.
class Device {
 public:
  Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;
  // Computes a launch's values without timing it.
  execute::LaunchResult run(const Kernel& kernel, execute::Launch launch);
  // Runs a launch only so that its watcher sees it, and then restores the tensors that it wrote.
  // If `values` is false, only the address slice is computed.
  execute::LaunchResult dry_run(const Kernel& kernel, execute::Launch launch, bool values);
  // Runs a launch and times it. The timing is absent for an empty grid, which launches nothing.
  std::pair<execute::LaunchResult, std::optional<simulate::Timing>> simulate(
      const Kernel& kernel, execute::Launch launch, L2Start start,
      LaunchMode mode = LaunchMode::Full, const simulate::Request& request = {});
  // Empties L2. With `by_writing`, it instead imitates a benchmark that flushes L2 by writing a
  // large buffer, which leaves the state of `L2Start::Cold`.
  void flush_l2(bool by_writing);
  // These get and set what the next launch will find in L2. `hosts` identifies the storages by
  // their host addresses.
  L2Contents l2_contents(const std::shared_ptr<const Chip>& chip, std::span<const int64_t> hosts);
  void set_l2_contents(const std::shared_ptr<const Chip>& chip, std::span<const int64_t> hosts,
                       const L2Contents& contents);

  execute::GlobalMemory memory;
  bool drops_stray_stores = false;  // applies to every launch, as in `execute::Launch`

 private:
  execute::LaunchResult run(const Kernel& kernel, const execute::Executable& executable,
                            execute::Launch launch);
  std::vector<execute::Storage> storages_at(std::span<const int64_t> hosts);
  simulate::L2Cache& l2_of(const std::shared_ptr<const Chip>& chip);
  simulate::L2Cache& l2_for(const Kernel& kernel, const execute::Launch& launch, L2Start start);

  execute::RunnerPool pool_;
  std::shared_ptr<const Chip> l2_chip_;
  std::optional<simulate::L2Cache> l2_;
  bool starts_cold_ = false;
};

}  // namespace piton::runtime
