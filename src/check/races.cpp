#include "check/races.h"

#include <bit>
#include <utility>

#include "base/error.h"
#include "execute/strided.h"

namespace piton::check {

using program::Op;

int32_t ProgramOrder::epoch_of_access(int32_t block) {
  if (programs_.empty()) return 0;
  programs_[block].has_accessed = true;
  return static_cast<int32_t>(programs_[block].releases.size());
}

void ProgramOrder::release(int32_t block) {
  if (!programs_.empty() && std::exchange(programs_[block].has_accessed, false))
    programs_[block].releases.push_back(++clock_);
}

void ProgramOrder::acquire(int32_t block) { programs_[block].acquired = ++clock_; }

bool ProgramOrder::comes_before(const Access& earlier, int32_t block) const {
  if (earlier.block == block) return true;
  if (programs_.empty()) return false;
  const std::vector<int64_t>& releases = programs_[earlier.block].releases;
  return earlier.epoch < std::ssize(releases) &&
         releases[earlier.epoch] < programs_[block].acquired;
}

size_t RaceFinder::Hash::operator()(const Access& access) const {
  constexpr size_t kMultiplier = 0x9E3779B97F4A7C15;
  size_t hash = std::hash<const void*>()(access.instr);
  for (const int64_t field :
       {int64_t{access.epoch}, int64_t{access.partner}, int64_t{access.block}})
    hash = hash * kMultiplier + field;
  return hash;
}

RaceFinder::RaceFinder(const execute::Storage& storage, int64_t cell_bytes,
                       const ProgramOrder& order)
    : host_(storage.host),
      shift_(std::countr_zero(static_cast<uint64_t>(cell_bytes))),
      order_(order),
      loads_(storage.bytes >> shift_),
      stores_(storage.bytes >> shift_),
      atomics_(storage.bytes >> shift_) {}

RaceFinder::Id RaceFinder::id_of(const Access& access) {
  const auto [known, is_new] = ids_.try_emplace(access, static_cast<Id>(accesses_.size()));
  if (is_new && known->second == Plane::kMaxId)
    fail(Fault::Limit, access.instr->loc, "the launch has too many accesses to check for races");
  if (is_new) accesses_.push_back(access);
  return known->second;
}

void RaceFinder::begin(const Access& access) {
  if (access != current_) current_id_ = id_of(current_ = access);
  last_join_ = {0, current_id_};
}

const Access* RaceFinder::rival_in(Id id) const {
  for (; id != 0; id = accesses_[id].partner) {
    if (!order_.comes_before(accesses_[id], current_.block)) return &accesses_[id];
  }
  return nullptr;
}

// Two programs are enough to remember, since no later access can belong to both.
RaceFinder::Id RaceFinder::joined(Id id) {
  if (id == 0) return current_id_;
  if (id == last_join_.first) return last_join_.second;
  Access pair = current_;
  pair.partner = id;
  last_join_ = {id, rival_in(id) == nullptr      ? current_id_
                    : accesses_[id].partner != 0 ? id
                                                 : id_of(pair)};
  return last_join_.second;
}

void RaceFinder::note(int64_t address, const Access& earlier) {
  if (!lowest || address < lowest->address) lowest = {address, earlier, current_};
}

void RaceFinder::check_against(Plane& plane, int64_t first, int64_t count) {
  const bool reads_stores = &plane == &stores_ && current_.instr->op == Op::Load;
  plane.visit(first, count, [&](Id id, int64_t cell, int64_t) {
    // Where several programs store the same value, each may read it back.
    if (reads_stores && accesses_[id].partner != 0) return;
    if (const Access* rival = rival_in(id)) note(address_of(cell), *rival);
  });
}

void RaceFinder::add(const execute::Line& line) {
  const int64_t size = byte_size(current_.instr->gm.dtype);
  if (line.step == size && (line.value_step == size || current_.instr->op != Op::Store))
    return add_run(line.address, line.count * size, line.values);
  for (int64_t i = 0; i < line.count; ++i)
    add_run(line.address + i * line.step, size, line.values + i * line.value_step);
}

void RaceFinder::add_run(int64_t address, int64_t bytes, const std::byte* values) {
  const int64_t first = (address - host_) >> shift_;
  const int64_t count = bytes >> shift_;
  if (current_.instr->op == Op::Store) return add_store(first, count, values);
  const bool loads = current_.instr->op == Op::Load;
  check_against(stores_, first, count);
  check_against(loads ? atomics_ : loads_, first, count);
  (loads ? loads_ : atomics_).update(first, count, [&](Id id, int64_t, int64_t) {
    return joined(id);
  });
}

void RaceFinder::add_store(int64_t first, int64_t count, const std::byte* values) {
  check_against(atomics_, first, count);
  stores_.update(first, count, [&](Id id, int64_t cell, int64_t cells) {
    const Access* rival = rival_in(id);
    if (rival == nullptr) return check_against(loads_, cell, cells), current_id_;
    const std::span sent(values + ((cell - first) << shift_), cells << shift_);
    const auto differs =
        std::mismatch(sent.begin(), sent.end(), execute::host_pointer(address_of(cell))).first;
    if (differs != sent.end()) note(address_of(cell) + (differs - sent.begin()), *rival);
    return joined(id);
  });
}

}  // namespace piton::check
