#include "passes/buffer/resources.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "support/stop.h"

namespace piton::passes {

Resources::Resources(const buffer::Program& program)
    : buffers_(static_cast<int>(program.buffers.size())),
      all_gm_(buffers_ + program.params.size()),
      overlaps_(all_gm_.index + 1) {
  struct Extent {
    Space space;
    int64_t begin;
    int64_t end;
    Resource location;
    auto operator<=>(const Extent&) const = default;
  };
  std::vector<Extent> extents;
  std::map<std::tuple<Space, int64_t, std::vector<int64_t>>, Resource> first_at;
  for (const Resource resource : overlaps_.ids()) {
    locations_.push_back(resource);
    overlaps_[resource].insert(resource);
    if (is_gm(resource)) {
      add_overlap(resource, all_gm_);
      continue;
    }
    const buffer::Buffer& buffer = program.buffers[buffer_of(resource)];
    if (buffer.addresses.empty()) continue;
    const auto [first, is_new] =
        first_at.try_emplace({buffer.space, buffer.bytes, buffer.addresses}, resource);
    locations_[resource] = first->second;
    if (!is_new) continue;
    for (const int64_t address : buffer.addresses)
      extents.push_back({buffer.space, address, address + buffer.bytes, resource});
  }
  std::ranges::sort(extents);
  for (auto low = extents.begin(); low != extents.end(); ++low) {
    stop_point(program.buffers[buffer_of(low->location)].loc);
    for (auto high = low + 1; high != extents.end(); ++high) {
      if (high->space != low->space || high->begin >= low->end) break;
      add_overlap(low->location, high->location);
    }
  }
}

void Resources::add_overlap(Resource one, Resource other) {
  overlaps_[one].insert(other);
  overlaps_[other].insert(one);
}

}  // namespace piton::passes
