// Ties the layers together: a kernel is compiled, decoded and priced once, and a device launches
// it.
#pragma once

#include <memory>
#include <optional>

#include "execute/launch.h"
#include "simulate/simulator.h"

namespace piton::runtime {

struct Kernel {
  // Pricing comes first, so that an instruction without a cost is an error before anything runs.
  Kernel(program::Program compiled, std::shared_ptr<const Chip> target,
         const simd::Kernels& kernels)
      : chip(std::move(target)),
        program(std::move(compiled)),
        timed(program, *chip),
        executable(program, kernels) {}
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel() = default;

  std::shared_ptr<const Chip> chip;
  program::Program program;
  simulate::TimedProgram timed;
  execute::Executable executable;
};

// What L2 holds when a launch starts.
enum class L2Start {
  Carry,  // what earlier simulated launches left
  Cold,
  Warm,  // the launch's own tensors, as far as they fit
};

// Not thread-safe: one launch at a time.
class Device {
 public:
  Device();
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device() = default;
  execute::LaunchResult run(const Kernel& kernel, execute::Launch launch);
  // The timing is absent for an empty grid, which launches nothing.
  std::pair<execute::LaunchResult, std::optional<simulate::Timing>> simulate(const Kernel& kernel,
                                                                             execute::Launch launch,
                                                                             L2Start start);
  void flush_l2();

  execute::GlobalMemory memory;

 private:
  simulate::L2Cache& l2_for(const Kernel& kernel, const execute::Launch& launch, L2Start start);

  execute::RunnerPool pool_;
  std::shared_ptr<const Chip> l2_chip_;
  std::optional<simulate::L2Cache> l2_;
};

}  // namespace piton::runtime
