#include "runtime/device.h"

#include <pthread.h>

#include <mutex>

#include "runtime/without_values.h"
#include "support/error.h"

namespace piton::runtime {
namespace {

// This mutex guards the executables that kernels build on demand. `fork` takes it first, so that a
// child process never inherits it locked.
std::mutex executables_mutex;
[[maybe_unused]] const int kForkHandlers =
    pthread_atfork([] { executables_mutex.lock(); }, [] { executables_mutex.unlock(); },
                   [] { executables_mutex.unlock(); });

execute::Follows followed_by(const execute::Watcher* watcher) {
  return watcher == nullptr ? execute::Follows::Nothing : watcher->follows();
}

}  // namespace

const Kernel::Slice& Kernel::address_slice(const buffer::Origins& observed,
                                           execute::Follows follows) const {
  const std::pair key(observed, follows);
  std::unique_lock lock(executables_mutex);
  if (const auto known = slices_.find(key); known != slices_.end()) return known->second;
  lock.unlock();
  const buffer::AddressSlice slice =
      buffer::find_address_slice(program, observed, follows == execute::Follows::Memory);
  Slice built{{program, kernels_, slice.needed, follows}, slice.touched};
  lock.lock();
  return slices_.emplace(key, std::move(built)).first->second;
}

const execute::Executable& Kernel::executable_for(const execute::Watcher* watcher) const {
  const execute::Follows follows = followed_by(watcher);
  if (follows == execute::Follows::Nothing) return executable;
  std::unique_lock lock(executables_mutex);
  if (const auto known = followed_.find(follows); known != followed_.end()) return known->second;
  lock.unlock();
  execute::Executable built(program, kernels_, {}, follows);
  lock.lock();
  return followed_.emplace(follows, std::move(built)).first->second;
}

// Freed memory is dropped from L2, so that a new tensor starts uncached whatever its address is.
Device::Device() {
  memory.on_release = [this](int64_t address, int64_t bytes) {
    if (l2_) l2_->drop(address, bytes);
  };
}

execute::LaunchResult Device::run(const Kernel& kernel, execute::Launch launch) {
  return run(kernel, kernel.executable_for(launch.watcher), launch);
}

execute::LaunchResult Device::dry_run(const Kernel& kernel, execute::Launch launch, bool values) {
  if (!values) {
    const WithoutValues cut(kernel, launch.args, memory, followed_by(launch.watcher));
    return run(kernel, cut.executable(), launch);
  }
  const Snapshot before(kernel.effects.writes, argument_storages(kernel, launch.args, memory),
                        memory);
  return run(kernel, launch);
}

execute::LaunchResult Device::run(const Kernel& kernel, const execute::Executable& executable,
                                  execute::Launch launch) {
  launch.ai_cores = kernel.chip->ai_cores;
  launch.drops_stray_stores = drops_stray_stores;
  const int64_t blocks = execute::block_count(kernel.program, launch.grid, launch.ai_cores);
  if (blocks > kernel.chip->max_blocks) {
    fail(Fault::Limit, kernel.program.loc, "the grid has ", blocks, " programs, and the ",
         kernel.chip->name, " starts at most ", kernel.chip->max_blocks, " (coreDim=", blocks,
         " can't be greater than UINT16_MAX). Use larger tiles, or loop over tiles "
         "inside the kernel. Triton-Ascend 3.6 adds that loop unless the kernel has atomics, "
         "volatile loads or inline assembly, and earlier ones if TRITON_ALL_BLOCKS_PARALLEL=1");
  }
  return blocks == 0 ? execute::LaunchResult{} : execute::run(executable, launch, memory, pool_);
}

std::pair<execute::LaunchResult, std::optional<simulate::Timing>> Device::simulate(
    const Kernel& kernel, execute::Launch launch, L2Start start, LaunchMode mode,
    const simulate::Request& request) {
  if (mode == LaunchMode::DryRun) {
    Device scratch;
    auto on_release = std::move(scratch.memory.on_release);
    scratch.memory = memory;
    scratch.memory.on_release = std::move(on_release);
    if (start == L2Start::Carry) scratch.l2_ = l2_;
    scratch.l2_chip_ = l2_chip_;
    scratch.starts_cold_ = starts_cold_;
    scratch.drops_stray_stores = drops_stray_stores;
    return scratch.simulate(kernel, launch, start, LaunchMode::TimingOnly, request);
  }
  const int64_t blocks = execute::block_count(kernel.program, launch.grid, kernel.chip->ai_cores);
  if (blocks == 0) return {};
  const auto simulator =
      simulate::Simulator::create(kernel.timed, blocks, l2_for(kernel, launch, start), request);
  launch.sink = simulator.get();
  std::optional<WithoutValues> cut;
  if (mode == LaunchMode::TimingOnly) cut.emplace(kernel, launch.args, memory);
  execute::LaunchResult result = run(kernel, cut ? cut->executable() : kernel.executable, launch);
  return {std::move(result), simulator->finish()};
}

void Device::flush_l2(bool by_writing) {
  if (l2_) l2_->clear();
  starts_cold_ = by_writing;
}

L2Contents Device::l2_contents(const std::shared_ptr<const Chip>& chip,
                               std::span<const int64_t> hosts) {
  return describe(l2_of(chip), storages_at(hosts));
}

void Device::set_l2_contents(const std::shared_ptr<const Chip>& chip,
                             std::span<const int64_t> hosts, const L2Contents& contents) {
  restore(l2_of(chip), storages_at(hosts), contents);
}

std::vector<execute::Storage> Device::storages_at(std::span<const int64_t> hosts) {
  std::vector<execute::Storage> storages;
  for (const int64_t host : hosts)
    storages.push_back(memory.find(host).value_or(execute::Storage{}));
  return storages;
}

simulate::L2Cache& Device::l2_of(const std::shared_ptr<const Chip>& chip) {
  if (!l2_ || l2_chip_ != chip) l2_.emplace(chip->l2_bytes, chip->l2_line_bytes);
  l2_chip_ = chip;
  if (std::exchange(starts_cold_, false)) l2_->fill_with_dirty_lines();
  return *l2_;
}

simulate::L2Cache& Device::l2_for(const Kernel& kernel, const execute::Launch& launch,
                                  L2Start start) {
  simulate::L2Cache& l2 = l2_of(kernel.chip);
  if (start == L2Start::Cold) l2.fill_with_dirty_lines();
  if (start == L2Start::Warm) l2.clear();
  const size_t count = std::min(launch.args.size(), kernel.program.params.size());
  for (size_t i = 0; start == L2Start::Warm && i < count; ++i) {
    const auto storage =
        kernel.program.params[ParamId(i)].is_pointer ? memory.find(launch.args[i]) : std::nullopt;
    simulate::L2Cache::Traffic ignored;
    if (storage) l2.touch(storage->device, storage->bytes, false, ignored);
  }
  return l2;
}

}  // namespace piton::runtime
