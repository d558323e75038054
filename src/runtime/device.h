// Ties the layers together: a kernel is compiled, decoded and priced once, and a device launches
// it.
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
  // Pricing comes first, so that an instruction without a cost is an error before anything runs.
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

  // The kernel cut down to what steers it.
  struct Skeleton {
    execute::Executable executable;
    buffer::Origins touched;
  };

  // It is made when first asked for. `observed` is as for `find_steering`.
  const Skeleton& skeleton(const buffer::Origins& observed = {}) const;
  // The executable for a launch with this watcher, which may be null.
  const execute::Executable& executable_for(const execute::Watcher* watcher) const;

  std::shared_ptr<const Chip> chip;
  buffer::Program program;
  simulate::TimedProgram timed;
  execute::Executable executable;
  buffer::Effects effects;

 private:
  const simd::Kernels& kernels_;
  mutable std::map<buffer::Origins, Skeleton> skeletons_;
  mutable std::optional<execute::Executable> showing_flags_;
};

// What L2 holds when a launch starts.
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

// Not thread-safe: one launch at a time.
class Device {
 public:
  Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;
  execute::LaunchResult run(const Kernel& kernel, execute::Launch launch);
  // Runs for the launch's watcher alone: the tensors get their contents back. Without `values`,
  // only what steers the kernel is computed.
  execute::LaunchResult dry_run(const Kernel& kernel, execute::Launch launch, bool values);
  // The timing is absent for an empty grid, which launches nothing.
  std::pair<execute::LaunchResult, std::optional<simulate::Timing>> simulate(
      const Kernel& kernel, execute::Launch launch, L2Start start,
      LaunchMode mode = LaunchMode::Full, const simulate::Request& request = {});
  // Empties L2, or with `by_writing` does what a benchmark does, and what `Cold` stands for.
  void flush_l2(bool by_writing);
  // What the next launch would find in L2, and the reverse. Storages go by their host addresses.
  L2Contents l2_contents(const std::shared_ptr<const Chip>& chip, std::span<const int64_t> hosts);
  void set_l2_contents(const std::shared_ptr<const Chip>& chip, std::span<const int64_t> hosts,
                       const L2Contents& contents);

  execute::GlobalMemory memory;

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
