// Weft's log and its records of operations, on their way to Python.

#ifndef WEFT_PYTHON_LOG_H_
#define WEFT_PYTHON_LOG_H_

#include <memory>
#include <string_view>

#include "absl/base/log_severity.h"
#include "weft/python/interpreter.h"
#include "weft/transport/stats.h"

namespace weft::python {

// To the logger "weft". From any thread, with or without the GIL.
void Log(absl::LogSeverity severity, std::string_view text);

// Holds the program's on_operation. Any thread may destroy it.
std::shared_ptr<Reference> MakeHook(nb::object function);
// Has the courier call it. From any thread, with or without the GIL.
void Report(const std::shared_ptr<Reference>& hook,
            const OperationRecord& record);
// Lets the function go, after the records that are on their way. The collector
// cannot see a cycle that leads through it.
void Unhook(std::shared_ptr<Reference> hook);

}  // namespace weft::python

#endif  // WEFT_PYTHON_LOG_H_
