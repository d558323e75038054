#include "check/checker.h"

#include <cstring>
#include <set>
#include <utility>

#include "execute/strided.h"
#include "ir/buffer/address_slice.h"

namespace piton::check {
namespace {

using buffer::Instr;
using buffer::Op;
using execute::Line;
using execute::Machine;

// A transfer with more elements than this is taken to synchronise through its whole tensor, since
// a vector clock for each word would be too slow.
constexpr int64_t kMaxSignalWords = 64;

CoreId core_of(const Machine& machine) { return {machine.kind_index(), machine.instance()}; }

bool is_combining_atomic(const Instr& instr) {
  return instr.op == Op::Atomic && instr.attrs.mode == AtomicKind::Combine;
}

// Returns whether the access only takes a lock or polls a flag. A plain store to the same word then
// releases it, and is no race. That does not hold for an `atomic_add` whose result is used in some
// other way: it acquires too, but it is also an update, which a plain store can overwrite.
bool only_synchronises(const Instr& instr) {
  return acquires(instr) &&
         (!is_combining_atomic(instr) || instr.attrs.sync == buffer::Sync::Waits);
}

// Returns whether the program may have accesses to one tensor that no flag orders. `insert-sync`
// leaves those unordered wherever the real compiler does.
bool leaves_gm_unordered(const buffer::Program& program) {
  const auto parallel_loops =
      std::ranges::count_if(program.code, [](const Instr& instr) { return instr.attrs.parallel; });
  return program.vector_cores_can_race || !program.orders_cores ||
         parallel_loops > (program.loops_over_grid ? 1 : 0);
}

}  // namespace

// A `Watch` checks one execution of one transfer.
class Checker::Watch final : public execute::TransferWatch {
 public:
  Watch(Checker& checker, const Machine& machine, const Instr& instr, Tensor* tensor)
      : checker_(checker),
        instr_(instr),
        block_(machine.block),
        core_(core_of(machine)),
        tensor_(tensor) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  // An acquire takes effect only here, at the end, so that it does not order the access itself.
  ~Watch() override {
    if (signalled_ == nullptr || !acquires(instr_)) return;
    if (checker_.order_) checker_.order_->acquire(block_, acquired_);
    if (checker_.follows_flags_) checker_.cores_of(block_).clocks.acquire(core_);
  }

  int64_t before(const Line& line) override {
    if (tensor_ == nullptr || !tensor_->storage.holds(line.address, 1))
      tensor_ = checker_.tensor_at(line.address);
    const bool may_race = !only_synchronises(instr_) && !only_polls(line);
    int64_t lanes = line.count;
    if (may_race && tensor_->races && checker_.order_) {
      // The access gets its id once, before any of its lanes releases and so starts a new segment.
      if (access_ == 0) access_ = checker_.order_->access(block_, instr_);
      lanes = tensor_->races->add(access_, line, held_);
    }
    if (may_race && tensor_->may_race_within) check_within_program(line, lanes);
    if (tensor_->signals && (acquires(instr_) || instr_.op != Op::Load))
      signal(*tensor_->signals, line, lanes);
    if (instr_.op != Op::Load && tensor_->written != nullptr) mark(line, lanes);
    return lanes;
  }

 private:
  // Returns whether this is an atomic add, or, or xor of zeros, which is how kernels read a flag
  // atomically. It changes nothing, so it cannot race.
  bool only_polls(const Line& line) const {
    const MathOp op = instr_.attrs.math;
    if (!acquires(instr_) || (op != MathOp::Add && op != MathOp::Or && op != MathOp::Xor))
      return false;
    const int64_t size = byte_size(instr_.attrs.gm_dtype);
    for (int64_t i = 0; i < line.count; ++i) {
      if (execute::read_integer(line.values + i * line.value_step, size) != 0) return false;
    }
    return true;
  }

  void check_within_program(const Line& line, int64_t lanes) {
    CoreRaceFinder& cores = checker_.cores_of(block_);
    if (!epoch_) epoch_ = cores.clocks.issue(core_, instr_.assigned.pipe);
    if (const auto race = cores.add({*epoch_, &instr_}, line, lanes))
      throw checker_.describer_.race(block_, *race);
  }

  // Records the releases and acquires of an access to a tensor through which programs synchronise.
  void signal(Signals& signals, const Line& line, int64_t lanes) {
    const bool is_first = std::exchange(signalled_, &signals) != &signals;
    const bool releases = instr_.op != Op::Load;
    if (is_first && releases && checker_.follows_flags_)
      checker_.cores_of(block_).clocks.release(core_);
    if (!checker_.order_) return;
    if (element_count(buffer::Transfer(instr_).tile().shape) > kMaxSignalWords) {
      if (is_first && acquires(instr_)) signals.acquire_all(acquired_);
      if (is_first && releases) signals.release_all(checker_.order_->release(block_));
      return;
    }
    for (int64_t i = 0; i < lanes; ++i) {
      const int64_t address = line.address + i * line.step;
      if (acquires(instr_)) signals.acquire(address, acquired_);
      if (releases) signals.release(address, checker_.order_->release(block_));
    }
  }

  // Marks the lanes as written. An atomic that reads the old value needs them written already.
  void mark(const Line& line, int64_t lanes) {
    const int64_t size = byte_size(instr_.attrs.gm_dtype);
    const bool reads =
        instr_.op == Op::Atomic && (instr_.out || instr_.attrs.mode != AtomicKind::Exchange);
    if (reads && !(line.step == size && tensor_->written->has(line.address, lanes * size))) {
      for (int64_t i = 0; i < lanes; ++i) require_written(line.address + i * line.step, size);
    }
    tensor_->written->mark_line(line.address, size, line.step, lanes);
    if (!tensor_->was_marked.load(std::memory_order_relaxed)) tensor_->was_marked = true;
  }

  void require_written(int64_t address, int64_t bytes) {
    if (tensor_->written->has(address, bytes)) return;
    checker_.report_undefined(block_, instr_.loc, [&] {
      return cat("updates ", checker_.describer_.element(instr_.attrs.origin, address, bytes),
                 ", which was never written: start from torch.zeros, not torch.empty");
    });
  }

  Checker& checker_;
  const Instr& instr_;
  int64_t block_;
  CoreId core_;
  Tensor* tensor_;
  AccessId access_ = 0;
  std::optional<Epoch> epoch_;
  const Signals* signalled_ = nullptr;  // the signals that it has synchronised through, if any
  VectorClock acquired_;
  std::unique_lock<std::mutex> held_;  // the lock of the shard that the current lanes are in
};

Checker::Checker(const buffer::Program& program, Spans spans, Checks checks)
    : program_(program), checks_(std::move(checks)), describer_{program, std::move(spans)} {
  follows_flags_ = checks_.within_programs && (leaves_gm_unordered(program) || has_aliases());
}

// Returns whether the program writes through one argument to memory that it may also access through
// another.
bool Checker::has_aliases() const {
  const buffer::Effects effects = buffer::effects_of(program_);
  for (const auto& [param, span] : describer_.spans) {
    if (!effects.writes.contains(param)) continue;
    for (const auto& [other, reach] : describer_.spans) {
      if (other != param && (effects.reads.contains(other) || effects.writes.contains(other)) &&
          span.first < reach.first + reach.second && reach.first < span.first + span.second)
        return true;
    }
  }
  return false;
}

void Checker::begin(execute::LaunchState& launch, int64_t blocks) {
  ensure(launch.program == &program_, "a checker that was made for this kernel");
  describer_.grid = launch.grid;
  const auto params = launch.registers.begin() + buffer::kFixedRegisters;
  describer_.args.assign(params, params + std::ssize(program_.params));
  barrier_counter_ = launch.registers[buffer::kBarrierCounter.index];
  if (checks_.between_programs) {
    order_.emplace(program_, blocks);
    launch.masked_bounds = launch.arguments;
  }
  if (follows_flags_) cores_.resize(blocks);
  const auto add = [&](const execute::Storage& storage) {
    Tensor& tensor = tensors_[storage.host];
    tensor.storage = storage;
    return &tensor;
  };
  for (const execute::Storage& storage : launch.storages) add(storage);
  for (const execute::Storage& storage : launch.arguments) of_param_.push_back(add(storage));
  for (const auto& written : checks_.uninitialised) {
    if (const auto found = tensors_.find(written->storage.host); found != tensors_.end())
      found->second.written = written.get();
  }
  for (auto& [host, tensor] : tensors_) {
    plan(tensor, blocks);
    describer_.storages.push_back(host);
  }
  // Each argument's accessible memory is narrowed to its span, so the executor reports the rest.
  for (const auto& [param, span] : describer_.spans) {
    execute::Storage& reach = launch.arguments.at(param.index);
    if (reach.holds(span.first, span.second))
      reach = {span.first, span.second, reach.device + span.first - reach.host};
  }
}

// Decides which checks a tensor needs. There can be no race if the kernel only loads from it, or
// only updates it with atomics.
void Checker::plan(Tensor& tensor, int64_t blocks) {
  const auto may_touch = [&](const Instr& transfer) {
    if (buffer::Transfer(transfer).base().reg == buffer::kBarrierCounter)
      return tensor.storage.host == barrier_counter_;
    return !transfer.attrs.origin || of_param_[transfer.attrs.origin] == &tensor;
  };
  std::set<Op> ops;
  int64_t cell_bytes = sizeof(int64_t);
  for (const Instr& instr : program_.code) {
    if (!instr.is_transfer() || !may_touch(instr)) continue;
    if (acquires(instr) && !tensor.signals) tensor.signals.emplace();
    if (!only_synchronises(instr)) ops.insert(instr.op);
    cell_bytes = std::min(cell_bytes, byte_size(instr.attrs.gm_dtype));
  }
  if (!ops.contains(Op::Store) && ops.size() < 2) return;
  tensor.may_race_within = follows_flags_;
  if (blocks > 1 && order_)
    tensor.races.emplace(tensor.storage, cell_bytes, ops.contains(Op::Load), *order_);
}

Checker::Tensor* Checker::tensor_at(int64_t address) {
  const auto after = tensors_.upper_bound(address);
  return after == tensors_.begin() ? nullptr : &std::prev(after)->second;
}

CoreRaceFinder& Checker::cores_of(int64_t block) {
  if (!cores_[block]) cores_[block] = std::make_unique<CoreRaceFinder>(program_);
  return *cores_[block];
}

std::unique_ptr<execute::TransferWatch> Checker::open(const Machine& machine,
                                                      const Instr& transfer) {
  if (transfer.attrs.only_to_merge && !checks_.between_programs) return nullptr;
  Tensor* tensor = !transfer.attrs.origin ? nullptr : of_param_[transfer.attrs.origin];
  const bool matters = tensor == nullptr || tensor->races || tensor->may_race_within ||
                       tensor->signals || (transfer.op != Op::Load && tensor->written != nullptr);
  return matters ? std::make_unique<Watch>(*this, machine, transfer, tensor) : nullptr;
}

void Checker::follow(const Machine& machine, const Instr& instr) {
  CoreRaceFinder& cores = cores_of(machine.block);
  if (program_.workspace_view(instr) == nullptr) {
    ensure(cores.clocks.synchronise(core_of(machine), instr), "a set before each wait", instr.loc);
  } else if (!program_.orders_cores) {
    const Epoch now = cores.clocks.issue(core_of(machine), instr.assigned.pipe);
    if (const auto race = cores.add_hand_over({now, &instr}))
      throw describer_.race(machine.block, *race);
  }
}

void Checker::finish(int64_t block) {
  if (follows_flags_) cores_[block].reset();
  if (order_) order_->finish(block);
}

// A `watch` with a result computes the shadow of a load. One without is reached only if an
// undefined value arrives at a sink, except that a `WrittenBack` sink is no error.
void Checker::watch(const Machine& machine, const Instr& instr, std::byte* out,
                    std::span<const std::byte* const> ins) {
  if (instr.out) return find_unwritten(machine, instr, out, ins);
  const Site& sink = checks_.sites.sinks.at(instr.attrs.site);
  if (sink.kind == Site::WrittenBack) return unmark(instr, ins);
  const int64_t number = execute::read_integer(ins[0], byte_size(instr.ins[0].dtype));
  const Site& source = checks_.sites.sources.at(number - 1);
  report_undefined(machine.block, source.loc, [&] {
    const int64_t address = execute::read_integer(ins[1], sizeof(int64_t));
    return cat(describer_.sink(sink, source.loc, address), " that depends on ",
               describer_.source(source, unwritten_reads_[{machine.block, number}]));
  });
}

// Computes the shadow of a load from its addresses (`ins[0]`) and its mask (`ins[1]`). A lane that
// read unwritten memory gets the load's number as a source, and any other lane gets 0.
void Checker::find_unwritten(const Machine& machine, const Instr& instr, std::byte* out,
                             std::span<const std::byte* const> ins) {
  const int64_t number = instr.attrs.site;
  const int64_t size = checks_.sites.sources.at(number - 1).element_bytes;
  const int64_t lanes = instr.out.shape[0];
  const int64_t shadow_bytes = byte_size(instr.out.dtype);
  const auto address_of = [&](int64_t lane) { return execute::read_integer(ins[0] + 8 * lane, 8); };
  std::memset(out, 0, lanes * shadow_bytes);
  std::optional<int64_t> first;
  const Tensor* tensor = nullptr;
  // The lanes are taken in runs of consecutive addresses, so that most runs need only one lookup.
  for (int64_t lane = 0, end = 0; lane < lanes; lane = end) {
    const int64_t address = address_of(end++);
    if (tensor == nullptr || !tensor->storage.holds(address, size)) tensor = tensor_at(address);
    if (tensor == nullptr || tensor->written == nullptr || !tensor->storage.holds(address, size))
      continue;
    const int64_t room = (tensor->storage.host + tensor->storage.bytes - address) / size;
    while (end < std::min(lanes, lane + room) && address_of(end) == address + (end - lane) * size)
      ++end;
    if (tensor->written->has(address, (end - lane) * size)) continue;
    for (int64_t i = lane; i < end; ++i) {
      if ((instr.ins[1] && ins[1][i] == std::byte{}) || tensor->written->has(address_of(i), size))
        continue;
      std::memcpy(out + i * shadow_bytes, &number, shadow_bytes);
      first = first.value_or(address_of(i));
    }
  }
  if (!first) return;
  const std::scoped_lock lock(mutex_);
  unwritten_reads_[{machine.block, number}] = *first;
}

// Marks as unwritten again the lanes in which a store only wrote back unwritten memory. `ins[0]` is
// the stored value's shadow, and `ins[1]` holds the addresses.
void Checker::unmark(const Instr& instr, std::span<const std::byte* const> ins) {
  const int64_t size = checks_.sites.sinks[instr.attrs.site].element_bytes;
  const int64_t shadow_bytes = byte_size(instr.ins[0].dtype);
  for (int64_t lane = 0; lane < instr.ins[0].shape[0]; ++lane) {
    const int64_t number = execute::read_integer(ins[0] + lane * shadow_bytes, shadow_bytes);
    if (number == 0 || checks_.sites.sources.at(number - 1).kind != Site::UnwrittenMemory) continue;
    const int64_t address = execute::read_integer(ins[1] + 8 * lane, 8);
    const Tensor* tensor = tensor_at(address);
    if (tensor != nullptr && tensor->written != nullptr && tensor->storage.holds(address, size))
      tensor->written->unmark(address, size);
  }
}

void Checker::report_undefined(int64_t block, Loc loc,
                               const std::function<std::string()>& describe) {
  const std::scoped_lock lock(mutex_);
  if (undefined_ && undefined_->first <= block) return;
  undefined_.emplace(
      block, Error(Fault::Undefined, loc, cat(describer_.program_name(block), ' ', describe())));
}

void Checker::throw_any_race(const Tensor& tensor) const {
  const std::optional<Race> race = tensor.races ? tensor.races->lowest() : std::nullopt;
  if (!race || !order_) return;
  const auto access_of = [&](AccessId id) {
    return ProgramAccess{order_->block_of(id), &order_->instr_of(id)};
  };
  throw describer_.race(race->address, access_of(race->earlier), access_of(race->later));
}

void Checker::throw_finding() const {
  for (const Tensor* tensor : of_param_) throw_any_race(*tensor);
  for (const auto& [host, tensor] : tensors_) throw_any_race(tensor);
  if (undefined_) throw Error(undefined_->second);
}

std::vector<std::shared_ptr<WrittenBytes>> Checker::unmarked() const {
  std::vector<std::shared_ptr<WrittenBytes>> records = checks_.uninitialised;
  std::erase_if(records, [&](const auto& record) {
    const auto tensor = tensors_.find(record->storage.host);
    return tensor != tensors_.end() && tensor->second.was_marked;
  });
  return records;
}

}  // namespace piton::check
