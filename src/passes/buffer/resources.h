// The memory that `insert-sync` orders accesses to, and which parts of it overlap.
//
// A resource is a buffer, the tensor behind one parameter, or all of GM. An unrolled kernel has
// thousands of buffers at a few addresses. Buffers that take exactly the same bytes therefore form
// one location, which the first of them names, and only locations are compared.
#pragma once

#include <set>

#include "ir/buffer/program.h"

namespace piton::passes {

using Resource = Id<struct ResourceTag>;

class Resources {
 public:
  // The program's buffers must have their addresses.
  explicit Resources(const buffer::Program& program);

  static Resource of(buffer::BufferId buffer) { return Resource(buffer.index); }
  static buffer::BufferId buffer_of(Resource resource) { return buffer::BufferId(resource.index); }
  // Returns the tensor behind a parameter, or all of GM if the origin is unknown.
  Resource of(ParamId origin) const { return origin ? Resource(buffers_ + origin.index) : all_gm_; }
  bool is_gm(Resource resource) const { return resource.index >= buffers_; }

  Resource location_of(Resource resource) const { return locations_[resource]; }
  // Returns the locations that overlap a resource, its own included.
  const std::set<Resource>& overlapping(Resource resource) const {
    return overlaps_[locations_[resource]];
  }

 private:
  void add_overlap(Resource one, Resource other);

  int buffers_;  // their number; the parameters' resources follow theirs
  Resource all_gm_;
  IdVector<Resource, Resource> locations_;
  IdVector<Resource, std::set<Resource>> overlaps_;
};

}  // namespace piton::passes
