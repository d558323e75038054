#include "execute/global_memory.h"

#include <algorithm>

#include "support/shape.h"

namespace piton::execute {
namespace {

constexpr int64_t kAlignment = 512;  // the alignment that the vendor's allocator guarantees

}  // namespace

void GlobalMemory::attach(int64_t host, int64_t bytes) {
  detach(host);
  storages_[host] = {{host, bytes}, next_serial_++};
}

void GlobalMemory::detach(int64_t host) {
  const auto entry = storages_.extract(host);
  if (entry && entry.mapped().storage.device >= 0) release(entry.mapped().storage.device);
}

// Returns the storage, after giving it a device address if it has none. That happens only when a
// kernel first uses it, so PyTorch's own temporaries do not affect the addresses.
const Storage& GlobalMemory::with_device_address(Entry& entry) {
  if (entry.storage.device < 0) entry.storage.device = reserve(entry.storage.bytes);
  return entry.storage;
}

std::optional<Storage> GlobalMemory::find(int64_t address) {
  auto after = storages_.upper_bound(address);
  if (after == storages_.begin()) return std::nullopt;
  Entry& entry = std::prev(after)->second;
  return entry.storage.holds(address, 0) ? std::optional(with_device_address(entry)) : std::nullopt;
}

bool GlobalMemory::holds(int64_t address) const {
  const auto after = storages_.upper_bound(address);
  return after != storages_.begin() && std::prev(after)->second.storage.holds(address, 0);
}

void GlobalMemory::attach_all(const GlobalMemory& other) {
  for (const auto& [host, entry] : other.storages_)
    storages_[host] = {{host, entry.storage.bytes}, next_serial_ + entry.serial};
  next_serial_ += other.next_serial_;
}

std::vector<Storage> GlobalMemory::all() {
  // Storages get their device addresses in order of creation, which does not depend on the host.
  std::map<int64_t, Entry*> by_age;
  for (auto& [host, entry] : storages_) by_age[entry.serial] = &entry;
  for (const auto& [serial, entry] : by_age) with_device_address(*entry);
  std::vector<Storage> storages;
  storages.reserve(storages_.size());
  for (const auto& [host, entry] : storages_) storages.push_back(entry.storage);
  return storages;
}

int64_t GlobalMemory::reserve(int64_t bytes) {
  const int64_t length = round_up(std::max<int64_t>(bytes, 1), kAlignment);
  const auto gap =
      std::ranges::find_if(gaps_, [&](const auto& free) { return free.second >= length; });
  int64_t device = top_;
  if (gap == gaps_.end()) {
    top_ += length;
  } else {
    device = gap->first;
    if (gap->second > length) gaps_[device + length] = gap->second - length;
    gaps_.erase(gap);
  }
  taken_[device] = length;
  return device;
}

void GlobalMemory::release(int64_t device) {
  int64_t end = device + taken_.extract(device).mapped();
  if (on_release) on_release(device, end - device);
  // The freed range is merged with the gaps just after and just before it.
  if (const auto next = gaps_.extract(end)) end += next.mapped();
  if (auto before = gaps_.lower_bound(device); before != gaps_.begin()) {
    --before;
    if (before->first + before->second == device) device = gaps_.extract(before).key();
  }
  if (end == top_) {
    top_ = device;
  } else {
    gaps_[device] = end - device;
  }
}

}  // namespace piton::execute
