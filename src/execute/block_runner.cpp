#include "execute/block_runner.h"

#include <algorithm>

#include "support/error.h"

namespace piton::execute {
namespace {

constexpr int64_t kSliceWork = 30'000;  // the budget of each core in one time slice
constexpr size_t kSpareRunners = 64;

}  // namespace

void BlockRunner::bind(const Executable& executable, LaunchState& launch) {
  int64_t shared_bytes = launch.workspace_bytes;
  for (const CoreImage& image : executable.images)
    shared_bytes = std::max(shared_bytes, image.shared_bytes);
  std::byte* workspace = workspace_.reserve(shared_bytes);
  cores_ = 0;
  has_flags_ = executable.program.splits_subtiles ||
               std::ranges::any_of(executable.program.flags, &buffer::Flag::crosses_cores);
  for (const CoreImage& image : executable.images) {
    for (int instance = 0; instance < executable.program.cores[image.kind].instances; ++instance) {
      machines_.at(cores_++).bind(image, launch, instance, workspace, flags_);
    }
  }
}

void BlockRunner::start(int64_t block) {
  for (size_t core = 0; core < cores_; ++core) machines_[core].start(block);
  is_done_.fill(false);
  if (has_flags_) flags_.reset(*machines_[0].launch->program);
}

std::string line_of(Loc loc, Loc near) {
  return loc.file == near.file ? cat("line ", loc.line) : cat(loc.file, ':', loc.line);
}

std::vector<Loc> BlockRunner::waiting_at() const {
  std::vector<Loc> lines;
  for (size_t core = 0; core < cores_; ++core) {
    if (!is_done_[core]) lines.push_back(machines_[core].waiting_at());
  }
  return lines;
}

void BlockRunner::report_deadlock() const {
  const Loc first = waiting_at().front();
  std::vector<std::string> states;
  for (size_t core = 0; core < cores_; ++core) {
    const Machine& machine = machines_[core];
    states.push_back(is_done_[core]
                         ? cat(machine.kind(), " has finished")
                         : cat(machine.kind(), " waits at ", line_of(machine.waiting_at(), first)));
  }
  states.erase(std::ranges::unique(states).begin(), states.end());
  if (cores_ == 1) states.emplace_back("the kernel uses no other core");
  fail(Fault::Deadlock, first, "the cores of program ", machines_[0].program_id(),
       " wait for flags that none of them sets: ", join(states, ", and "));
}

BlockRunner::Status BlockRunner::run_slice(buffer::TraceBatch& batch) {
  bool is_done = true;
  bool has_moved = false;
  bool is_spinning = false;
  for (size_t core = 0; core < cores_; ++core) {
    if (is_done_[core]) continue;
    Machine& machine = machines_[core];
    const int from = machine.pc();
    const int64_t changes_before = flags_.changes;
    const Machine::Status status = machine.run(kSliceWork);
    is_done_[core] = status == Machine::Status::Done;
    if (!is_done_[core]) is_done = false;
    const bool is_idle = flags_.changes == changes_before &&
                         (status == Machine::Status::Stuck ||
                          (status == Machine::Status::Blocked && machine.pc() == from));
    if (!is_idle) has_moved = true;
    if (status == Machine::Status::Stuck) is_spinning = true;
    // An iteration that changed nothing is left out of the trace. The simulator times the whole
    // spin as one wait for the write that ends it.
    if (machine.launch->traces && !is_idle) {
      const size_t begin = batch.words.size();
      batch.words.insert(batch.words.end(), machine.trace.begin(), machine.trace.end());
      batch.stretches.push_back(
          {machine.block, static_cast<int>(core), is_done_[core], begin, batch.words.size()});
    }
    machine.trace.clear();
  }
  if (Watcher* watcher = machines_[0].launch->watcher; is_done && watcher != nullptr)
    watcher->finish(block());
  if (is_done) return Status::Done;
  if (has_moved) return Status::Running;
  if (is_spinning) return Status::Stuck;
  // Every unfinished core is blocked. Lockstep can cause that, since the Vector cores take
  // different paths if a volatile load gives them different values. So it is given up before this
  // fails.
  if (has_flags_ && flags_.end_lockstep()) return Status::Running;
  report_deadlock();
}

RunnerPool::Runner RunnerPool::take(const Executable& executable, LaunchState& launch) {
  Runner runner;
  {
    const std::scoped_lock lock(mutex_);
    if (!spare_.empty()) {
      runner = std::move(spare_.back());
      spare_.pop_back();
    }
  }
  if (!runner) runner = std::make_unique<BlockRunner>();
  runner->bind(executable, launch);
  return runner;
}

void RunnerPool::give_back(Runner runner) {
  const std::scoped_lock lock(mutex_);
  if (runner && spare_.size() < kSpareRunners) spare_.push_back(std::move(runner));
}

}  // namespace piton::execute
