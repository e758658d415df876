#include "weft/ucx/log.h"

#include <sys/prctl.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "absl/base/log_severity.h"
#include "absl/strings/str_cat.h"
#include "weft/ucx/library.h"

namespace weft::ucx {
namespace {

constinit thread_local Complaint* current_complaint = nullptr;

absl::LogSeverity Severity(ucs_log_level_t level) {
  if (level <= UCS_LOG_LEVEL_ERROR) return absl::LogSeverity::kError;
  return level == UCS_LOG_LEVEL_WARN ? absl::LogSeverity::kWarning
                                     : absl::LogSeverity::kInfo;
}

bool OnUcxsThread() {
  char name[16] = {};
  prctl(PR_GET_NAME, name);
  return std::string_view(name) == "async";
}

ucs_log_func_rc_t OnLog(const char* /*file*/, unsigned /*line*/,
                        const char* /*function*/, ucs_log_level_t level,
                        const ucs_log_component_config_t* /*component*/,
                        const char* format, va_list arguments) {
  const LogSink* const sink = CallScope::sink();
  static const bool user_has_log_file = std::getenv("UCX_LOG_FILE") != nullptr;
  if (sink == nullptr &&
      (user_has_log_file || !lib().loaded_by_weft || !OnUcxsThread())) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  char buffer[1024];
  std::vsnprintf(buffer, sizeof(buffer), format, arguments);
  std::string text = buffer;
  // UCX 1.13 lists the settings that found no taker. Weft gives it some in two
  // spellings, and has checked the user's names itself.
  if (text.starts_with("invalid configuration")) return UCS_LOG_FUNC_RC_STOP;
  // Some lines quote a peer.
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c < ' ' || c > '~'; }, ' ');
  if (sink == nullptr) {
    // That thread serves every user. UCX would write to standard output.
    std::fprintf(stderr, "UCX: %s\n", text.c_str());
    return UCS_LOG_FUNC_RC_STOP;
  }
  if (current_complaint != nullptr &&
      !current_complaint->Hear(level <= UCS_LOG_LEVEL_WARN, text)) {
    return UCS_LOG_FUNC_RC_STOP;
  }

  if (*sink) (*sink)(Severity(level), absl::StrCat("UCX: ", text));
  const bool pass_on = user_has_log_file || level == UCS_LOG_LEVEL_FATAL;
  return pass_on ? UCS_LOG_FUNC_RC_CONTINUE : UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void InstallLogHandler() {
  static constinit std::once_flag installed;
  std::call_once(installed, lib().ucs_log_push_handler, &OnLog);
}

Complaint::Complaint(const LogSink& sink)
    : scope_(sink), outer_(std::exchange(current_complaint, this)) {}

Complaint::~Complaint() { current_complaint = outer_; }

bool Complaint::Hear(bool warns, const std::string& line) {
  if (!ignored_.empty() && line.starts_with(ignored_)) return false;
  if (warns && text_.empty()) text_ = line;
  return true;
}

std::string Complaint::Explain(ucs_status_t status) const {
  const char* const name = lib().ucs_status_string(status);
  return text_.empty() ? name : absl::StrCat(name, " (", text_, ")");
}

std::string Printed(absl::FunctionRef<void(FILE*)> print) {
  char* data = nullptr;
  size_t size = 0;
  FILE* const stream = open_memstream(&data, &size);
  if (stream == nullptr) return "";
  print(stream);
  std::fclose(stream);
  std::string text(data, size);
  std::free(data);
  return text;
}

}  // namespace weft::ucx
