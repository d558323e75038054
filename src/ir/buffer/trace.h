// What execution resolves, and all that an observer needs to follow a core through its code.
//
// A core's trace is a run of words, in the order of its instructions:
//   if, end_loop      1 if the condition held, else 0
//   a GM access       a Footprint; and first, where the access polls, a Ticket
// Everything else about the instruction stream can be read off the program.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace piton::buffer {

using Word = int64_t;

// The most that may wait unread, in a core or in a sink: 1 GiB.
inline constexpr size_t kMaxTraceWords = size_t{1} << 27;

// Orders the accesses to the words through which blocks signal each other. This access comes after
// so many writes to each signal that it covers, and may itself be a write to the first.
class Ticket {
 public:
  enum Field : size_t { kWrites, kSignals, kHeaderWords };

  explicit Ticket(const Word* words) : words_(words) {}

  bool writes() const { return words_[kWrites] != 0; }
  Word signals() const { return words_[kSignals]; }
  Word signal(Word index) const { return words_[kHeaderWords + 2 * index]; }
  Word version(Word index) const { return words_[kHeaderWords + 2 * index + 1]; }
  size_t size() const { return kHeaderWords + 2 * signals(); }

 private:
  const Word* words_;
};

// The GM that an access covers: from each piece's address, rows of contiguous bytes that repeat
// along some loops. Addresses are the device's, never the host's.
class Footprint {
 public:
  enum Field : size_t { kAskedBytes, kRowBytes, kLoops, kPieces, kHeaderWords };

  static constexpr Word kNowhere = INT64_MIN / 2;  // a piece that is outside all tensors

  explicit Footprint(const Word* words) : words_(words) {}

  // Less than what is covered where a discrete mask leaves lanes out.
  Word asked_bytes() const { return words_[kAskedBytes]; }
  Word row_bytes() const { return words_[kRowBytes]; }
  Word loops() const { return words_[kLoops]; }
  Word count(Word loop) const { return words_[kHeaderWords + 2 * loop]; }
  Word stride(Word loop) const { return words_[kHeaderWords + 2 * loop + 1]; }
  std::span<const Word> pieces() const {
    return {words_ + kHeaderWords + 2 * loops(), static_cast<size_t>(words_[kPieces])};
  }
  size_t size() const { return kHeaderWords + 2 * loops() + words_[kPieces]; }

  // Calls `visit(address)` for each row.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    for (const Word piece : pieces()) rows_from(piece, 0, visit);
  }

 private:
  template <class Visit>
  void rows_from(Word address, Word loop, const Visit& visit) const {
    if (loop == loops()) return visit(address);
    const Word step = stride(loop);
    const bool innermost = loop + 1 == loops();
    for (Word left = count(loop); left > 0; --left, address += step) {
      innermost ? visit(address) : rows_from(address, loop + 1, visit);
    }
  }

  const Word* words_;
};

// The next stretches of some cores' traces. A block's cores are numbered kind by kind.
struct TraceBatch {
  struct Stretch {
    int64_t block;
    int core;
    bool is_last;
    size_t begin;
    size_t end;
  };

  std::vector<Word> words;
  std::vector<Stretch> stretches;
};

class TraceSink {
 public:
  TraceSink() = default;
  TraceSink(const TraceSink&) = delete;
  TraceSink& operator=(const TraceSink&) = delete;
  virtual ~TraceSink() = default;

  // One thread at a time calls these. A core's stretches arrive in order.
  virtual void consume(std::span<const TraceBatch> batches) = 0;
  // The words that it holds unread: for one block, and for the blocks that it has not yet started.
  // The executor holds back those that are far ahead, which bounds the memory that traces take.
  virtual size_t backlog(int64_t block) const = 0;
  virtual size_t unstarted_backlog() const = 0;
};

}  // namespace piton::buffer
