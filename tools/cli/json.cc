#include "weft/tools/cli/json.h"

#include <cmath>
#include <initializer_list>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"

namespace weft::cli {

Json::Json(double value) {
  if (std::isfinite(value)) text_ = absl::StrFormat("%.6g", value);
}

Json::Json(std::string_view value) : text_("\"") {
  for (const unsigned char c : value) {
    if (c < ' ' || c > '~') {
      absl::StrAppendFormat(&text_, "\\u%04x", c);
      continue;
    }
    if (c == '"' || c == '\\') text_ += '\\';
    text_ += static_cast<char>(c);
  }
  text_ += '"';
}

Json Json::Array(const std::vector<Json>& elements) {
  Json array;
  array.text_ = '[';
  for (const Json& element : elements) {
    if (array.text_.size() > 1) array.text_ += ',';
    array.text_ += element.text_;
  }
  array.text_ += ']';
  return array;
}

Json Json::Object(
    std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  object.text_ = '{';
  for (const auto& [name, value] : members) {
    if (object.text_.size() > 1) object.text_ += ',';
    object.text_ += Json(name).text_ + ':' + value.text_;
  }
  object.text_ += '}';
  return object;
}

}  // namespace weft::cli
