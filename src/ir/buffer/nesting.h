// The tree of loops and branches in a program's flat list of instructions.
//
// A block is the whole program, a loop's body, or one arm of a branch. An `if` or a `loop` lies in
// the block around it. An `else`, an `end_if` or an `end_loop` lies in the block that it ends.
//
//     0  loop               block 0, which has positions 0 to 6
//     1    if %c              block 1: begin 1, end 6, first 0, last 6
//     2      ...                block 2: begin 2, end 3, first 1, last 5
//     3    else                 block 2
//     4      ...                block 3: begin 4, end 5, first 1, last 5
//     5    end_if               block 3
//     6  end_loop %again      block 1
#pragma once

#include <vector>

#include "ir/buffer/program.h"

namespace piton::buffer {

using BlockId = Id<struct BlockTag>;

struct Block {
  int begin = 0;  // the position of the first instruction
  int end = 0;    // the position of the marker that ends the block, or the program's length
  int first = 0;  // the position of the `if` or `loop` that the block belongs to
  int last = 0;   // the position of the matching `end_if` or `end_loop`
  int depth = 0;
  BlockId parent = {};
  // The body of the outermost loop that contains the block, if any does. It may be the block
  // itself.
  BlockId outermost_loop = {};

  // Returns the position of the `if`, `else` or `loop` just before the block.
  int opener() const { return begin - 1; }
};

class Nesting {
 public:
  static constexpr BlockId kTopLevel{0};
  static constexpr int kMaxDepth = 1024;

  // Throws InvalidProgram if the markers do not pair up.
  explicit Nesting(const std::vector<Instr>& code);

  const Block& operator[](BlockId block) const { return blocks_[block]; }
  size_t block_count() const { return blocks_.size(); }

  BlockId block_of(int at) const { return block_of_[at]; }
  const Block& block_at(int at) const { return blocks_[block_of_[at]]; }
  // Returns the block that starts after the `if`, `else` or `loop` at this position.
  BlockId opened_by(int at) const { return block_of_[at + 1]; }

 private:
  IdVector<BlockId, Block> blocks_;
  std::vector<BlockId> block_of_;
};

}  // namespace piton::buffer
