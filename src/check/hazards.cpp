#include "check/hazards.h"

#include <algorithm>
#include <set>

#include "check/access_log.h"
#include "check/hazard_list.h"
#include "check/overwrites.h"
#include "check/view_bits.h"
#include "support/error.h"

namespace piton::check {
namespace {

using namespace buffer;
using execute::Machine;

// Returns whether the instruction accesses a lock, or the counter of a barrier across cores.
bool is_on_counter(const Instr& instr) {
  return instr.is_transfer() && Transfer(instr).base().reg == kBarrierCounter;
}

// The vendor's compiler lowers an op with more axes than its routine to a loop of calls, which all
// get the same temporary. It leaves the order of their accesses to that to the routine.
bool shares_temporary(const LoggedAccess& one, const LoggedAccess& other) {
  return one.is_temporary && other.is_temporary &&
         one.instr->assigned.scratch == other.instr->assigned.scratch;
}

// Such a loop may also work in place, with a result whose rows are shorter than its input's. Each
// call then overwrites what an earlier one has read, as the repeats of one instruction do.
bool works_in_place(const LoggedAccess& read, const LoggedAccess& write) {
  return read.instr == write.instr && read.epoch.pipe == Pipe::Vector &&
         write.epoch.pipe == Pipe::Vector;
}

// This is the state of the search in one block.
class BlockHazards {
 public:
  // `plan` is null unless the program is imported.
  BlockHazards(const Program& program, const PlannedOverlaps* plan)
      : program_(program), plan_(plan), clocks_(program), latest_sets_(program.flags.size()) {}

  void follow(const Machine& machine, const Instr& instr) {
    if (hangs_) return;
    Core& core = core_of(machine);
    if (instr.op == Op::SetFlag || instr.op == Op::WaitFlag || instr.op == Op::Barrier) {
      synchronise(core, instr);
    } else if (instr.op == Op::Rotate) {
      int& copy = core.copies[instr.out.buffer];
      copy = static_cast<int>(instr.attrs.copy.value_or(copy + 1) %
                              program_.buffers[instr.out.buffer].copies);
    } else if (is_on_counter(instr)) {
      ++core.interval;
      if (instr.op != Op::Load) clocks_.release(core.id);
      if (instr.op != Op::Store) clocks_.acquire(core.id);
    } else {
      access_tiles(machine, core, instr);
    }
  }

  // Adds part of the GM side of the transfer that `follow` has just seen.
  void access_gm(const Machine& machine, const Instr& instr, const ByteRows& rows) {
    if (hangs_) return;
    const Core& core = core_of(machine);
    const Space space = program_.is_workspace(instr.attrs.origin) ? Space::Workspace : Space::GM;
    access({rows, &instr, core.latest, core.interval}, space, instr.op != Op::Load);
  }

  void finish(HazardList& list, int64_t block) {
    for (const Finding& finding : findings_) list.add(finding, block);
    for (const auto& [finding, read] : reads_of_second_cores_) {
      if (last_results_[slot_of(read.core)] >= read.interval) list.add(finding, block);
    }
    if (hangs_ || !program_.imported) return;
    for (const FlagId flag : program_.flags.ids()) {
      if (clocks_.is_left_set(flag))
        list.add({Finding::LeftSet, latest_sets_[flag], latest_sets_[flag]}, block);
    }
  }

 private:
  struct Core {
    CoreId id;
    IdVector<BufferId, int> copies;  // the current one of each buffer
    std::optional<OverwriteFinder> overwrites = {};
    Epoch latest = {};      // of its latest instruction
    int64_t interval = 0;   // how many flags and barriers it has passed
    int64_t flushed = 0;    // how many instructions Scalar had run at its last flag or barrier
    int64_t on_scalar = 0;  // how many it has run so far
  };

  // Accesses to GM have a log for each argument, so that most searches end at its bounds.
  struct Log {
    CoreId core;
    Pipe pipe;
    bool writes;
    ParamId origin;
    AccessLog accesses = {};
  };

  struct Read {
    CoreId core;
    int64_t interval;
  };

  static size_t slot_of(CoreId id) { return id.kind * kMaxCoresOfKind + id.instance; }

  Core& core_of(const Machine& machine) {
    const CoreId id{machine.kind_index(), machine.instance()};
    std::optional<Core>& core = cores_[slot_of(id)];
    if (core) return *core;
    core.emplace(Core{id, IdVector<BufferId, int>(program_.buffers.size())});
    if (plan_ != nullptr) core->overwrites.emplace(*plan_);
    return *core;
  }

  void synchronise(Core& core, const Instr& instr) {
    const Finding::Side side{&instr, core.id, instr.assigned.pipe};
    ++core.interval;
    if (instr.op == Op::SetFlag) latest_sets_[instr.attrs.flag] = side;
    if (side.pipe == Pipe::Scalar) core.flushed = core.on_scalar;
    if (clocks_.synchronise(core.id, instr)) return;
    findings_.insert({Finding::NeverSet, side, side});
    hangs_ = true;
  }

  void access_tiles(const Machine& machine, Core& core, const Instr& instr) {
    const Pipe pipe = instr.assigned.pipe;
    const Epoch on_scalar = clocks_.issue(core.id, Pipe::Scalar);
    core.on_scalar = on_scalar.count;
    core.latest = pipe == Pipe::Scalar ? on_scalar : clocks_.issue(core.id, pipe);
    for (size_t i = 0; i < instr.ins.size(); ++i) {
      if (!instr.ins[i].is_view()) continue;
      if (const std::optional<Pipe> reader = reader_of(instr, i))
        access_view(machine, core, instr, instr.ins[i], *reader == pipe ? core.latest : on_scalar);
    }
    if (const BufferId scratch = instr.assigned.scratch) {
      const ByteRows rows = bits_of(program_.buffers[scratch], core.copies[scratch]);
      access({rows, &instr, core.latest, core.interval, true}, Space::UB, true);
      if (core.overwrites) core.overwrites->write(instr, scratch, rows, true);
    }
    if (instr.out.is_view()) access_view(machine, core, instr, instr.out, core.latest);
  }

  void access_view(const Machine& machine, Core& core, const Instr& instr, const Operand& view,
                   const Epoch& now) {
    const bool writes = &view == &instr.out;
    find_bits(machine, instr, view, core.copies[view.buffer], parts_);
    for (const ByteRows& rows : parts_)
      access({rows, &instr, now, core.interval}, program_.space_of(view), writes);
    if (!core.overwrites) return;
    if (writes) {
      core.overwrites->write(instr, view.buffer, parts_.empty() ? ByteRows{} : parts_[0], false);
    } else if (!parts_.empty()) {
      if (const Instr* culprit = core.overwrites->read(instr, view.buffer, parts_[0])) {
        findings_.insert({Finding::Overwritten,
                          {&instr, core.id, now.pipe},
                          {culprit, core.id, culprit->assigned.pipe, true},
                          Space::UB});
      }
    }
  }

  // Compares an access with the earlier ones that it could conflict with, and logs it.
  void access(const LoggedAccess& now, Space space, bool writes) {
    if (now.rows.length == 0) return;
    const auto [core, pipe, count] = now.epoch;
    const ParamId origin = space == Space::GM ? now.instr->attrs.origin : ParamId{};
    std::vector<Log>& logs = logs_[index_of(space)];
    Log* own = nullptr;
    for (Log& log : logs) {
      if (log.core == core && log.pipe == pipe && log.writes == writes && log.origin == origin)
        own = &log;
      if ((writes || log.writes) && is_same_memory(space, log.core, core))
        compare(log, now, space, writes);
    }
    if (own == nullptr) own = &logs.emplace_back(Log{core, pipe, writes, origin});
    own->accesses.add(now);
    if (writes && !is_on_chip(space)) last_results_[slot_of(core)] = now.interval;
  }

  // Cores of one kind each have their own memories on chip. In a program that Piton compiled, they
  // also each have their own part of a buffer in the workspace.
  bool is_same_memory(Space space, CoreId one, CoreId other) const {
    return one == other || one.kind != other.kind || space == Space::GM ||
           (space == Space::Workspace && program_.imported);
  }

  void compare(const Log& log, const LoggedAccess& now, Space space, bool writes) {
    const CoreId core = now.epoch.core;
    const Pipe pipe = now.epoch.pipe;
    // Another pipe sees what Scalar has written to UB only after a flag or a barrier. The vendor's
    // compiler counts any flag of Scalar's for that, and Piton's own compiler needs none.
    const bool needs_flag = program_.imported && space == Space::UB && log.writes &&
                            log.pipe == Pipe::Scalar && pipe != Pipe::Scalar;
    const std::optional<Core>& state = cores_[slot_of(core)];
    const int64_t flushed = state ? state->flushed : 0;
    const auto has_finished = [&](const Epoch& then) {
      if (!needs_flag) return clocks_.has_finished(then, core, pipe);
      return then.count <= flushed || clocks_.has_waited_for(then, core, pipe);
    };
    log.accesses.for_each_unfinished(now.rows, has_finished, [&](const LoggedAccess& earlier) {
      if (earlier.epoch == now.epoch || (!is_on_chip(space) && commute(earlier, now))) return;
      if (program_.imported &&
          (shares_temporary(earlier, now) || (!log.writes && works_in_place(earlier, now))))
        return;
      const Finding finding{Finding::Unordered,
                            {now.instr, core, pipe, writes},
                            {earlier.instr, log.core, log.pipe, log.writes},
                            space};
      const LoggedAccess& read = writes ? earlier : now;
      if (program_.imported && !is_on_chip(space) && writes != log.writes &&
          read.epoch.core.instance > 0) {
        defer(finding, read);
      } else {
        findings_.insert(finding);
      }
    });
  }

  // Returns whether two writes give the same result in either order: they are atomics that combine
  // in the same way, or both Vector cores do the same work.
  bool commute(const LoggedAccess& one, const LoggedAccess& other) const {
    const Instr& first = *one.instr;
    const Instr& second = *other.instr;
    const bool is_duplicate = &first == &second && one.epoch.core != other.epoch.core;
    // A store that meets itself in a loop over the grid may belong to two programs. Whether those
    // race is the kernel's affair, and not its compiler's.
    const bool repeats = &first == &second && program_.loops_over_grid;
    if (first.op != Op::Atomic || second.op != Op::Atomic)
      return program_.imported &&
             (is_duplicate || (repeats && !program_.is_workspace(first.attrs.origin)));
    const auto only_combines = [](const Instr& atomic) {
      return atomic.attrs.mode == AtomicKind::Combine && !atomic.out;
    };
    return is_duplicate ||
           (only_combines(first) && only_combines(second) && first.attrs.math == second.attrs.math);
  }

  // If the vendor's compiler cannot divide the Vector work, both cores do all of it, and the second
  // skips the stores. What that core reads matters only if it goes on to write something.
  void defer(const Finding& finding, const LoggedAccess& read) {
    const Read now{read.epoch.core, read.interval};
    Read& first = reads_of_second_cores_.try_emplace(finding, now).first->second;
    first.interval = std::min(first.interval, now.interval);
  }

  static constexpr size_t kSlots = size_t{kMaxCoreKinds} * kMaxCoresOfKind;

  const Program& program_;
  const PlannedOverlaps* plan_;
  PipeClocks clocks_;
  std::array<std::optional<Core>, kSlots> cores_;
  // This is the interval in which each core last wrote GM or the workspace.
  std::array<std::optional<int64_t>, kSlots> last_results_;
  std::array<std::vector<Log>, kSpaces.size()> logs_;
  IdVector<FlagId, Finding::Side> latest_sets_;
  std::vector<ByteRows> parts_;  // of the view that is being accessed
  std::set<Finding> findings_;
  std::map<Finding, Read> reads_of_second_cores_;
  bool hangs_ = false;  // a chip would wait for ever, so the rest of the block does not matter
};

class GmWatch final : public execute::TransferWatch {
 public:
  GmWatch(BlockHazards& block, const Machine& machine, const Instr& instr)
      : block_(block), machine_(machine), instr_(instr) {}

  int64_t before(const execute::Line& line) override {
    const ByteAxis axis{line.count, line.step};
    for_each_byte_rows(line.address, byte_size(instr_.attrs.gm_dtype), {&axis, 1},
                       [&](const ByteRows& rows) { block_.access_gm(machine_, instr_, rows); });
    return line.count;
  }

 private:
  BlockHazards& block_;
  const Machine& machine_;
  const Instr& instr_;
};

class HazardFinder final : public execute::Watcher {
 public:
  explicit HazardFinder(const runtime::Kernel& kernel)
      : program_(kernel.program), written_(kernel.effects.writes), list_(program_) {
    if (program_.imported) plan_.emplace(program_);
  }

  void begin(execute::LaunchState& launch, int64_t blocks) override {
    launch.watches_skipped_transfers = true;
    blocks_.resize(blocks);
    for (const ParamId param : program_.params.ids()) {
      is_written_.push_back(std::ranges::any_of(written_, [&](ParamId other) {
        return !other || launch.arguments[other].host == launch.arguments[param].host;
      }));
    }
  }

  std::unique_ptr<execute::TransferWatch> open(const Machine& machine,
                                               const Instr& transfer) override {
    const ParamId origin = transfer.attrs.origin;
    if (is_on_counter(transfer) || (origin && !is_written_[origin])) return nullptr;
    return std::make_unique<GmWatch>(block_of(machine), machine, transfer);
  }

  execute::Follows follows() const override { return execute::Follows::Memory; }

  void follow(const Machine& machine, const Instr& instr) override {
    block_of(machine).follow(machine, instr);
  }

  void finish(int64_t block) override {
    if (const auto done = std::move(blocks_[block])) done->finish(list_, block);
  }

  void watch(const Machine& /*machine*/, const Instr& instr, std::byte* /*out*/,
             std::span<const std::byte* const> /*ins*/) override {
    fail(Fault::Invalid, instr.loc, "a program with a `watch` runs only under the checker");
  }

  const HazardList& list() const { return list_; }

 private:
  BlockHazards& block_of(const Machine& machine) {
    std::unique_ptr<BlockHazards>& block = blocks_[machine.block];
    if (!block) block = std::make_unique<BlockHazards>(program_, plan_ ? &*plan_ : nullptr);
    return *block;
  }

  const Program& program_;
  const Origins& written_;
  IdVector<ParamId, bool> is_written_;  // whether the launch may write the argument's storage
  std::optional<PlannedOverlaps> plan_;
  std::vector<std::unique_ptr<BlockHazards>> blocks_;  // null unless the block is running
  HazardList list_;
};

}  // namespace

std::vector<Hazard> find_hazards(runtime::Device& device, const runtime::Kernel& kernel,
                                 execute::Launch launch) {
  HazardFinder finder(kernel);
  launch.watcher = &finder;
  try {
    device.dry_run(kernel, launch, false);
  } catch (const Error& error) {
    // The executor itself follows the flags between cores.
    if (error.fault != Fault::Deadlock) throw;
    return {{error.what(), "", error.loc, error.loc}};
  }
  return finder.list().describe(launch.grid);
}

}  // namespace piton::check
