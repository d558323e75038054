#include "passes/buffer/plan_memory.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>
#include <utility>

#include "passes/buffer/liveness.h"
#include "passes/buffer/occupancy.h"
#include "support/error.h"
#include "support/stop.h"

namespace piton::passes {
namespace {

using namespace buffer;

enum class Sharing { WithinOnePipe, AcrossLoops, Anywhere };

struct Usage {
  Life life;
  std::set<int> loops;  // the outermost loops that use the buffer, numbered from 1
  unsigned pipes = 0;
  bool is_transferred = false;
};

// One copy of a buffer.
struct Slot {
  BufferId buffer;
  int64_t bytes;
  int64_t address = 0;
};

// The real compiler writes a comparison's mask over an input that dies there, so all of that
// input's room stays taken for as long as the mask lives.
void keep_compared_tiles(const Program& program, IdVector<BufferId, Usage>& usage) {
  for (int at = 0; at < std::ssize(program.code); ++at) {
    const Instr& instr = program.code[at];
    if (instr.op != Op::Math || !instr.out.is_view() ||
        info(instr.attrs.math).result != MathResult::Bool)
      continue;
    const auto dying = std::ranges::find_if(instr.ins, [&](const Operand& in) {
      return in.is_view() && !usage[in.buffer].life.contains(2 * at + 2);
    });
    if (dying != instr.ins.end()) usage[dying->buffer].life.merge(usage[instr.out.buffer].life);
  }
}

IdVector<BufferId, Usage> find_usage(const Program& program) {
  IdVector<BufferId, Usage> usage;
  for (Life& life : buffer_lives(program, false)) usage.push_back({std::move(life), {}});
  keep_compared_tiles(program, usage);
  int depth = 0;
  int loop = 0;
  for (const Instr& instr : program.code) {
    if (instr.op == Op::Loop && depth++ == 0) ++loop;
    if (instr.op == Op::EndLoop) --depth;
    if (instr.op == Op::Declare) continue;
    for_each_buffer(instr, [&](BufferId buffer) {
      usage[buffer].pipes |= 1U << index_of(instr.assigned.pipe);
      usage[buffer].is_transferred |= program.touches_gm(instr);
      if (depth > 0) usage[buffer].loops.insert(loop);
    });
  }
  return usage;
}

// The room that a buffer must keep clear of, given those that have been placed.
class Placed {
 public:
  Placed(int times, std::set<unsigned> pipe_sets)
      : live_(times), pipe_sets_(std::move(pipe_sets)) {}

  void add(const Usage& usage, int64_t begin, int64_t end) {
    live_.add(usage.life, begin, end);
    for (const unsigned pipes : pipe_sets_) {
      if (std::has_single_bit(pipes | usage.pipes)) continue;
      of_other_pipes_[{pipes, kAllCode}].add(begin, end);
      for (const int loop : usage.loops) of_other_pipes_[{pipes, loop}].add(begin, end);
    }
  }

  int64_t lowest_fit(const Usage& usage, int64_t bytes, Sharing sharing) {
    std::vector<const AddressSet*> taken = live_.during(usage.life);
    if (sharing == Sharing::WithinOnePipe)
      taken.push_back(&of_other_pipes_[{usage.pipes, kAllCode}]);
    if (sharing == Sharing::AcrossLoops) {
      for (const int loop : usage.loops) taken.push_back(&of_other_pipes_[{usage.pipes, loop}]);
    }
    return lowest_gap(taken, bytes);
  }

 private:
  static constexpr int kAllCode = 0;

  Occupancy live_;
  std::set<unsigned> pipe_sets_;  // that any buffer has
  // For a buffer with these pipes in this loop, what it could share only by adding a flag.
  std::map<std::pair<unsigned, int>, AddressSet> of_other_pipes_;
};

class Planner {
 public:
  Planner(Program& program, const IdVector<BufferId, Usage>& usage, Space space, Memory memory)
      : program_(program), usage_(usage), space_(space), memory_(memory) {
    for (const BufferId buffer : usage.ids()) {
      const Buffer& about = program.buffers[buffer];
      if (about.space != space || usage[buffer].life.empty()) continue;
      slots_.insert(slots_.end(), about.copies, {buffer, round_up(about.bytes, memory.alignment)});
    }
  }

  void run(bool allow_overflow) {
    int64_t total = 0;
    for (Slot& slot : slots_) slot.address = std::exchange(total, total + slot.bytes);
    if (is_on_chip(space_) && total > memory_.bytes) share(allow_overflow);
    for (const Slot& slot : slots_) program_.buffers[slot.buffer].addresses.push_back(slot.address);
  }

 private:
  // Places the slots in order of `rank`, and returns the bytes that this takes.
  template <class Rank>
  int64_t place(Sharing mildest, const Rank& rank) {
    std::ranges::stable_sort(slots_, {}, rank);
    std::set<unsigned> pipe_sets;
    for (const Slot& slot : slots_) pipe_sets.insert(usage_[slot.buffer].pipes);
    Placed placed(2 * static_cast<int>(program_.code.size()), std::move(pipe_sets));
    int64_t peak = 0;
    for (Slot& slot : slots_) {
      stop_point(program_.buffers[slot.buffer].loc);
      for (const Sharing sharing :
           {Sharing::WithinOnePipe, Sharing::AcrossLoops, Sharing::Anywhere}) {
        if (sharing < mildest) continue;
        slot.address = placed.lowest_fit(usage_[slot.buffer], slot.bytes, sharing);
        if (slot.address + slot.bytes <= memory_.bytes) break;
      }
      placed.add(usage_[slot.buffer], slot.address, slot.address + slot.bytes);
      peak = std::max(peak, slot.address + slot.bytes);
    }
    return peak;
  }

  void share(bool allow_overflow) {
    const auto transfers_first = [&](const Slot& slot) {
      return std::pair(!usage_[slot.buffer].is_transferred, -slot.bytes);
    };
    const auto largest_first = [](const Slot& slot) { return -slot.bytes; };
    const auto longest_lived_first = [&](const Slot& slot) {
      const auto& spans = usage_[slot.buffer].life.spans();
      return spans.front().first - spans.back().last;
    };
    int64_t needed = std::numeric_limits<int64_t>::max();
    const auto fits = [&](Sharing mildest, const auto& rank) {
      needed = std::min(needed, place(mildest, rank));
      return needed <= memory_.bytes;
    };
    if (fits(Sharing::WithinOnePipe, transfers_first) ||
        fits(Sharing::AcrossLoops, transfers_first) || fits(Sharing::Anywhere, largest_first) ||
        fits(Sharing::Anywhere, longest_lived_first)) {
      return;
    }
    constexpr int64_t kMostAllowed = int64_t{1} << 28;
    if (!allow_overflow || needed > kMostAllowed) report_overflow(needed);
  }

  [[noreturn]] void report_overflow(int64_t needed) const {
    std::map<int, int64_t> changes;
    for (const Slot& slot : slots_) {
      for (const Life::Span span : usage_[slot.buffer].life.spans()) {
        changes[span.first] += slot.bytes;
        changes[span.last + 1] -= slot.bytes;
      }
    }
    int64_t live = 0;
    for (auto& [time, bytes] : changes) bytes = live += bytes;
    const int fullest = std::ranges::max_element(changes, {}, [](const auto& entry) {
                          return entry.second;
                        })->first;

    std::vector<LiveTile> tiles;
    for (const BufferId buffer : usage_.ids()) {
      const Buffer& about = program_.buffers[buffer];
      if (about.space != space_ || !usage_[buffer].life.contains(fullest)) continue;
      tiles.push_back({about.what, about.loc,
                       round_up(about.bytes, memory_.alignment) * about.copies, about.copies});
    }
    std::ranges::stable_sort(tiles, std::greater<>(), &LiveTile::bytes);
    throw Overflow(tiles.front().loc, std::string(name(space_)), needed, memory_.bytes, tiles);
  }

  Program& program_;
  const IdVector<BufferId, Usage>& usage_;
  Space space_;
  Memory memory_;
  std::vector<Slot> slots_;
};

}  // namespace

void plan_memory(Program& program, const Chip& chip, bool allow_overflow) {
  using enum Space;
  const IdVector<BufferId, Usage> usage = find_usage(program);
  for (const Space space : {L0C, L1, UB, L0A, L0B, BT, Workspace}) {
    Planner(program, usage, space, chip.memory(space)).run(allow_overflow);
  }
}

}  // namespace piton::passes
