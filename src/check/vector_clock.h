// A vector clock with an entry for each program of a launch, all 0 at first.
//
// It is an immutable radix tree whose copies share their nodes. A lock's holders pass on clocks
// that differ in one entry, so a join costs only the path to it, however many programs there are.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace piton::check {

class VectorClock {
 public:
  int64_t at(int64_t program) const;
  // Raises one entry to at least `time`, or each entry to at least that of `other`.
  void raise(int64_t program, int64_t time);
  void join(const VectorClock& other);

 private:
  static constexpr int kBits = 3;
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  // Program n is at the end of the path that spells n in base 8, from its lowest digit.
  struct Node {
    int64_t time = 0;
    std::array<Tree, 1 << kBits> children;
  };

  static Tree raised(const Tree& tree, int64_t path, int64_t time);
  static Tree joined(const Tree& one, const Tree& other);

  Tree root_;
};

}  // namespace piton::check
