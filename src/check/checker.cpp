#include "check/checker.h"

#include <cstring>
#include <utility>

#include "execute/strided.h"

namespace piton::check {
namespace {

using execute::Line;
using execute::Machine;
using program::Instr;
using program::kNone;
using program::Op;

std::string at(Loc loc, Loc from) {
  return loc.file == from.file ? cat("on line ", loc.line) : cat("at ", loc.file, ':', loc.line);
}

std::string_view verb(const Instr& instr) {
  return instr.op == Op::Load ? "loads it" : instr.op == Op::Store ? "stores to it" : "updates it";
}

// It acquires, but unlike a lock's swap it is also an update that a plain store can undo.
bool takes_ticket(const Instr& instr) {
  return instr.op == Op::Atomic && instr.out &&
         instr.attrs[0] == static_cast<int64_t>(AtomicKind::Combine) && instr.math == MathOp::Add;
}

}  // namespace

class Checker::Watch final : public execute::TransferWatch {
 public:
  Watch(Checker& checker, const Instr& instr, int64_t block, AccessId access, Tensor* tensor)
      : checker_(checker), instr_(instr), block_(block), access_(access), tensor_(tensor) {}
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  // An access is not ordered by what it acquires itself.
  ~Watch() override {
    if (acquires(instr_) && checker_.order_) checker_.order_->acquire(block_);
  }

  int64_t before(const Line& line) override {
    if (tensor_ == nullptr || !tensor_->storage.holds(line.address, 1))
      tensor_ = checker_.tensor_at(line.address);
    const bool may_race = tensor_->races && access_ != 0 && !only_polls(line);
    const int64_t lanes = may_race ? tensor_->races->add(access_, line, held_) : line.count;
    if (instr_.op == Op::Load || tensor_->written == nullptr) return lanes;
    const int64_t size = byte_size(instr_.gm.dtype);
    const bool is_run = line.step == size;
    if (reads() && !(is_run && tensor_->written->has(line.address, lanes * size))) {
      for (int64_t i = 0; i < lanes; ++i) require_written(line.address + i * line.step, size);
    }
    tensor_->written->mark_line(line.address, size, line.step, lanes);
    return lanes;
  }

 private:
  // Adding zero is how a flag is read atomically.
  bool only_polls(const Line& line) const {
    if (!takes_ticket(instr_)) return false;
    const int64_t size = byte_size(instr_.gm.dtype);
    for (int64_t i = 0; i < line.count; ++i) {
      if (execute::read_integer(line.values + i * line.value_step, size) != 0) return false;
    }
    return true;
  }

  bool reads() const {
    return instr_.op == Op::Atomic &&
           (instr_.out || instr_.attrs[0] != static_cast<int64_t>(AtomicKind::Exchange));
  }

  void require_written(int64_t address, int64_t bytes) {
    if (tensor_->written->has(address, bytes)) return;
    checker_.report_undefined(block_, instr_.loc, [&] {
      return cat("updates ", checker_.element(instr_.gm.origin, address, bytes),
                 ", which was never written: start from torch.zeros, not torch.empty");
    });
  }

  Checker& checker_;
  const Instr& instr_;
  int64_t block_;
  AccessId access_;
  Tensor* tensor_;
  std::unique_lock<std::mutex> held_;
};

Checker::Checker(std::vector<Site> sources, std::vector<Site> sinks, Spans spans,
                 std::vector<std::shared_ptr<WrittenBytes>> uninitialised)
    : sources_(std::move(sources)),
      sinks_(std::move(sinks)),
      spans_(std::move(spans)),
      uninitialised_(std::move(uninitialised)) {}

void Checker::begin(execute::LaunchState& launch, int64_t blocks) {
  program_ = launch.program;
  grid_ = launch.grid;
  args_.assign(launch.registers.begin() + program::kFirstParam,
               launch.registers.begin() + program::kFirstParam + std::ssize(program_->params));
  order_.emplace(*program_, blocks);
  const auto add = [&](const execute::Storage& storage) {
    Tensor& tensor = tensors_[storage.host];
    tensor.storage = storage;
    return &tensor;
  };
  for (const execute::Storage& storage : launch.storages) add(storage);
  for (const execute::Storage& storage : launch.arguments) of_param_.push_back(add(storage));
  for (const auto& written : uninitialised_) {
    if (const auto found = tensors_.find(written->storage.host); found != tensors_.end())
      found->second.written = written.get();
  }
  for (auto& [host, tensor] : tensors_) plan(tensor, *program_, blocks);
  for (const auto& [param, span] : spans_) {
    execute::Storage& reach = launch.arguments.at(param);
    if (reach.holds(span.first, span.second))
      reach = {span.first, span.second, reach.device + span.first - reach.host};
  }
}

// Programs can race only on a tensor that the kernel writes, and not with atomics alone.
void Checker::plan(Tensor& tensor, const program::Program& program, int64_t blocks) {
  std::set<Op> ops;
  int64_t cell_bytes = sizeof(int64_t);
  int loops = 0;
  for (const Instr& instr : program.code) {
    if (instr.op == Op::Loop) ++loops;
    if (instr.op == Op::EndLoop) --loops;
    if (!instr.is_transfer() || (instr.gm.origin != kNone && of_param_[instr.gm.origin] != &tensor))
      continue;
    tensor.is_signal |= acquires(instr);
    tensor.may_be_lock |= instr.op == Op::Atomic && acquires(instr) && loops > 0;
    if (!acquires(instr) || takes_ticket(instr)) ops.insert(instr.op);
    cell_bytes = std::min(cell_bytes, byte_size(instr.gm.dtype));
  }
  if (blocks > 1 && order_ && (ops.contains(Op::Store) || ops.size() > 1))
    tensor.races.emplace(tensor.storage, cell_bytes, *order_);
}

Checker::Tensor* Checker::tensor_at(int64_t address) {
  const auto after = tensors_.upper_bound(address);
  return after == tensors_.begin() ? nullptr : &std::prev(after)->second;
}

std::unique_ptr<execute::TransferWatch> Checker::open(const Machine& machine,
                                                      const Instr& transfer) {
  if (transfer.gm.only_to_merge || !order_) return nullptr;
  Tensor* tensor = transfer.gm.origin == kNone ? nullptr : of_param_[transfer.gm.origin];
  const bool writes = transfer.op != Op::Load;
  const bool may_race = tensor == nullptr || tensor->races;
  const bool is_ticket = takes_ticket(transfer) && tensor != nullptr && !tensor->may_be_lock;
  const AccessId access =
      may_race && (is_ticket || !acquires(transfer)) ? order_->access(machine.block, transfer) : 0;
  if (transfer.op == Op::Atomic || (writes && (tensor == nullptr || tensor->is_signal)))
    order_->release(machine.block);
  const bool marks = writes && (tensor == nullptr || tensor->written != nullptr);
  if (access == 0 && !marks && !acquires(transfer)) return nullptr;
  return std::make_unique<Watch>(*this, transfer, machine.block, access, tensor);
}

void Checker::watch(const Machine& machine, const Instr& instr, std::byte* out,
                    std::span<const std::byte* const> ins) {
  if (instr.out) return find_unwritten(machine, instr, out, ins);
  const int64_t number = execute::read_integer(ins[0], byte_size(instr.ins[0].dtype));
  const Site& source = sources_.at(number - 1);
  report_undefined(machine.block, source.loc, [&] {
    const int64_t address = execute::read_integer(ins[1], sizeof(int64_t));
    return cat(describe(sinks_.at(instr.attrs[0]), source.loc, address), " that depends on ",
               describe(source, number, machine.block));
  });
}

void Checker::find_unwritten(const Machine& machine, const Instr& instr, std::byte* out,
                             std::span<const std::byte* const> ins) {
  const int64_t number = instr.attrs[0];
  const int64_t size = sources_.at(number - 1).element_bytes;
  const int64_t lanes = instr.out.shape[0];
  const int64_t shadow_bytes = byte_size(instr.out.dtype);
  const auto address_of = [&](int64_t lane) { return execute::read_integer(ins[0] + 8 * lane, 8); };
  std::memset(out, 0, lanes * shadow_bytes);
  std::optional<int64_t> first;
  const Tensor* tensor = nullptr;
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

void Checker::report_undefined(int64_t block, Loc loc,
                               const std::function<std::string()>& describe) {
  const std::scoped_lock lock(mutex_);
  if (undefined_ && undefined_->first <= block) return;
  undefined_.emplace(block,
                     Error(Fault::Undefined, loc,
                           cat("program ", execute::program_id(grid_, block), ' ', describe())));
}

std::string Checker::describe(const Site& source, int64_t number, int64_t block) const {
  if (source.kind == Site::UnwrittenMemory) {
    return cat("memory that was never written: this load read ",
               element(source.origin, unwritten_reads_.at({block, number}), source.element_bytes));
  }
  return cat("lanes that this load", source.origin == kNone ? "" : " from ",
             source.origin == kNone ? "" : program_->params[source.origin].name,
             " masks off. They are zero here, but not on every toolchain: give the load `other=`, "
             "or `padding_option=` for a block pointer");
}

std::string Checker::describe(const Site& sink, Loc from, int64_t address) const {
  const std::string where = at(sink.loc, from);
  if (sink.kind == Site::Control) return cat("branches or loops, ", where, ", on a value");
  const std::string place = cat(element(sink.origin, address, sink.element_bytes), ", ", where);
  switch (sink.kind) {
    case Site::StoredValue: return cat("stores to ", place, ", a value");
    case Site::AtomicValue: return cat("updates ", place, ", with a value");
    case Site::Address: return cat("accesses ", place, ", through an address");
    default: return cat("accesses ", place, ", under a mask");
  }
}

std::string Checker::element(int origin, int64_t address, int64_t bytes) const {
  for (const auto& [param, span] : spans_) {
    if (origin == kNone && execute::Storage{span.first, span.second}.holds(address, 1))
      origin = param;
  }
  if (origin != kNone)
    return cat(program_->params[origin].name, '[', (address - args_[origin]) / bytes, ']');
  const auto after = tensors_.upper_bound(address);
  if (after == tensors_.begin()) return "an address in no npu tensor";
  return cat("element ", (address - std::prev(after)->first) / bytes,
             " of a tensor that is no argument");
}

void Checker::throw_any_race(const Tensor& tensor) const {
  const std::optional<Race> found = tensor.races ? tensor.races->lowest() : std::nullopt;
  if (!found || !order_) return;
  const Race& race = *found;
  struct Access {
    int64_t block;
    const Instr* instr;
  };
  Access low{order_->block_of(race.earlier), &order_->instr_of(race.earlier)};
  Access high{order_->block_of(race.later), &order_->instr_of(race.later)};
  // Which of the two came first depends on the threads.
  if (low.block > high.block) std::swap(low, high);
  const Instr& writer = *(high.instr->op == Op::Load ? low : high).instr;
  const bool both_store = low.instr->op == Op::Store && high.instr->op == Op::Store;
  fail(Fault::Race, writer.loc, "race on ",
       element(writer.gm.origin, race.address, byte_size(writer.gm.dtype)), ": program ",
       execute::program_id(grid_, low.block), ' ', verb(*low.instr), ' ',
       at(low.instr->loc, writer.loc), ", and program ", execute::program_id(grid_, high.block),
       ' ', both_store ? "stores another value" : verb(*high.instr), ' ',
       at(high.instr->loc, writer.loc),
       ". Programs run in no fixed order: give each its own elements, use atomics, or split the "
       "launch");
}

void Checker::throw_finding() const {
  for (const Tensor* tensor : of_param_) throw_any_race(*tensor);
  for (const auto& [host, tensor] : tensors_) throw_any_race(tensor);
  if (undefined_) throw Error(undefined_->second);
}

}  // namespace piton::check
