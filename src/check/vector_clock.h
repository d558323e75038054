// A `VectorClock` has an entry for each program of a launch. All entries are 0 at first.
//
// It is a persistent radix tree, so copies share their nodes. The clocks that successive holders of
// a lock pass on differ in one entry, so a join visits only the path to that entry, however many
// programs there are.
#pragma once

#include <array>
#include <cstdint>
#include <memory>

namespace piton::check {

class VectorClock {
 public:
  int64_t at(int64_t program) const;
  // Raises one entry to at least `time`.
  void raise(int64_t program, int64_t time);
  // Raises each entry to at least its value in `other`.
  void join(const VectorClock& other);

 private:
  static constexpr int kBits = 3;
  struct Node;
  using Tree = std::shared_ptr<const Node>;
  // The path to the node of program n is the digits of n in base 8, with the lowest digit first.
  struct Node {
    int64_t time = 0;
    std::array<Tree, 1 << kBits> children;
  };

  static Tree raised(const Tree& tree, int64_t path, int64_t time);
  static Tree joined(const Tree& one, const Tree& other);

  Tree root_;
};

}  // namespace piton::check
