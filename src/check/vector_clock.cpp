#include "check/vector_clock.h"

#include <algorithm>

namespace piton::check {

int64_t VectorClock::at(int64_t program) const {
  const Node* node = root_.get();
  for (; node != nullptr && program != 0; program >>= kBits)
    node = node->children[program % (1 << kBits)].get();
  return node == nullptr ? 0 : node->time;
}

VectorClock::Tree VectorClock::raised(const Tree& tree, int64_t path, int64_t time) {
  Node node = tree ? *tree : Node{};
  if (path == 0) {
    node.time = std::max(node.time, time);
  } else {
    Tree& child = node.children[path % (1 << kBits)];
    child = raised(child, path >> kBits, time);
  }
  return std::make_shared<const Node>(std::move(node));
}

// Returns the entry-wise maximum. Where that equals one of the arguments, it returns that very
// node, so that later joins can skip the subtree by comparing pointers.
VectorClock::Tree VectorClock::joined(const Tree& one, const Tree& other) {
  if (!one || !other || one == other) return one ? one : other;
  Node node{std::max(one->time, other->time)};
  for (size_t i = 0; i < node.children.size(); ++i)
    node.children[i] = joined(one->children[i], other->children[i]);
  for (const Tree* known : {&other, &one}) {
    if (node.time == (*known)->time && node.children == (*known)->children) return *known;
  }
  return std::make_shared<const Node>(std::move(node));
}

void VectorClock::raise(int64_t program, int64_t time) { root_ = raised(root_, program, time); }

void VectorClock::join(const VectorClock& other) { root_ = joined(root_, other.root_); }

}  // namespace piton::check
