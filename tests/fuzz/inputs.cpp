#include "inputs.h"

#include <charconv>
#include <fstream>
#include <map>

#include "support/error.h"
#include "support/scanner.h"

namespace piton::fuzz {
namespace {

double read_real(Scanner& in) {
  const std::string_view word = in.word();
  double value = 0;
  if (std::from_chars(word.begin(), word.end(), value).ptr != word.end()) in.reject("no number");
  return value;
}

template <class Integer>
std::vector<Integer> read_integers(Scanner& in, std::string_view open, std::string_view close) {
  std::vector<Integer> values;
  in.expect(open);
  in.list(close, [&] { values.push_back(static_cast<Integer>(in.integer())); });
  return values;
}

const Parameters& seed_parameters(std::string_view name) {
  static const std::map<std::string_view, Parameters> parameters{
      {"910B3", read_parameters(contents_of(path_of("seeds/chip/910B3")))},
      {"310P3", read_parameters(contents_of(path_of("seeds/chip/310P3")))}};
  if (!parameters.contains(name)) fail(Fault::Invalid, {}, "no chip ", name);
  return parameters.at(name);
}

}  // namespace

std::filesystem::path path_of(std::string_view relative) {
  return std::filesystem::path(PITON_FUZZ_FOLDER) / relative;
}

std::string contents_of(const std::filesystem::path& path) {
  std::ifstream file(path);
  ensure(file.is_open(), "an input that exists");
  return cat(file.rdbuf());
}

Parameters read_parameters(std::string_view text) {
  Scanner in(text, "parameters");
  Parameters parameters = in.accept("extends") ? seed_parameters(in.word()) : Parameters{};
  while (in.peek() != '\0') {
    const std::string key(in.word());
    if (in.accept("none")) {
      parameters.values.erase(key);
    } else if (in.peek() == '"') {
      parameters.values[key] = in.quoted();
    } else {
      parameters.values[key] = read_real(in);
    }
  }
  return parameters;
}

std::shared_ptr<const Chip> seed_chip(std::string_view name) {
  static std::map<std::string, std::shared_ptr<const Chip>> chips;
  auto& chip = chips[std::string(name)];
  if (!chip) chip = std::make_shared<Chip>(std::string(name), seed_parameters(name));
  return chip;
}

piton::Target target_of(std::shared_ptr<const Chip> chip) {
  return {std::move(chip),
          {.max_tests_nan = true,
           .splats_compared_scalars = true,
           .select_waits_for_vector = true,
           .mask_reuses_compared_tile = true}};
}

swft::Stage read_stage(std::string_view text) {
  Scanner in(text, "stage");
  swft::Stage stage{"stage", {}, 1};
  while (in.peek() != '\0') {
    if (in.accept("blocks")) {
      stage.blocks = in.integer();
    } else if (in.accept("value")) {
      stage.values.push_back({std::string(in.word()), find_named<Space>(kSpaces, in.word()),
                              read_integers<int64_t>(in, "[", "]"), in.word() == "NZ"});
    } else if (in.accept("constant")) {
      stage.values.push_back({.dtype = std::string(in.word()), .constant = read_real(in)});
    } else if (in.accept("param")) {
      stage.params.push_back({in.quoted(), static_cast<int>(in.integer()), in.word() == "split"});
    } else {
      in.expect("op");
      stage.ops.push_back({std::string(in.word()), read_integers<int>(in, "(", ")"),
                           swft::parse_attrs(in, "op"), in.quoted()});
    }
  }
  return stage;
}

}  // namespace piton::fuzz
