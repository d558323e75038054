#include "check/core_races.h"

#include <algorithm>

#include "check/program_order.h"
#include "execute/strided.h"

namespace piton::check {

using buffer::Op;

bool CoreRaceFinder::is_unordered(const CoreAccess& earlier, const CoreAccess& now) const {
  const CoreId one = earlier.epoch.core;
  const CoreId other = now.epoch.core;
  if (one != other && one.kind == other.kind && !program_.vector_cores_can_race) return false;
  return earlier.epoch != now.epoch &&
         !clocks.has_finished(earlier.epoch, now.epoch.core, now.epoch.pipe) &&
         !share_lock(program_, *earlier.instr, *now.instr);
}

// Returns whether one pipe's stores, ordered before the load, cover the whole range. Any other
// store that is still on record wrote the same values, so the load need not be ordered with it.
bool CoreRaceFinder::follows_a_store(const CoreAccess& load, int64_t begin, int64_t end) const {
  return std::ranges::any_of(histories_, [&](const History& history) {
    int64_t covered = 0;
    history.ranges.visit(begin, end, [&](int64_t from, int64_t to, const CoreAccess& earlier) {
      if (history.op == Op::Store && !is_unordered(earlier, load)) covered += to - from;
    });
    return covered == end - begin;
  });
}

CoreRaceFinder::History& CoreRaceFinder::history_of(const CoreAccess& access) {
  const auto key = std::tuple(access.epoch.core, access.epoch.pipe, access.instr->op,
                              access.instr->attrs.only_to_merge);
  for (History& history : histories_) {
    if (std::tie(history.core, history.pipe, history.op, history.merges) == key) return history;
  }
  return histories_.emplace_back(History{access.epoch.core, access.epoch.pipe, access.instr->op,
                                         access.instr->attrs.only_to_merge});
}

std::optional<CoreRace> CoreRaceFinder::add_range(const CoreAccess& now, int64_t begin, int64_t end,
                                                  const std::byte* values) {
  const Op op = now.instr->op;
  std::optional<CoreRace> race;
  for (History& history : histories_) {
    if (history.op == op && op != Op::Store) continue;
    history.ranges.visit(begin, end, [&](int64_t from, int64_t to, const CoreAccess& earlier) {
      if (race || !is_unordered(earlier, now)) return;
      if (op == Op::Load && history.op == Op::Store && follows_a_store(now, from, to)) return;
      // A store races with a load or another store only from the first byte that it changes.
      if (op == Op::Store && history.op != Op::Atomic) {
        const std::byte* sent = values + (from - begin);
        from += std::mismatch(sent, sent + (to - from), execute::host_pointer(from)).first - sent;
      }
      if (from < to) race = {from, earlier, now};
    });
    if (op != Op::Store || history.op != Op::Store) continue;
    history.ranges.erase_if(begin, end,
                            [&](const CoreAccess& earlier) { return !is_unordered(earlier, now); });
  }
  history_of(now).ranges.assign(begin, end, now);
  return race;
}

std::optional<CoreRace> CoreRaceFinder::add(const CoreAccess& access, const execute::Line& line,
                                            int64_t lanes) {
  const int64_t size = byte_size(access.instr->attrs.gm_dtype);
  if (line.step == size && (line.value_step == size || access.instr->op != Op::Store))
    return add_range(access, line.address, line.address + lanes * size, line.values);
  for (int64_t i = 0; i < lanes; ++i) {
    const int64_t address = line.address + i * line.step;
    if (const auto race =
            add_range(access, address, address + size, line.values + i * line.value_step))
      return race;
  }
  return std::nullopt;
}

std::optional<CoreRace> CoreRaceFinder::add_hand_over(const CoreAccess& access) {
  const buffer::Operand* view = program_.workspace_view(*access.instr);
  const bool writes = view == &access.instr->out;
  auto& latest = hand_overs_[view->buffer];
  for (const auto& [key, earlier] : latest) {
    if ((writes || std::get<bool>(key)) && earlier.epoch.core.kind != access.epoch.core.kind &&
        is_unordered(earlier, access))
      return CoreRace{0, earlier, access};
  }
  latest[{access.epoch.core, access.epoch.pipe, writes}] = access;
  return std::nullopt;
}

}  // namespace piton::check
