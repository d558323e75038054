// The lexer under both text readers: the tile IR's and MLIR's.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace piton {

class Scanner {
 public:
  // `what` names the text in error messages. Comments run from // to the end of the line.
  Scanner(std::string_view text, std::string_view what) : text_(text), what_(what) {}

  // The next character after white space, or 0 at the end.
  char peek();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  // Letters, digits and _ . $ - +
  std::string_view word();
  // Returns the word that comes next, which may be empty, without consuming it.
  std::string_view next_word();
  int64_t integer();
  std::string quoted();
  // Text up to the first of `stops` that stands outside all brackets and quotes.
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

  [[noreturn]] void reject(const std::string& reason) const;

  // Bounds the recursion of a reader for as long as it lives.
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
  std::string_view text_;
  std::string_view what_;
  size_t at_ = 0;
  int nesting_ = 0;
};

// The inverse of Scanner::quoted.
std::string quote(std::string_view text);

}  // namespace piton
