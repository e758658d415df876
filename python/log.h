// Weft's log and its records of operations, on their way to Python.

#ifndef WEFT_PYTHON_LOG_H_
#define WEFT_PYTHON_LOG_H_

#include <functional>
#include <string_view>

#include "absl/base/log_severity.h"
#include "weft/python/interpreter.h"
#include "weft/transport/stats.h"

namespace weft::python {

// To the logger "weft". From any thread, with or without the GIL.
void Log(absl::LogSeverity severity, std::string_view text);

// A TransportOptions::on_operation that has the courier call `function`. Any
// thread may destroy it.
std::function<void(const OperationRecord&)> HookFor(nb::object function);

}  // namespace weft::python

#endif  // WEFT_PYTHON_LOG_H_
