#include "support/scanner.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "support/error.h"

namespace piton {
namespace {

constexpr int kMaxNesting = 200;

bool is_one_of(char c, std::string_view set) { return set.find(c) != std::string_view::npos; }
bool is_word(char c) { return std::isalnum(static_cast<uint8_t>(c)) != 0 || is_one_of(c, "_.$-+"); }

}  // namespace

Scanner::Scanner(std::string_view text, std::string_view what) : text_(text), what_(what) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text_.starts_with(kByteOrderMark)) text_.remove_prefix(kByteOrderMark.size());
}

char Scanner::peek() {
  while (at_ < text_.size()) {
    const char c = text_[at_];
    if (c == '/' && text_.substr(at_).starts_with("//")) {
      at_ = std::min(text_.find('\n', at_), text_.size());
    } else if (c == ' ' || c == '\n' || c == '\t' || c == '\r') {
      ++at_;
    } else {
      if (c == '\0') {
        consume_to(at_);
        reject("the text holds a NUL byte");
      }
      return c;
    }
  }
  return '\0';
}

bool Scanner::accept(std::string_view token) {
  if (peek() != token[0] || !text_.substr(at_).starts_with(token)) return false;
  consume_to(at_ + token.size());
  return true;
}

void Scanner::expect(std::string_view token) {
  if (!accept(token)) reject(cat("expected '", token, "'"));
}

std::string_view Scanner::next_word() {
  peek();
  size_t end = at_;
  while (end < text_.size() && is_word(text_[end])) ++end;
  return text_.substr(at_, end - at_);
}

std::string_view Scanner::word() {
  const std::string_view found = next_word();
  if (found.empty()) reject("expected a name or a number");
  consume_to(at_ + found.size());
  return found;
}

bool Scanner::accept_word(std::string_view wanted) {
  return next_word() == wanted && accept(wanted);
}

int64_t Scanner::integer() {
  peek();
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), value);
  if (error != std::errc{}) reject("expected an integer");
  consume_to(end - text_.data());
  return value;
}

int Scanner::small_integer() {
  const int64_t value = integer();
  if (!std::in_range<int>(value)) reject(cat(value, " is too large"));
  return static_cast<int>(value);
}

std::string Scanner::quoted() {
  expect("\"");
  std::string value;
  while (at_ < text_.size() && text_[at_] != '"') {
    const char c = text_[at_++];
    if (c != '\\') {
      value += c;
      continue;
    }
    const std::string_view escape = text_.substr(at_, 2);
    if (escape.size() < 2) break;
    uint8_t code = 0;
    if (is_one_of(escape[0], "\\\"")) {
      value += text_[at_++];
    } else if (std::from_chars(escape.begin(), escape.end(), code, 16).ptr == escape.end()) {
      value += static_cast<char>(code);
      at_ += 2;
    } else {
      reject("unknown escape in a string");
    }
  }
  if (at_ >= text_.size() || text_[at_] != '"') reject("a string has no end");
  consume_to(at_ + 1);
  return value;
}

std::string_view Scanner::balanced(std::string_view stops) {
  peek();
  const size_t begin = at_;
  int depth = 0;
  while (at_ < text_.size()) {
    const char c = text_[at_];
    if (depth == 0 && is_one_of(c, stops)) break;
    if (c == '"') {
      quoted();
      continue;
    }
    if (is_one_of(c, "<([{")) ++depth;
    if (is_one_of(c, ">)]}")) --depth;
    at_ += text_.substr(at_).starts_with("->") ? 2 : 1;
  }
  consume_to(at_);
  return text_.substr(begin, at_ - begin);
}

int Scanner::line() {
  peek();
  line_ += static_cast<int>(std::count(text_.begin() + counted_to_, text_.begin() + at_, '\n'));
  counted_to_ = at_;
  return line_;
}

bool Scanner::at_line_end() {
  return peek() == '\0' || is_one_of('\n', text_.substr(token_end_, at_ - token_end_));
}

// The line is that of the last token, since what is missing belongs after it. A reader that has
// asked for the next token's line has moved on to that one.
void Scanner::reject(const std::string& reason) const {
  const std::string_view before =
      text_.substr(0, token_end_ == 0 ? at_ : std::max(token_end_, counted_to_));
  reject_at(1 + static_cast<int>(std::ranges::count(before, '\n')), reason);
}

void Scanner::reject_at(int line, const std::string& reason) const {
  fail(Fault::Invalid, {}, what_, ", line ", line, ": ", reason);
}

Scanner::Nested::Nested(Scanner& scanner) : scanner_(scanner) {
  if (scanner.nesting_ >= kMaxNesting) scanner.reject("nested too deeply");
  ++scanner.nesting_;
}

std::string quote(std::string_view text) {
  constexpr std::string_view kHex = "0123456789ABCDEF";
  std::string result = "\"";
  for (const char c : text) {
    const auto code = static_cast<uint8_t>(c);
    if (code < ' ' || c == '"' || c == '\\') {
      result += {'\\', kHex[code >> 4], kHex[code & 15]};
    } else {
      result += c;
    }
  }
  return result + '"';
}

}  // namespace piton
