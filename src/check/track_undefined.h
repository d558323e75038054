// Makes a kernel follow its undefined values. Beside each value that may be undefined, the result
// computes a shadow of the same shape: 0 in a defined lane, else the number of a source.
//
//     %x = load %p, %m            %x = load %p, %m       %sx = select %m, 0, 1
//     %s = reduce add %x          %s = reduce add %x     %ss = reduce max %sx
//     store %q, %s                if %ss != 0 { watch %ss, %q }; store %q, %s
//
// So `where`, masks and slices discard undefined lanes exactly as they discard the values.
#pragma once

#include <set>

#include "ir/tile/ir.h"

namespace piton::check {

// A place where undefined values come from, or where they must not arrive.
struct Site {
  enum Kind : uint8_t {
    MaskedLanes,
    ZeroDivisor,
    FreshBuffer,
    UnwrittenMemory,  // its `watch` maps addresses and a mask to a shadow
    // The `watch` of each of these is given a source's number and an address.
    StoredValue,
    AtomicValue,
    Address,
    Mask,
    Control,
    // A store that leaves lanes as it loaded them. Its `watch` is given their shadow and addresses.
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

// `unwritten` holds the origins whose memory is not all written yet; it may hold the unknown one.
// The attribute of a `watch` with a result numbers a source; that of any other indexes a sink.
Tracked track_undefined(const tile::Function& function, const std::set<ParamId>& unwritten);

}  // namespace piton::check
