// The lexer that the readers of MLIR and of Piton's own IRs share.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace piton {

// Every method first skips white space and comments, which run from // to the end of the line.
// A method that does not find what it expects throws Fault::Invalid, naming the line.
class Scanner {
 public:
  // `what` names the text in error messages. A byte-order mark at its start is skipped.
  Scanner(std::string_view text, std::string_view what);

  // Returns the next character without consuming it, or 0 at the end of the text.
  char peek();
  // Consumes `token` if the text goes on with it, and returns whether it did.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  // Reads a word, which is made of letters, digits and the characters _ . $ - +
  std::string_view word();
  // Returns the next word, which may be empty, without consuming it.
  std::string_view next_word();
  // Consumes the next word if it is exactly `wanted`, and returns whether it did.
  bool accept_word(std::string_view wanted);
  int64_t integer();
  // Reads an integer that fits an int.
  int small_integer();
  std::string quoted();
  // Reads up to the first of the characters in `stops` that is outside all brackets and quotes.
  std::string_view balanced(std::string_view stops);

  // Reads items separated by commas, up to and including `close`.
  template <class ReadItem>
  void list(std::string_view close, const ReadItem& read_item) {
    if (accept(close)) return;
    do {
      read_item();
    } while (accept(","));
    expect(close);
  }

  // Returns the line of the next token.
  int line();
  // Returns whether the last token that was consumed is the last of its line.
  bool at_line_end();

  // Throws an error about the line that the scanner has reached.
  [[noreturn]] void reject(const std::string& reason) const;
  [[noreturn]] void reject_at(int line, const std::string& reason) const;

  // A recursive reader holds one of these at each level, which limits its depth.
  class Nested {
   public:
    explicit Nested(Scanner& scanner);
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() { --scanner_.nesting_; }

   private:
    Scanner& scanner_;
  };

 private:
  // Moves to `end`, where a token ends.
  void consume_to(size_t end) {
    at_ = end;
    token_end_ = end;
  }

  std::string_view text_;
  std::string_view what_;
  size_t at_ = 0;
  size_t token_end_ = 0;   // of the last token that was consumed
  size_t counted_to_ = 0;  // `line_` is the line of this position
  int line_ = 1;
  int nesting_ = 0;
};

// Returns the text as a string literal that Scanner::quoted reads back.
std::string quote(std::string_view text);

}  // namespace piton
