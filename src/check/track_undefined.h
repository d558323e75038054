// `track_undefined` instruments a kernel to detect uses of undefined values, as MemorySanitizer
// does. Beside each value that may be undefined, the new kernel computes a shadow of the same
// shape. A lane of the shadow is 0 if the value's lane is defined, and otherwise the number of its
// source.
//
//     %x = load %p, %m            %x = load %p, %m       %sx = select %m, 0, 1
//     %s = reduce add %x          %s = reduce add %x     %ss = reduce max %sx
//     store %q, %s                if %ss != 0 { watch %ss, %q }; store %q, %s
//
// In this way `where`, masks and slices discard undefined lanes exactly as they discard the values.
#pragma once

#include <set>

#include "ir/tile/ir.h"

namespace piton::check {

// A site is either a source, where undefined values arise, or a sink, where they must not arrive.
struct Site {
  enum Kind : uint8_t {
    // These are the sources.
    MaskedLanes,      // the masked-off lanes of a load that has no `other`
    ZeroDivisor,      // an integer division by zero
    FreshBuffer,      // a tile that was allocated and not yet written
    OutsideShape,     // the lanes outside a block pointer's shape, on an axis with no check
    UnwrittenMemory,  // a load, whose `watch` maps its addresses and mask to a shadow
    // These are the sinks. The `watch` of each is given a source's number and an address.
    StoredValue,
    AtomicValue,
    Address,
    Mask,
    Control,  // the condition of a branch, or the bounds or the condition of a loop
    // This is a store that writes some lanes back as it loaded them, which is no error. Its `watch`
    // is given their shadow and their addresses.
    WrittenBack,
  };

  Kind kind;
  Loc loc;
  ParamId origin;  // the parameter that the access goes through, if that is known
  int64_t element_bytes;
};

struct Sites {
  std::vector<Site> sources;  // numbered from 1
  std::vector<Site> sinks;
};

struct Tracked {
  tile::Function function;
  Sites sites;
};

// `unwritten` holds the parameters whose memory is not fully written yet, and may include the
// unknown origin. In the new kernel, a `watch` that has a result carries the number of a source,
// and any other `watch` the index of a sink.
Tracked track_undefined(const tile::Function& function, const std::set<ParamId>& unwritten);

}  // namespace piton::check
