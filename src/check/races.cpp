#include "check/races.h"

#include <bit>
#include <map>
#include <variant>

#include "check/range_map.h"
#include "execute/strided.h"

namespace piton::check {
namespace {

using buffer::Op;

// A shard has at least 2^14 bytes, and a storage has at most about 2^12 shards.
constexpr int kMinShardShift = 14;
constexpr int kMaxShardsShift = 12;

int log2_of(int64_t value) { return std::countr_zero(std::bit_ceil(static_cast<uint64_t>(value))); }

// Locks a shard's mutex. It spins first, since a shard is held for less time than it takes a thread
// to sleep and wake up.
std::unique_lock<std::mutex> lock_shard(std::mutex& mutex) {
  constexpr int kTries = 1000;
  for (int i = 0; i < kTries; ++i) {
    if (mutex.try_lock()) return {mutex, std::adopt_lock};
  }
  return std::unique_lock(mutex);
}

// This is the history of one kind of access to each cell. Remembering two programs is enough,
// since a later access must be by a different program than at least one of them.
struct Accesses {
  explicit Accesses(int64_t cells) : last(cells), other(cells) {}

  AccessMap last;   // the latest access
  AccessMap other;  // an earlier access by another program, which was unordered with its successor
};

}  // namespace

// A shard holds the access history of one contiguous part of the storage.
class RaceFinder::Shard {
 public:
  Shard(int64_t host, int64_t cells, int shift, bool is_read, const ProgramOrder& order)
      : host_(host),
        shift_(shift),
        is_read_(is_read),
        order_(order),
        loads_(cells),
        merges_(cells),
        stores_(cells),
        atomics_(cells) {}

  void add(AccessId access, const execute::Line& line, int64_t lanes) {
    current_ = access;
    const buffer::Instr& instr = order_.instr_of(access);
    const int64_t size = byte_size(instr.attrs.gm_dtype);
    const bool is_run = line.step == size && (line.value_step == size || instr.op != Op::Store);
    const int64_t count = (is_run ? lanes * size : size) >> shift_;
    // A strided store is usually the first access to its cells, so that case has a fast path.
    const bool may_claim = count == 1 && instr.op == Op::Store && loads_.last.is_empty() &&
                           merges_.last.is_empty() && atomics_.last.is_empty();
    for (int64_t i = 0; i < (is_run ? 1 : lanes); ++i) {
      const int64_t first = (line.address + i * line.step - host_) >> shift_;
      if (may_claim && stores_.last.claim(first, access)) continue;
      if (instr.op == Op::Load)
        add_load(instr.attrs.only_to_merge ? merges_ : loads_, first, count);
      if (instr.op == Op::Store) add_store(first, count, line.values + i * line.value_step);
      if (instr.op == Op::Atomic) add_atomic(first, count);
    }
  }

  std::optional<Race> lowest;  // the race at the lowest address so far

 private:
  // Returns whether an earlier access is unordered with the current one.
  bool is_concurrent(AccessId id) const { return id != 0 && !order_.comes_before(id, current_); }
  bool conflicts(AccessId id) const {
    return is_concurrent(id) &&
           !share_lock(order_.program(), order_.instr_of(id), order_.instr_of(current_));
  }
  int64_t address_of(int64_t cell) const { return host_ + (cell << shift_); }

  void note(int64_t address, AccessId earlier) {
    if (!lowest || address < lowest->address) lowest = {address, earlier, current_};
  }

  void check_against(Accesses& kind, int64_t first, int64_t count) {
    const auto check = [&](AccessId id, int64_t cell, int64_t) {
      if (conflicts(id)) note(address_of(cell), id);
    };
    kind.last.visit(first, count, check);
    kind.other.visit(first, count, check);
  }

  void record(Accesses& kind, int64_t first, int64_t count) {
    kind.last.update(first, count, [&](AccessId id, int64_t cell, int64_t cells) {
      if (is_concurrent(id)) kind.other.fill(cell, cells, id);
      return current_;
    });
  }

  // If several programs store the same value, a read needs to be ordered after only one of them.
  // Returns the first cell in a range for which the current read is ordered after none.
  std::optional<int64_t> first_not_stored_before(int64_t first, int64_t count) {
    std::optional<int64_t> found;
    const auto own = contested_.find(order_.block_of(current_));
    stores_.other.update(first, count, [&](AccessId id, int64_t cell, int64_t cells) {
      if (found || (id != 0 && !is_concurrent(id))) return id;
      int64_t next = cell;
      if (own != contested_.end()) {
        own->second.visit(cell, cell + cells, [&](int64_t begin, int64_t end, std::monostate) {
          if (begin == next) next = end;
        });
      }
      if (next < cell + cells) found = next;
      return id;
    });
    return found;
  }

  void add_load(Accesses& kind, int64_t first, int64_t count) {
    stores_.last.visit(first, count, [&](AccessId id, int64_t from, int64_t cells) {
      if (!conflicts(id)) return;
      if (const auto cell = first_not_stored_before(from, cells)) note(address_of(*cell), id);
    });
    check_against(atomics_, first, count);
    record(kind, first, count);
  }

  void add_atomic(int64_t first, int64_t count) {
    check_against(stores_, first, count);
    check_against(loads_, first, count);
    check_against(merges_, first, count);
    record(atomics_, first, count);
  }

  // A store races with an earlier load or store only where it changes the value in memory.
  void add_store(int64_t first, int64_t count, const std::byte* values) {
    const auto first_change = [&](int64_t cell, int64_t cells) -> std::optional<int64_t> {
      const std::span sent(values + ((cell - first) << shift_), cells << shift_);
      const auto differs =
          std::mismatch(sent.begin(), sent.end(), execute::host_pointer(address_of(cell))).first;
      if (differs == sent.end()) return std::nullopt;
      return address_of(cell) + (differs - sent.begin());
    };
    const auto compare = [&](AccessId id, int64_t cell, int64_t cells) {
      if (!is_concurrent(id)) return;
      if (const auto address = first_change(cell, cells)) note(*address, id);
    };
    check_against(atomics_, first, count);
    stores_.other.visit(first, count, compare);
    stores_.last.update(first, count, [&](AccessId id, int64_t cell, int64_t cells) {
      if (!is_concurrent(id)) {
        const bool changes = id != 0 && first_change(cell, cells);
        // Earlier stores of the old value can no longer make a later read safe.
        if (changes && !stores_.other.is_empty()) stores_.other.fill(cell, cells, 0);
        if (id == 0 || changes) {
          check_against(loads_, cell, cells);
          check_against(merges_, cell, cells);
        }
        return current_;
      }
      compare(id, cell, cells);
      if (is_read_) {
        for (const AccessId store : {id, current_})
          contested_[order_.block_of(store)].assign(cell, cell + cells, {});
      }
      stores_.other.fill(cell, cells, id);
      return current_;
    });
  }

  int64_t host_;
  int shift_;
  bool is_read_;
  const ProgramOrder& order_;
  Accesses loads_;
  Accesses merges_;  // the reads that precede a store with a discrete mask
  Accesses stores_;
  Accesses atomics_;
  // For each program, these are the cells that it and another, unordered program both stored to.
  std::map<int64_t, RangeMap<std::monostate>> contested_;
  AccessId current_ = 0;
};

RaceFinder::RaceFinder(const execute::Storage& storage, int64_t cell_bytes, bool is_read,
                       const ProgramOrder& order)
    : host_(storage.host),
      cell_shift_(log2_of(cell_bytes)),
      shard_shift_(std::max(kMinShardShift, log2_of(storage.bytes) - kMaxShardsShift)),
      is_read_(is_read),
      order_(order),
      slots_((storage.bytes >> shard_shift_) + 1) {}

RaceFinder::~RaceFinder() = default;

int64_t RaceFinder::add(AccessId access, const execute::Line& line,
                        std::unique_lock<std::mutex>& held) {
  const int64_t index = (line.address - host_) >> shard_shift_;
  const int64_t bytes = int64_t{1} << shard_shift_;
  const int64_t begin = host_ + index * bytes;
  Slot& slot = slots_[index];
  if (held.mutex() != &slot.mutex) {
    held = {};
    held = lock_shard(slot.mutex);
  }
  // A shard has a few spare cells, for a misaligned element that crosses its end.
  if (!slot.shard)
    slot.shard =
        std::make_unique<Shard>(begin, (bytes + 8) >> cell_shift_, cell_shift_, is_read_, order_);
  const int64_t room = line.step < 0 ? line.address - begin : begin + bytes - 1 - line.address;
  const int64_t step = std::abs(line.step);
  const int64_t lanes = (line.count - 1) * step <= room ? line.count : room / step + 1;
  slot.shard->add(access, line, lanes);
  return lanes;
}

std::optional<Race> RaceFinder::lowest() const {
  for (const Slot& slot : slots_) {
    if (slot.shard && slot.shard->lowest) return slot.shard->lowest;
  }
  return std::nullopt;
}

}  // namespace piton::check
