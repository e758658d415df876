// Redirects the calls that one shared library makes to others.

#ifndef WEFT_UCX_IMPORTS_H_
#define WEFT_UCX_IMPORTS_H_

#include <span>
#include <string_view>

namespace weft::ucx {

struct Import {
  std::string_view name;
  void* replacement;
};

// Changes the import table of `library`, a handle from dlopen, and no code. The
// rest of the process is unaffected. Does nothing but on x86-64 and AArch64.
// False if it changed nothing.
bool Redirect(void* library, std::span<const Import> imports);

}  // namespace weft::ucx

#endif  // WEFT_UCX_IMPORTS_H_
