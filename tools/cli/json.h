// Just enough JSON for the command's reports.
//
//   Json::Object({{"size", 8}, {"path", "native"}}).text()

#ifndef WEFT_TOOLS_CLI_JSON_H_
#define WEFT_TOOLS_CLI_JSON_H_

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::cli {

// A value, held as its text: one line of ASCII.
class Json {
 public:
  Json() = default;  // null
  // NOLINTBEGIN: implicit by design.
  Json(bool value) : text_(value ? "true" : "false") {}
  template <std::integral Integer>
  Json(Integer value) : text_(std::to_string(value)) {}
  Json(double value);
  // Bytes beyond ASCII are taken as Latin-1, so any string gives valid JSON.
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  // NOLINTEND

  static Json Array(const std::vector<Json>& elements);
  static Json Object(
      std::initializer_list<std::pair<std::string_view, Json>> members);

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace weft::cli

#endif  // WEFT_TOOLS_CLI_JSON_H_
