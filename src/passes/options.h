#pragma once

#include <map>
#include <optional>

namespace piton::passes {

// The choices that a launch leaves to the user. docs/reference/options.md maps Triton-Ascend's
// names to them.
struct Options {
  bool multibuffer = true;
  // These three say in which memories `multibuffer` doubles buffers.
  std::optional<bool> multibuffer_ub = {};  // if absent, the toolchain decides
  bool multibuffer_l1 = true;
  bool multibuffer_l0c = false;
  int workspace_depth = 1;  // iterations in flight between Cube and Vector
  int vector_pieces = 1;    // into how many a pipelined Vector stage is cut
  int cube_pieces = 1;
  bool subtile = true;  // share a mixed kernel's Vector work among the Vector cores
  bool loop_over_grid = false;
  bool barrier_all = false;
  bool order_gm_between_cores = true;  // or else the author's own flags do
  std::map<int, int> aliases = {};  // from a parameter to an earlier one whose tensor it overlaps
  bool allow_overflow = false;      // plans as if the on-chip memories had no end
  bool lock_merges = false;         // a store with a discrete mask holds a lock
  // Also makes the real compiler's choices that can give wrong values or a fault, which the passes
  // otherwise avoid. Only `--check` runs such a program, to report them.
  bool as_vendor = false;
};

}  // namespace piton::passes
